//! Components that declare a later state version.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{add, counter, red, totals};
use crate::local::folder::{Folder, column, reports, script};
use crate::support::{User, wait_for};

const KEYS: usize = 20_000;

fn fill(user: &User, keys: impl Iterator<Item = String>) {
    let puts = Vec::from_iter(keys.map(|key| json!({"put": ["s", key, "1"]})));
    user.produce(
        "red-in",
        &Vec::from_iter(puts.chunks(1000).map(|puts| script("k", 0, json!(puts)))),
    );
    user.settle("app");
}

fn stored(user: &User) -> Vec<Value> {
    column(&user.weir("query app s").ok().records(), "/value").as_array().unwrap().clone()
}

#[test]
fn state_is_migrated_before_the_next_record_and_cannot_be_rolled_back() {
    let (_server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    user.produce("red-in", &[add("k"), add("stale")]);
    user.settle("app");
    user.weir("pause app").ok();
    user.produce("red-in", &[add("k"), add("stale")]);
    user.deploy("app", &counter("second")).ok();
    user.weir("resume app").ok();
    assert_eq!(totals(&user), json!([1, 1, 11, 1]));

    user.weir("rollback app").says(1, &["step `a` is migrated to state version 2", "--reset a"]);
    user.deploy("app", &counter("plain")).says(1, &["migrated to state version 2"]);
    user.deploy("app", &counter("second")).ok();
    assert_eq!(stored(&user), [json!(11), json!(1)], "it was migrated twice");
    user.weir("rollback app --to 1 --reset a").ok();
    assert_eq!(stored(&user), [Value::Null; 0]);
}

#[test]
fn a_migration_goes_on_after_a_crash_and_into_a_later_one() {
    let (server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    fill(&user, (0..KEYS).map(|key| format!("{key:05}")));
    // Slowed, so that the crash and the third version both fall in the middle.
    server.operator.weir("tenant update red --max-output-rate 10KiB").ok();
    user.declare("app", &counter("second"));
    user.weir("deploy app.toml --timeout 0s").ok();
    let migrated = |user: &User| stored(user).iter().filter(|&total| *total == 10).count();
    wait_for("a start", || (migrated(&user) > 0).then_some(()));
    assert!(user.weir("status app").ok().stdout.contains("migrating"));

    let server = server.restart(Signal::KILL);
    let user = user.at(&server);
    assert!((1..KEYS).contains(&migrated(&user)));
    user.declare("app", &counter("third"));
    user.weir("deploy app.toml --timeout 0s").ok();
    wait_for("the third version", || stored(&user).contains(&json!(100)).then_some(()));
    server.operator.weir("tenant update red --max-output-rate 1GiB").ok();
    wait_for("the end", || (user.status("app")["tasks"][0]["migrating"] == false).then_some(()));
    assert_eq!(stored(&user), vec![json!(100); KEYS]);
}

#[test]
fn a_migration_that_fails_names_the_key_and_a_later_version_finishes_it() {
    let (_server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    fill(&user, ["a", "awkward", "z"].map(String::from).into_iter());
    user.deploy("app", &counter("second"))
        .says(1, &["cannot migrate key \"awkward\" of store `s`", "too awkward"]);
    user.deploy("app", &counter("third")).ok();
    assert_eq!(stored(&user), vec![json!(100); 3]);
}

#[test]
fn a_run_on_its_own_migrates_too_and_refuses_older_code() {
    let manifest = |function| counter(function).replace("red-", "");
    let folder = Folder::probe(&manifest("plain"));
    folder.advance(&[add("k")]);
    folder.probe_app("app", &manifest("third"));
    assert_eq!(reports(&folder.advance(&[add("k")]), "add"), json!([101]));
    folder.probe_app("app", &manifest("second"));
    folder.weir("run . --until-end").says(1, &["step `a` is migrated to state version 3"]);
}
