//! Finishes a toolchain's core module: embeds the WIT world that it implements, and strips debug data.

use anyhow::{Context, Result, ensure};
use wasmparser::{Parser, Payload};
use wit_component::{StringEncoding, embed_component_metadata};
use wit_parser::{Resolve, WorldId, WorldKey};

pub const WIT: &str = include_str!("../../../wit/guest.wit");

/// Parses the WIT, and returns it with the id of the world `functions`.
pub fn functions_world() -> Result<(Resolve, WorldId)> {
    let mut resolve = Resolve::new();
    let package = resolve.push_str("guest.wit", WIT)?;
    let world = resolve.select_world(&[package], Some("functions"))?;
    Ok((resolve, world))
}

/// Embeds a world in a module from a toolchain that knows nothing of WIT. The world is `functions`, less
/// the interfaces that the module does not export. A component, or a module that already has a world, is
/// returned unchanged.
pub fn embed_world(mut wasm: Vec<u8>) -> Result<Vec<u8>> {
    let Some(exports) =
        exports_without_world(&wasm).context("the result is not valid WebAssembly")?
    else {
        return Ok(wasm);
    };
    let (mut resolve, world) = functions_world()?;
    // A module's names carry the version that it was written for, and the WIT contains every earlier 1.x.
    let version = exports.iter().find_map(|name| {
        let (interface, _function) = name.strip_prefix("weir:guest/")?.split_once('#')?;
        interface.split_once('@')?.1.parse().ok()
    });
    for (_, package) in &mut resolve.packages {
        package.name.version.clone_from(&version);
    }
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

/// Returns the names that a core module exports. Returns `None` for a component, or a module with a world.
fn exports_without_world(wasm: &[u8]) -> Result<Option<Vec<String>>> {
    if Parser::is_component(wasm) {
        return Ok(None);
    }
    let mut names = Vec::new();
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::CustomSection(section) if section.name().starts_with("component-type") => {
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

/// Returns a copy of a module without its DWARF sections.
pub fn without_debug_data(module: &[u8]) -> Result<Vec<u8>> {
    let mut kept = Vec::new();
    let mut previous_end = 0;
    for payload in Parser::new(0).parse_all(module) {
        let payload = payload?;
        let Some((_, range)) = payload.as_section() else { continue };
        if !matches!(payload, Payload::CustomSection(section) if section.name().starts_with(".debug_"))
        {
            // The copy starts where the previous section ended, so it includes this section's id and length.
            kept.extend(&module[previous_end..range.end]);
        }
        previous_end = range.end;
    }
    Ok(kept)
}
