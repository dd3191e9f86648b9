//! Every block of TOML passes `weir check`, and every scenario passes against the block before it.

use toml::{Table, Value};

use super::{Block, blocks};
use crate::local::folder::Folder;
use crate::support::repo;

const KINDS: [&str; 4] = ["source", "table", "step", "sink"];

/// Keys that only a step has. A block with one at its top level is the inside of a step.
const STEP_KEYS: [&str; 3] = ["filter", "select", "aggregate"];

fn parts<'a>(manifest: &'a Table, kind: &str) -> impl Iterator<Item = (&'a String, &'a Value)> {
    manifest.get(kind).and_then(Value::as_table).into_iter().flatten()
}

fn add(manifest: &mut Table, kind: &str, name: &str, settings: &[(&str, &str)]) {
    let settings = settings.iter().map(|&(key, value)| (key.into(), value.into()));
    let all = manifest.entry(kind).or_insert(Table::new().into()).as_table_mut().unwrap();
    all.insert(name.into(), Table::from_iter(settings).into());
}

/// The names that steps and sinks read, each with the kind of input that it would be.
fn reads(manifest: &Table) -> Vec<(&'static str, String)> {
    let mut reads = Vec::new();
    for (_, reader) in parts(manifest, "step").chain(parts(manifest, "sink")) {
        let from = reader["from"].as_array().cloned().unwrap_or(vec![reader["from"].clone()]);
        reads.extend(from.iter().map(|name| ("source", name.as_str().unwrap().into())));
        let with = reader.get("join").and_then(|join| join["with"].as_str());
        reads.extend(with.map(|name| ("table", name.into())));
    }
    reads
}

/// Makes a whole manifest of a fragment, by adding the inputs that it reads and sinks for its results.
fn completed(text: &str) -> Table {
    let mut manifest: Table = text.parse().unwrap();
    if manifest.contains_key("name") {
        return manifest;
    }
    if STEP_KEYS.iter().any(|key| manifest.contains_key(*key)) {
        manifest.insert("from".into(), "in".into());
        let steps = Table::from_iter([("example".into(), manifest.into())]);
        manifest = Table::from_iter([("step".into(), steps.into())]);
    }
    manifest.insert("name".into(), "example".into());
    if KINDS.iter().all(|kind| !manifest.contains_key(*kind)) {
        add(&mut manifest, "source", "in", &[("topic", "in")]);
    }
    let defined = KINDS[..3].iter().flat_map(|kind| parts(&manifest, kind));
    let (defined, reads) =
        (Vec::from_iter(defined.map(|(name, _)| name.clone())), reads(&manifest));
    for (kind, name) in reads.iter().filter(|(_, name)| !defined.contains(name)) {
        add(&mut manifest, kind, name, &[("topic", name)]);
    }
    for name in defined.iter().filter(|&name| reads.iter().all(|(_, read)| read != name)) {
        let topic = format!("{name}-results");
        add(&mut manifest, "sink", &topic, &[("from", name), ("topic", &topic)]);
    }
    manifest
}

/// Whether an SDK's page shows steps that `sdks::manual` runs with that page's guest.
fn is_run_with_a_guest(block: &Block) -> bool {
    let run: Table =
        std::fs::read_to_string(repo("tests/sdks/manual/app.toml")).unwrap().parse().unwrap();
    let shown: Table = block.text.parse().unwrap();
    block.page.ends_with("-sdk.md")
        && shown.contains_key("step")
        && parts(&shown, "step").all(|(_, step)| parts(&run, "step").any(|(_, own)| own == step))
}

/// A folder with the block's manifest, and the files that the examples name.
fn application(block: &Block) -> Folder {
    let folder = Folder::new();
    folder.write("app.toml", completed(&block.text).to_string());
    std::fs::copy(repo("plugins/fraud/fraud.wasm"), folder.path("fraud.wasm")).unwrap();
    folder.write("invoice.proto", "syntax = \"proto3\"; message Invoice { int64 id = 1; }");
    folder
}

#[test]
fn every_manifest_passes_the_check() {
    let blocks = Vec::from_iter(blocks().into_iter().filter(|it| it.tag == "toml"));
    assert!(blocks.len() >= 20, "only {} manifests were found", blocks.len());
    let mut wrong = Vec::new();
    for block in blocks.iter().filter(|block| !is_run_with_a_guest(block)) {
        let run = application(block).weir("check .");
        // The check reads all of a manifest before it looks for the components that are to be built.
        let is_unbuilt = block.text.contains("[build]") && run.stderr.contains("weir build");
        if !run.status.success() && !is_unbuilt {
            wrong.push(format!("{}:\n{}{}", block.page, block.text, run.stderr));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_scenario_passes_against_the_manifest_before_it() {
    let (blocks, mut played) = (blocks(), 0);
    for (index, scenario) in blocks.iter().enumerate() {
        // The tutorial's is for a guest, which that page's own test builds.
        if !scenario.text.contains("{\"expect\":") || scenario.page == "docs/tutorial.md" {
            continue;
        }
        let manifest =
            blocks[..index].iter().rfind(|it| it.tag == "toml" && it.page == scenario.page);
        let folder = application(manifest.expect(&scenario.page));
        folder.write("example.jsonl", &scenario.text);
        for flags in ["", "--partitions 3 --seed 1"] {
            let run = folder.weir(&format!("test . example.jsonl {flags}"));
            assert!(run.status.success(), "{}: {}", scenario.page, run.stderr);
        }
        played += 1;
    }
    assert!(played >= 2, "only {played} scenarios were found");
}
