//! Every scenario in `tests/scenarios` and `plugins`.

use std::fs::read_dir;
use std::path::PathBuf;

use crate::support::{Scratch, repo};

fn play_all(parent: &str, flags: &[&str]) {
    let folders = read_dir(repo(parent)).unwrap().map(|entry| entry.unwrap().path());
    let is_app = |path: &PathBuf| ["app.toml", "app.sql"].iter().any(|it| path.join(it).exists());
    let folders = Vec::from_iter(folders.filter(is_app));
    assert!(!folders.is_empty());
    let mut failures = String::new();
    for folder in folders {
        let run = Scratch::new().run(&[&["test", folder.to_str().unwrap()], flags].concat());
        if !run.status.success() || run.stdout.contains("were not") {
            failures += &format!("{} {flags:?}\n{}{}\n", folder.display(), run.stdout, run.stderr);
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn every_scenario_passes() {
    play_all("tests/scenarios", &[]);
    play_all("plugins", &[]);
}

#[test]
fn every_scenario_passes_with_a_restore_before_each_line() {
    play_all("tests/scenarios", &["--restarts"]);
    play_all("plugins", &["--restarts"]);
}
