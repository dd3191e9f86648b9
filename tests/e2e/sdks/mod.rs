//! Each language's SDK, and the commands that make and build projects. A toolchain that is missing
//! fails these tests, with the message that a user would get.

mod build;
mod conformance;
mod dev;
mod manual;
mod paths;
mod projects;
mod word_count;

use std::fs;

use crate::support::{Scratch, repo};

/// Makes a module of tests for each language, which call the functions named with that language.
macro_rules! in_each {
    ([$($language:ident),+], $tests:tt) => { $(crate::sdks::in_each!(@one $language, $tests);)+ };
    (@one $language:ident, [$($test:ident),+ $(,)?]) => {
        mod $language {
            $(#[test]
            fn $test() {
                super::$test(stringify!($language));
            })+
        }
    };
}
use in_each;

/// The file that a new project's manifest builds from.
fn entry(language: &str) -> &str {
    match language {
        "rust" => "Cargo.toml",
        "python" => "app.py",
        "javascript" => "app.js",
        "typescript" => "app.ts",
        "go" => "go.mod",
        _ => "app.c",
    }
}

/// The file that holds a new project's code.
fn code(language: &str) -> &str {
    match language {
        "rust" => "src/lib.rs",
        "go" => "main.go",
        _ => entry(language),
    }
}

fn read(path: &str) -> String {
    fs::read_to_string(repo(path)).unwrap()
}

/// The paths of the files in a folder of the checkout that end so, in order.
fn files(folder: &str, ending: &str) -> Vec<String> {
    let paths =
        fs::read_dir(repo(folder)).unwrap().map(|it| it.unwrap().path().display().to_string());
    let mut paths = Vec::from_iter(paths.filter(|path| path.ends_with(ending)));
    paths.sort();
    assert!(!paths.is_empty(), "{folder} has no {ending}");
    paths
}

/// A folder that holds a new project, and the name of that.
fn new_project(language: &str, purpose: &str) -> (Scratch, String) {
    let (scratch, name) = (Scratch::new(), format!("{purpose}-{language}"));
    scratch.run(&["new", &name, "--lang", language]).ok();
    (scratch, name)
}

/// Replaces some text of a file, which must have it.
#[track_caller]
fn edit(scratch: &Scratch, file: &str, old: &str, new: &str) {
    let text = fs::read_to_string(scratch.path(file)).unwrap();
    assert!(text.contains(old), "no {old:?} in {file}");
    scratch.write(file, text.replace(old, new));
}
