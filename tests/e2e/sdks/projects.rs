//! `weir new`, and what a user does next, outside the checkout.

use std::fs;

use super::paths::assert_no_local_folder;
use super::{code, in_each, new_project};
use crate::support::Scratch;

in_each!([rust, python, javascript, typescript, go, c], [a_new_project_builds_and_passes]);

fn a_new_project_builds_and_passes(language: &str) {
    let (scratch, name) = new_project(language, "fresh");
    let weir = |line: &str| {
        scratch.start_after(&format!("cd {name}"), &Vec::from_iter(line.split(' '))).finish()
    };
    weir("test").says(2, &["run `weir build`"]);
    // As in a fresh clone.
    fs::remove_dir_all(scratch.path(&format!("{name}/.weir"))).unwrap();
    assert!(weir("build").ok().stdout.starts_with(&format!("built {name}.wasm (")));
    assert_no_local_folder(&scratch, &format!("{name}/{name}.wasm"), language);
    let tested = weir("test").ok();
    assert_eq!((&*tested.stdout, &*tested.stderr), ("ok ./tests/totals.jsonl (4 checked)\n", ""));
    assert_eq!(weir("test ./tests/totals.jsonl").ok().stdout, tested.stdout);
    let totals = weir("run --input purchases=sample.jsonl").ok().records();
    assert_eq!(Vec::from_iter(totals.iter().map(|it| &it["value"]["total"])), [3, 10, 7]);

    // A mistake is shown in its place, and the last good component stays.
    let file = format!("{name}/{}", code(language));
    let text = fs::read_to_string(scratch.path(&file)).unwrap();
    scratch.write(&file, format!("{text})\n"));
    let line = (text.lines().count() + 1).to_string();
    weir("build").says(1, &[code(language), &line, &format!("cannot build {name}.wasm")]);
    weir("test").says(0, &[&format!("{} is newer than {name}.wasm", code(language))]);
}

#[test]
fn new_refuses_a_bad_name_and_a_folder_in_use() {
    let (scratch, name) = new_project("c", "first");
    scratch.write(&format!("{name}/app.c"), "mine");
    scratch.run(&["new", &name, "--lang", "c"]).says(1, &["already exists"]);
    assert_eq!(fs::read_to_string(scratch.path(&format!("{name}/app.c"))).unwrap(), "mine");
    scratch.run(&["new", "a\"b", "--lang", "c"]).says(2, &["cannot be a name"]);
    scratch.run(&["new", "b", "--lang", "cobol"]).says(2, &["python, javascript, typescript"]);
    assert!(!scratch.path("a\"b").exists() && !scratch.path("b").exists());
}

#[test]
fn new_fills_a_folder_that_has_only_hidden_files_and_keeps_those() {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.path("my work/clone/.git")).unwrap();
    scratch.write("my work/clone/.gitignore", "mine");
    scratch.start_after("cd 'my work/clone'", &["new", ".", "--lang", "C"]).finish().ok();
    assert_eq!(fs::read_to_string(scratch.path("my work/clone/.gitignore")).unwrap(), "mine");
    scratch.run(&["build", "my work/clone"]).ok();
    scratch.run(&["test", "my work/clone/app.toml"]).ok();
    assert!(scratch.path("my work/clone/clone.wasm").exists());
}

#[test]
fn python_uses_a_pure_package_and_a_file_of_its_folder() {
    let (scratch, name) = new_project("python", "packaged");
    scratch.write(&format!("{name}/requirements.txt"), "\u{feff}idna==3.10\r\n");
    scratch.write(&format!("{name}/domain.txt"), "ドメイン.テスト");
    let code = "import idna\nimport weir\n\nDOMAIN = open('domain.txt', encoding='utf-8').read()
@weir.processor\ndef total(record, cx):
    cx.emit(record.with_json(idna.encode(DOMAIN).decode()))\n";
    scratch.write(&format!("{name}/app.py"), code);
    assert_eq!(first_value(&scratch, &name), "xn--eckwd4c7c.xn--zckzah");
}

#[test]
fn python_stores_only_what_comes_back_as_it_was() {
    let (scratch, name) = new_project("python", "stored");
    let code = "import weir\nfrom dataclasses import dataclass
@dataclass\nclass Begun:\n    at: int
@dataclass\nclass Ended:\n    at: int\n    until: int
@dataclass\nclass Twin:\n    at: int
def stored(store, value):
    try:
        store.put('k', value)
        return repr(store.get('k'))
    except ValueError as error:
        return str(error).split(': ', 1)[1]
@weir.processor\ndef total(record, cx):
    cases = [(Begun | Ended, Ended(1, 2)), (list[Begun | Twin], [Begun(1), Twin(1)]), (dict, {'a': {5: 1}})]
    cx.emit(record.with_json([stored(cx.store('totals', kind), value) for kind, value in cases]))\n";
    scratch.write(&format!("{name}/app.py"), code);
    let expected = [
        "Ended(at=1, until=2)",
        "field `[1]`: Twin would come back as Begun",
        "field `a`: the key 5 would come back as a str; make it one",
    ];
    assert_eq!(first_value(&scratch, &name), serde_json::json!(expected));
}

#[test]
fn javascript_uses_an_npm_package() {
    let (scratch, name) = new_project("javascript", "packaged");
    let package = r#"{"type": "module", "dependencies": {"lodash": "4.17.21"}}"#;
    scratch.write(&format!("{name}/package.json"), package);
    let code = "import _ from 'lodash';\nimport { processor } from 'weir';
                export const total = processor((record, cx) => cx.emit(record.withJson(_.kebabCase('Mill Race'))));";
    scratch.write(&format!("{name}/app.js"), code);
    assert_eq!(first_value(&scratch, &name), "mill-race");
}

fn first_value(scratch: &Scratch, name: &str) -> serde_json::Value {
    scratch.run(&["build", name]).ok();
    let run = scratch.run(&["run", name, "--input", &format!("purchases={name}/sample.jsonl")]);
    run.ok().records()[0]["value"].take()
}
