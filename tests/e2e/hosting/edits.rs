//! Deploys, resets and deletions lose nothing that they were not told to, and leave nothing behind.

use std::collections::BTreeSet;

use serde_json::json;

use super::{add, counter, node, red, totals};
use crate::kafka::rig::{Message, Topic, unique};
use crate::support::{User, now, wait_for};

#[test]
fn a_deploy_that_retires_a_repartition_has_its_records_processed_first() {
    const RECORDS: usize = 30_000;
    let (_server, user) = red("");
    // Step `a` is far slower than its source, so records pile up before it.
    let manifest = |key| {
        format!(
            "source.in.topic = 'red-in'
            step.b = {{ from = 'in', {key} }}
            step.a = {{ from = 'b', window = {{ hopping = '20m', advance = '1m' }}, aggregate = {{ n = 'count(*)' }}, emit = 'final' }}
            step.seen = {{ from = 'b', aggregate = {{ n = 'count(*)' }} }}
            step.late = {{ from = ['a', 'seen'], filter = 'ROWKEY is not null' }}
            sink.out = {{ from = 'late', topic = 'red-out' }}"
        )
    };
    let time = now();
    user.produce(
        "red-in",
        &Vec::from_iter(
            (0..RECORDS)
                .map(|n| json!({"key": n.to_string(), "value": {"k": n}, "timestamp": time})),
        ),
    );
    user.deploy("app", &manifest("key = 'k'")).ok();
    user.declare("app", &manifest("filter = 'true'"));
    user.weir("deploy app.toml --reset a --reset seen").ok();
    user.settle("app");
    let keys = Vec::from_iter(user.consume("red-out").into_iter().map(|it| it["key"].to_string()));
    assert_eq!((keys.len(), BTreeSet::from_iter(&keys).len()), (RECORDS, RECORDS));
}

#[test]
fn a_failed_application_keeps_the_records_that_wait_for_it() {
    let (_server, user) = red("");
    let manifest = |key, policy| {
        format!(
            "on-error = '{policy}'
            source.in.topic = 'red-in'
            step.a = {{ from = 'in', group-by = '{key}', aggregate = {{ n = 'sum(1 / d)' }} }}
            sink.out = {{ from = 'a', topic = 'red-out' }}"
        )
    };
    user.deploy("app", &manifest("x", "stop")).ok();
    user.produce("red-in", &[0, 1].map(|d| json!({"value": {"x": 1, "y": 2, "d": d}})));
    user.wait_until("app", "failed", "division by zero");
    user.declare("app", &manifest("y", "stop"));
    user.weir("deploy app.toml --reset a")
        .says(1, &["still wait for step `a`", "Nothing has changed"]);
    user.deploy("app", &manifest("x", "skip")).ok();
    user.declare("app", &manifest("y", "stop"));
    user.weir("deploy app.toml --reset a").ok();
    assert_eq!(user.consume("red-out").len(), 1);
}

#[test]
fn a_key_has_one_row_after_its_topic_has_grown() {
    let (server, name) = (node(), unique("red"));
    let (user, input) = (server.tenant(&name, ""), Topic { name: format!("{name}-in") });
    let send = || input.send((0..20).map(|n| Message::new("{}").keyed(&format!("k{n}"))));
    let assert_counts = |user: &User, app: &str| {
        user.settle(app);
        let rows = user.weir(&format!("query {app} a")).ok().records();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["value"]["n"])), [2; 20], "{app}");
    };
    let manifest = format!(
        "source.in.topic = '{name}-in'\nstep.a = {{ from = 'in', aggregate = {{ n = 'count(*)' }} }}"
    );
    input.create(4, &[]);
    send();
    user.deploy("app", &manifest).ok();
    user.settle("app");
    input.grow_to(8);
    send();
    user.weir("reset app --yes").ok();
    assert_counts(&user, "app");
    user.deploy("newcomer", &manifest).ok();
    assert_counts(&user, "newcomer");
}

#[test]
fn a_component_that_no_version_has_is_removed_and_can_be_deployed_again() {
    let (server, user) = red("");
    let pieces = || {
        let stored =
            server.operator.weir("consume weir.components --until-end --format bytes").ok();
        stored
            .records()
            .iter()
            .filter(|piece| !piece["value"].is_null() || piece.get("value_base64").is_some())
            .count()
    };
    let machine_code =
        || std::fs::read_dir(server.operator.scratch.path("weir-data/components")).unwrap().count();
    user.deploy("app", &counter("probe")).ok();
    assert!(pieces() > 0 && machine_code() > 0);
    user.weir("delete app --yes").ok();
    wait_for("the component to go", || (pieces() == 0 && machine_code() == 0).then_some(()));
    user.produce("red-in", &[add("k")]);
    user.deploy("app", &counter("probe")).ok();
    let server = server.restart(rustix::process::Signal::TERM);
    assert_eq!(totals(&user.at(&server)), json!([1]));
}

#[test]
fn a_wrong_watermark_is_set_back_with_state_kept_and_the_late_records_can_be_read() {
    let (_server, user) = red("");
    const HOUR: i64 = 60 * 60 * 1000;
    let start = now() / HOUR * HOUR - 100 * HOUR;
    let send = |hours: &[i64]| {
        user.produce(
            "red-in",
            &Vec::from_iter(
                hours.iter().map(|at| json!({"value": {"k": "a"}, "timestamp": start + at * HOUR})),
            ),
        );
        user.settle("app");
    };
    user.deploy(
        "app",
        "source.in.topic = 'red-in'
        step.hourly = { from = 'in', group-by = 'k', window.tumbling = '1h', aggregate = { n = 'count(*)' } }
        step.total = { from = 'in', group-by = 'k', aggregate = { n = 'count(*)' } }
        sink.out = { from = 'hourly', topic = 'red-out' }",
    )
    .ok();
    send(&[0, 99, 1]);
    let late = user.weir("late app").ok().records();
    assert_eq!(Vec::from_iter(late.iter().map(|it| &it["timestamp"])), [start + HOUR]);
    user.weir(&format!("reset app --keep-state --watermark {}", start + HOUR)).ok();
    send(&[2, 2]);
    let counts =
        Vec::from_iter(user.first(4, "red-out").into_iter().map(|it| it["value"]["n"].clone()));
    assert_eq!(counts, [1, 1, 1, 2]);
    assert_eq!(user.weir("query app total a").ok().records()[0]["value"]["n"], 5);
    assert_eq!(user.weir("late app").ok().records().len(), 1);
}
