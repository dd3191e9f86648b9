//! Going back to an earlier version, on request and by itself.

use serde_json::json;

use super::{add, counter, red, totals};
use crate::local::folder::{column, script};
use crate::support::wait_for;

#[test]
fn each_rollback_goes_one_deploy_further_back_and_keeps_the_state() {
    let (_server, user) = red("");
    for sink in ["red-out", "red-second", "red-third"] {
        user.deploy("app", &counter("plain").replace("red-out", sink)).ok();
    }
    for (version, sink, total) in [(4, "red-second", 1), (5, "red-out", 2)] {
        assert_eq!(user.json("rollback app")["version"], version);
        user.produce("red-in", &[add("k")]);
        assert_eq!(user.first(1, sink)[0]["value"]["report"]["add"], total);
    }
    user.weir("rollback app").says(1, &["no other code was deployed before this"]);
    user.weir("rollback app --to 3").ok();
    let history = user.json("history app");
    assert_eq!(column(history.as_array().unwrap(), "/cause/rollback/to"), json!([3, 1, 2]));
    assert!(user.weir("history app").ok().stdout.contains("rolled back to version 3"));
}

#[test]
fn a_version_that_fails_where_the_old_one_does_not_is_rolled_back() {
    let (_server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    let added = "step.n = { from = 'in', aggregate = { n = 'count(*)' } }";
    user.deploy("app", &(counter("picky") + added)).ok();
    user.produce("red-in", &[add("k"), add("hard"), add("k")]);
    wait_for("the rollback", || (user.status("app")["version"] == 3).then_some(()));
    assert_eq!(totals(&user), json!([1, 1, 2]), "the rehearsal left something behind");
    let history = user.weir("history app").ok().stdout;
    assert!(
        history.contains("rolled back to version 1 by itself") && history.contains("too hard"),
        "{history}"
    );
}

#[test]
fn a_deploy_that_is_rolled_back_fails_with_the_reason() {
    let (_server, user) = red("");
    // The old version is still at work on the first when the new one comes.
    let slow = script("k", 0, json!([{"spin": 20}]));
    user.produce("red-in", &vec![[slow, add("hard")]; 2000].concat());
    user.deploy("app", &counter("plain")).ok();
    user.deploy("app", &counter("picky"))
        .says(1, &["rolled back to version 1 by itself", "too hard"]);
}

#[test]
fn a_record_that_the_old_version_fails_on_too_is_no_cause_for_a_rollback() {
    let (_server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    user.deploy("app", &counter("picky")).ok();
    user.produce("red-in", &[add("k"), script("k", 0, json!(["fail"])), add("k")]);
    assert_eq!(user.wait_until("app", "failed", "told to fail")["version"], 2);
    assert!(user.weir("logs app").ok().stdout.contains("version 1 fails there too"));

    // A version that can get past it needs no more than a deploy.
    user.deploy("app", &(counter("picky") + "on-error = 'skip'")).ok();
    assert_eq!(totals(&user), json!([1, 2]));
}

#[test]
fn a_version_that_has_migrated_stays_even_if_it_fails() {
    let (_server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    let failing = "step.b = { from = 'in', process = 'picky' }";
    user.deploy("app", &(counter("second") + failing)).ok();
    user.produce("red-in", &[add("hard")]);
    assert_eq!(user.wait_until("app", "failed", "too hard")["version"], 2);
}
