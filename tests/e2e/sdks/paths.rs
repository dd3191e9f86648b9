//! A component says nothing of the folders on the machine that built it. The test of each
//! language's new project checks that too.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{edit, new_project};
use crate::support::Scratch;

/// The crate is in a subfolder, so the SDK and its other dependency lie outside its workspace.
#[test]
fn a_rust_panic_names_its_file_from_the_folder_of_its_crate() {
    let (scratch, name) = new_project("rust", "nested");
    let path = |file: &str| scratch.path(&format!("{name}/{file}"));
    fs::create_dir_all(path("guest")).unwrap();
    for file in ["Cargo.toml", "src"] {
        fs::rename(path(file), path(&format!("guest/{file}"))).unwrap();
    }
    edit(&scratch, &format!("{name}/app.toml"), "\"Cargo.toml\"", "\"guest/Cargo.toml\"");
    let dependencies = "checks.path = '../../checks'\nweir-sdk = { path = \"../.weir";
    edit(
        &scratch,
        &format!("{name}/guest/Cargo.toml"),
        "weir-sdk = { path = \".weir",
        dependencies,
    );
    fs::create_dir_all(scratch.path("checks/src")).unwrap();
    scratch.write("checks/Cargo.toml", "[package]\nname = 'checks'\nedition = '2024'");
    scratch.write("checks/src/lib.rs", "pub fn small(n: i64) {\n    assert!(n < 10);\n}");
    let code = "weir_sdk::export! { \"total\" => total }
        fn total(record: weir_sdk::Record, _: &weir_sdk::Context) -> weir_sdk::Result {
            checks::small(record.json()?);
            panic!(\"its own\")
        }";
    fs::write(path("guest/src/lib.rs"), code).unwrap();

    scratch.run(&["build", &name]).ok();
    assert_no_local_folder(&scratch, &format!("{name}/{name}.wasm"), "rust");
    fs::write(path("app.toml"), manifest_without_fields(&name)).unwrap();
    for (value, place) in [(1, " at src/lib.rs:4:"), (10, " at checks/src/lib.rs:2:")] {
        scratch.write("in.jsonl", format!(r#"{{"key":"k","value":{value},"timestamp":1}}"#));
        scratch.run(&["run", &name, "--records", "--input=in=in.jsonl"]).says(1, &[place]);
    }
}

fn manifest_without_fields(name: &str) -> String {
    format!(
        "name = 'a'\ncomponent = '{name}.wasm'\nsource.in.topic = 'in'
         step.a = {{ from = 'in', process = 'total' }}
         sink.out = {{ from = 'a', topic = 'out' }}"
    )
}

/// The crate has no dependencies and compiles only if it gets the flag. It is no guest, so the build
/// fails after cargo has finished.
#[test]
fn the_users_own_rustflags_apply_wherever_they_are_set() {
    let scratch = Scratch::new();
    let manifest = manifest_without_fields("a") + "\nbuild.'a.wasm' = 'Cargo.toml'";
    scratch.write("app.toml", manifest);
    let package = "[package]\nname = 'flagged'\nedition = '2024'
                   [lib]\npath = 'lib.rs'\ncrate-type = ['cdylib']\n[workspace]";
    scratch.write("Cargo.toml", package);
    scratch.write("lib.rs", "#[cfg(not(mine))]\ncompile_error!(\"the flag is missing\");");
    fs::create_dir(scratch.path(".cargo")).unwrap();
    let (applied, missing) = ("exports nothing", "the flag is missing");
    let for_target = "target.wasm32-unknown-unknown.rustflags";
    for (config, variables, outcome) in [
        (String::new(), &[][..], missing),
        (format!("{for_target} = ['--cfg', 'mine']"), &[], applied),
        (format!("{for_target} = '--cfg mine'"), &[], applied),
        ("build.rustflags = ['--cfg', 'mine']".into(), &[], applied),
        (format!("build.rustflags = '--cfg mine'\n{for_target} = '--cfg other'"), &[], missing),
        (String::new(), &[("RUSTFLAGS", "--cfg mine")], applied),
        (String::new(), &[("CARGO_ENCODED_RUSTFLAGS", "--cfg\x1fmine")], applied),
    ] {
        scratch.write(".cargo/config.toml", config);
        scratch.start_with(variables, &["build"]).finish().says(1, &[outcome]);
    }
}

/// Checks a component for the project's folder, and for those of tools and caches.
#[track_caller]
pub fn assert_no_local_folder(scratch: &Scratch, component: &str, language: &str) {
    let variables = ["WEIR_TOOLS_DIR", "CARGO_TARGET_DIR", "CARGO_HOME"];
    let mut folders = Vec::from_iter(variables.iter().filter_map(env::var_os).map(PathBuf::from));
    folders.retain(|folder| folder.is_absolute());
    let home = env::home_dir().unwrap();
    folders.extend([scratch.path(""), home.join(".cache"), home.join(".rustup")]);
    // The engines of Python and JavaScript come compiled, and name their makers' `~/.cargo`.
    if matches!(language, "python" | "javascript" | "typescript") {
        folders.retain(|folder| !folder.ends_with(".cargo"));
    } else {
        folders.push(home.join(".cargo"));
    }
    let wasm = fs::read(scratch.path(component)).unwrap();
    for folder in folders {
        // Its last two names, which a relative path to it would have too.
        let names = Vec::from_iter(folder.iter().filter(|name| *name != Path::new("/")));
        let tail =
            PathBuf::from_iter(&names[names.len().saturating_sub(2)..]).display().to_string();
        let found = memchr::memmem::find(&wasm, tail.as_bytes());
        let around = found.map(|at| String::from_utf8_lossy(&wasm[at..wasm.len().min(at + 100)]));
        assert_eq!(around, None, "{component} names {}", folder.display());
    }
}
