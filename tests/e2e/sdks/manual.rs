//! The examples in `docs/`. Each page's blocks of code are one program.

use serde_json::json;

use super::{code, entry, in_each, new_project, read};
use crate::support::{Scratch, repo};

in_each!([rust, python, javascript, go, c], [the_examples_do_what_the_page_says]);

/// The fenced blocks of a page that have this tag, joined.
fn blocks(page: &str, tag: &str) -> String {
    let text = read(page);
    let fenced = text.split("```").skip(1).step_by(2);
    let code = String::from_iter(fenced.filter_map(|it| it.strip_prefix(&format!("{tag}\n"))));
    assert!(!code.is_empty(), "{page} has no {tag}");
    code
}

/// Each example has its own `export!`, and a crate may have only one.
fn with_one_export(rust: &str) -> String {
    let (exports, rest): (Vec<_>, Vec<_>) =
        rust.lines().partition(|line| line.starts_with("weir_sdk::export! {"));
    let items = exports.iter().map(|line| line["weir_sdk::export! {".len()..line.len() - 1].trim());
    format!("{}\nweir_sdk::export! {{ {} }}", rest.join("\n"), Vec::from_iter(items).join(", "))
}

fn the_examples_do_what_the_page_says(language: &str) {
    let (scratch, name) = new_project(language, "manual");
    let tag = if language == "javascript" { "js" } else { language };
    let program = blocks(&format!("docs/{language}-sdk.md"), tag);
    let program = if language == "rust" { with_one_export(&program) } else { program };
    scratch.write(&format!("{name}/{}", code(language)), program);
    let manifest = read("tests/sdks/manual/app.toml");
    let recipe = format!("[build]\n'guest.wasm' = '{}'", entry(language));
    scratch.write(&format!("{name}/app.toml"), format!("{manifest}\n{recipe}"));
    scratch.run(&["build", &name]).ok();
    scratch.run(&["test", &name, &repo("tests/sdks/manual/tests/examples.jsonl")]).ok();
}

#[test]
fn the_typescript_examples_build_and_a_wrong_type_does_not() {
    let (scratch, name) = new_project("typescript", "manual");
    let program = blocks("docs/javascript-sdk.md", "ts");
    scratch.write(&format!("{name}/app.ts"), &program);
    scratch.run(&["build", &name]).ok();
    scratch.write(&format!("{name}/app.ts"), program + "export const wrong: number = 'text';\n");
    scratch.run(&["build", &name]).says(1, &["app.ts", "not assignable"]);
}

#[test]
fn a_module_written_from_the_wit_alone_runs() {
    let scratch = Scratch::new();
    scratch.write("bare.wasm", wat::parse_str(blocks("docs/new-languages.md", "wat")).unwrap());
    let manifest = "name = 'copy'\ncomponent = 'copy.wasm'
                    build.'copy.wasm' = { run = ['cp', 'bare.wasm', 'copy.wasm'] }
                    source.in.topic = 'in'
                    step.a = { from = 'in', process = 'copy' }
                    sink.out = { from = 'a', topic = 'out' }";
    scratch.write("app.toml", manifest);
    scratch.write("in.jsonl", "1\n\"two\"\n[3]\n");
    scratch.run(&["build"]).ok();
    let copies = scratch.run(&["run", "--input", "in=in.jsonl"]).ok().records();
    assert_eq!(json!(Vec::from_iter(copies.iter().map(|it| &it["value"]))), json!([1, "two", [3]]));
}
