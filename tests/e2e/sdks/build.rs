//! The `[build]` table, and what `weir build` says when it cannot.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{edit, new_project};
use crate::support::{Scratch, repo};

#[test]
fn a_mistake_in_the_table_is_shown_in_its_place() {
    let (scratch, name) = new_project("python", "table");
    let path = format!("{name}/app.toml");
    let manifest = fs::read_to_string(scratch.path(&path)).unwrap();
    for (line, status, phrase) in [
        ("'table-python.wasm' = 'app.rb'", 2, "\"app.rb\" is not a source that Weir builds"),
        ("'table-python.wasm' = ['a.py', 'b.py']", 2, "only C takes a list"),
        ("'table-python.wasm' = []", 2, "name a source file"),
        ("'table-python.wasm' = { run = [] }", 2, "name a source file"),
        ("table-python.wasm = 'app.py'", 2, "put it in quotes"),
        ("'tabel-python.wasm' = 'app.py'", 2, "did you mean `table-python.wasm`?"),
        ("", 2, "nothing says what this is built from"),
        ("'table-python.wasm' = 'absent.py'", 1, "there is no absent.py"),
        ("'table-python.wasm' = { run = ['./absent'] }", 1, "cannot run `absent`"),
        ("'table-python.wasm' = { run = ['true'] }", 1, "`true` did not write it"),
        ("'table-python.wasm' = { run = ['false'] }", 1, "`false` failed"),
    ] {
        scratch.write(&path, manifest.replace("\"table-python.wasm\" = \"app.py\"", line));
        scratch.run(&["build", &name]).says(status, &[phrase]);
    }
}

#[test]
fn a_program_that_fails_half_way_leaves_the_last_component() {
    let scratch = Scratch::new();
    let manifest = "name = 'a'\ncomponent = 'a.wasm'
                    build.'a.wasm' = { run = ['sh', '-c', 'echo half >a.wasm; false'] }
                    source.in.topic = 'in'
                    step.a = { from = 'in', process = 'copy' }
                    sink.out = { from = 'a', topic = 'out' }";
    scratch.write("app.toml", manifest);
    scratch.write("a.wasm", "whole");
    scratch.run(&["build"]).says(1, &["`sh` failed"]);
    assert_eq!(fs::read_to_string(scratch.path("a.wasm")).unwrap(), "whole");
}

#[test]
fn an_application_with_no_component_needs_no_build() {
    Scratch::new().run(&["build", &repo("plugins/taxi")]).says(0, &["nothing to build"]);
}

#[test]
fn a_missing_toolchain_is_named_with_where_to_get_it() {
    for (language, program, from) in [
        ("rust", "`cargo`", "rustup.rs"),
        ("python", "`python3`", "python.org"),
        ("javascript", "`node`", "nodejs.org"),
        ("typescript", "`node`", "nodejs.org"),
        ("go", "`go`", "go.dev"),
        ("c", "`python3`", "python.org"),
    ] {
        let (scratch, name) = new_project(language, "bare");
        let bare = [("PATH", "/nowhere"), ("WEIR_TOOLS_DIR", "")];
        let built = scratch.start_with(&bare, &["build", &name]).finish();
        built.says(1, &[program, "is not on the PATH", from]);
    }
}

#[test]
fn so_is_one_that_is_too_old() {
    let (scratch, name) = new_project("go", "old");
    scratch.write("go", "#!/bin/sh\necho go version go1.9.7 linux/amd64\n");
    fs::set_permissions(scratch.path("go"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = scratch.path("").display().to_string();
    let built = scratch.start_with(&[("PATH", &path)], &["build", &name]).finish();
    built.says(1, &["needs Go 1.", "go1.9.7", "go.dev"]);
}

#[test]
fn the_projects_copy_of_an_sdk_is_brought_up_to_date() {
    let (scratch, name) = new_project("go", "stale");
    scratch.write(&format!("{name}/.weir/sdk/go/of_another_release.go"), "not Go");
    edit(&scratch, &format!("{name}/.weir/sdk/go/go.mod"), "module", "nodule");
    scratch.run(&["build", &name]).ok();
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Scratch::new().run(&["completions", shell]).ok().stdout;
        assert!(["rollback", "until-end", "typescript"].iter().all(|word| script.contains(word)));
    }
}
