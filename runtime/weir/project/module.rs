//! Finishes a core module from a toolchain that knows nothing of the WIT.

use anyhow::{Context, Result, ensure};
use wasmparser::{Parser, Payload};
use wit_component::{StringEncoding, embed_component_metadata};
use wit_parser::{Resolve, WorldId, WorldKey};

pub const WIT: &str = include_str!("../../../wit/guest.wit");

pub fn functions() -> Result<(Resolve, WorldId)> {
    let mut resolve = Resolve::new();
    let package = resolve.push_str("guest.wit", WIT)?;
    let world = resolve.select_world(&[package], Some("functions"))?;
    Ok((resolve, world))
}

/// The world is `functions`, less the interfaces that the module does not export. A component, or
/// a module that has its world, is returned as it is.
pub fn embed_world(mut wasm: Vec<u8>) -> Result<Vec<u8>> {
    let Some(exports) = bare_exports(&wasm).context("the result is not valid WebAssembly")? else {
        return Ok(wasm);
    };
    let (mut resolve, world) = functions()?;
    let is_exported = |key: &&WorldKey| {
        let prefix = format!("{}#", resolve.name_world_key(key));
        exports.iter().any(|name| name.starts_with(&prefix))
    };
    let kept = Vec::from_iter(resolve.worlds[world].exports.keys().filter(is_exported).cloned());
    ensure!(!kept.is_empty(), "the result exports nothing of `weir:guest`; use a Weir SDK");
    resolve.worlds[world].exports.retain(|key, _| kept.contains(key));
    embed_component_metadata(&mut wasm, &resolve, world, StringEncoding::UTF8)?;
    Ok(wasm)
}

/// The names that a core module exports, if it has no world.
fn bare_exports(wasm: &[u8]) -> Result<Option<Vec<String>>> {
    if Parser::is_component(wasm) {
        return Ok(None);
    }
    let mut names = Vec::new();
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::CustomSection(own) if own.name().starts_with("component-type") => {
                return Ok(None);
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    names.push(export?.name.to_owned());
                }
            }
            _ => {}
        }
    }
    Ok(Some(names))
}

pub fn without_debug_data(module: &[u8]) -> Result<Vec<u8>> {
    let (mut kept, mut copied) = (Vec::new(), 0);
    for payload in Parser::new(0).parse_all(module) {
        let payload = payload?;
        let Some((_, range)) = payload.as_section() else { continue };
        if !matches!(payload, Payload::CustomSection(own) if own.name().starts_with(".debug_")) {
            // From the end of the one before, so with its id and length.
            kept.extend(&module[copied..range.end]);
        }
        copied = range.end;
    }
    Ok(kept)
}
