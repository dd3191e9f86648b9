//! A foreign-key join over several partitions ends on the right table.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{SHORT_TIMEOUTS, interrupt};
use crate::kafka::rig::{App, Message, assert_same, latest};

const MANIFEST: &str = r#"
    table.orders.topic = "@in"
    table.users.topic = "@users"
    sink.inner = { from = "inner", topic = "@inner" }
    sink.left = { from = "left", topic = "@left" }

    [step.inner]
    from = "orders"
    join = { with = "users", on = "user" }
    select = { order = "orders.version", user = "users.version" }

    [step.left]
    from = "orders"
    join = { with = "users", on = "user", type = "left" }
    select = { order = "orders.version", user = "users.version" }
"#;

/// Changes both tables in rounds, calling `between` after each.
fn check(mut between: impl FnMut(&App, usize)) {
    let app = App::declared(6, &[("users", 4)], MANIFEST);
    let (mut random, mut orders, mut users) = (StdRng::seed_from_u64(1), Vec::new(), Vec::new());
    for round in 0..4 {
        let before = (orders.len(), users.len());
        for version in round * 5000..(round + 1) * 5000 {
            let (user, order) = (random.random_range(0..200), random.random_range(0..2000));
            let (table, key) = match random.random_bool(0.1) {
                true => (&mut users, format!("u{user}")),
                false => (&mut orders, format!("o{order}")),
            };
            let user = random.random_bool(0.95).then(|| format!("u{user}"));
            let change = match random.random_bool(0.15) {
                true => Message::tombstone(&key),
                false => Message::new(json!({"version": version, "user": user})).keyed(&key),
            };
            table.push(change.at(1000 + version as i64));
        }
        app.input.send(orders[before.0..].to_vec());
        app.topic("users").send(users[before.1..].to_vec());
        between(&app, round);
    }
    app.run_to_end("last", SHORT_TIMEOUTS).ok();

    let users = latest(&users);
    let join = |(key, order): (&str, Value)| {
        let user = order["user"].as_str().and_then(|user| users.get(user));
        json!([key, {"order": order["version"], "user": user.map(|user| &user["version"])}])
    };
    let left = Vec::from_iter(latest(&orders).into_iter().map(join));
    let inner = Vec::from_iter(left.iter().filter(|row| !row[1]["user"].is_null()).cloned());
    for (topic, expected) in [("inner", inner), ("left", left)] {
        assert_same(latest(&app.topic(topic).read()).iter().map(|row| json!(row)), expected);
    }
}

#[test]
fn backfilled() {
    check(|_, _| {});
}

#[test]
fn killed_under_load() {
    let mut random = StdRng::seed_from_u64(2);
    check(|app, round| interrupt(app, ["a", "a", "b", "b"][round], Signal::KILL, &mut random));
}
