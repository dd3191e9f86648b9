//! The word count plugins, which are one application in five languages.

use std::collections::HashMap;

use serde_json::json;

use super::{edit, in_each, read};
use crate::support::{Api, Scratch, Server, repo, wait_for};

/// Of 8 KiB each, and more in all than the guest may come to hold.
const LONG_WORDS: usize = 6000;

in_each!(
    [python, javascript, go, c],
    [counts_as_rust_does, takes_batches_of_megabytes_without_growing]
);

fn counts_as_rust_does(language: &str) {
    let (scratch, plugin) = (Scratch::new(), repo(&format!("plugins/word-count-{language}")));
    scratch.run(&["test", &plugin]).ok();
    let text =
        "It's a mill-race: 2fast_4 ÉCLUSE écluse\n\nПлотина, плотина; 堰 の 水\nIT ΟΔΟΣ İzmir\n";
    scratch.write("lines.txt", text.repeat(700));
    let count =
        |plugin: &str| scratch.run(&["run", plugin, "--input", "lines=lines.txt"]).ok().stdout;
    let (own, expected) = (count(&plugin), count(&repo("plugins/word-count")));
    assert_eq!(own.lines().count(), 16 * 700);
    own.lines().zip(expected.lines()).for_each(|(own, expected)| assert_eq!(own, expected));
}

/// Python's runtime leaks the buffers that it is handed, and Go's traps if it collects while it is
/// handed one, unless the SDK prevents it.
fn takes_batches_of_megabytes_without_growing(language: &str) {
    let (scratch, plugin) = (Scratch::new(), repo(&format!("plugins/word-count-{language}")));
    scratch.write("lines.txt", format!("{}\n", "a".repeat(8 << 10)).repeat(LONG_WORDS));
    scratch.run(&["produce", "lines", "lines.txt"]).ok();
    let mut node = scratch.start(&["run", &plugin, "--listen=127.0.0.1:0"]);
    let api = Api::of(&mut node, "word-count");
    wait_for("all to be counted", || {
        node.assert_alive();
        (api.get("")["counts"]["written"] == LONG_WORDS).then_some(())
    });
    let mebibytes = api.metric("weir_guest_memory_bytes", "\"count\"") / f64::from(1 << 20);
    assert!((0.01..40.0).contains(&mebibytes), "{mebibytes} MiB, after 47 of input");
}

#[test]
fn counts_go_on_through_reloads_from_one_language_to_the_next() {
    let server = Server::sharing_compiled_code(Scratch::new());
    let user = &server.operator;
    user.weir("topic create lines --partitions 2").ok();
    user.weir(&format!("deploy {}", repo("plugins/word-count"))).ok();
    let (lines, mut sent) = (vec![json!({"value": "The weir, the вода"}); 50], 0);
    for language in ["python", "go", "javascript", "c"] {
        let plugin = repo(&format!("plugins/word-count-{language}"));
        let mut deploy = user.spawn(&format!("deploy {plugin}"));
        // Before the swap, across it, and once after it.
        loop {
            let has_swapped = deploy.child.try_wait().unwrap().is_some();
            user.produce("lines", &lines);
            sent += lines.len() as u64;
            user.settle("word-count");
            if has_swapped {
                break;
            }
        }
        assert!(deploy.finish().ok().stdout.ends_with("is running\n"));
    }

    let mut counts = HashMap::new();
    for record in user.consume("word-counts") {
        let count = counts.entry(record["key"].as_str().unwrap().to_owned()).or_insert(0);
        *count += 1;
        assert_eq!(record["value"], *count, "{record}");
    }
    assert_eq!(json!(counts), json!({"the": 2 * sent, "weir": sent, "вода": sent}));
    assert_eq!(user.status("word-count")["version"], 5);
}

#[test]
fn one_application_has_components_in_two_languages() {
    let scratch = Scratch::new();
    let manifest = read("plugins/word-count/app.toml");
    scratch.write(
        "app.toml",
        manifest.replace(
            "\"Cargo.toml\"",
            &format!(
                "{:?}\n'split.wasm' = {:?}",
                repo("plugins/word-count-go/go.mod"),
                repo("plugins/word-count-c/app.c")
            ),
        ),
    );
    edit(&scratch, "app.toml", "rekeys = true", "rekeys = true\ncomponent = 'split.wasm'");
    let built = scratch.run(&["build", "--json"]).ok().records();
    assert_eq!(
        Vec::from_iter(built.iter().map(|it| &it["component"])),
        ["word-count.wasm", "split.wasm"]
    );
    scratch.run(&["test", ".", &repo("plugins/word-count/tests/counts.jsonl")]).ok();
}
