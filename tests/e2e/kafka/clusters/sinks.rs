//! A sink whose settings decide which records the broker takes.

use serde_json::json;

use super::{allow_group_and_input, finish_soon, run_as_user};
use crate::kafka::rig::{App, Message, Resource, allow, managed_broker};
use crate::support::now;

#[test]
fn the_right_to_read_a_sinks_settings_is_asked_for() {
    let _broker = managed_broker();
    let app = App::probe(1);
    app.output.create(1, &[]);
    app.input.send_lines("one");
    allow_group_and_input(&app);
    allow(&["All"], Resource::Topic, &app.group());
    allow(&["Write"], Resource::Topic, &app.output.name);
    run_as_user(&app).says(1, &["DescribeConfigs", &app.output.name]);
    assert_eq!(app.output.ends(), [0]);

    allow(&["DescribeConfigs"], Resource::Topic, &app.output.name);
    run_as_user(&app).ok();
    assert_eq!(app.output.texts(), ["one"]);
}

#[test]
fn a_timestamp_outside_a_sinks_bounds_meets_on_error() {
    const MINUTE: i64 = 60_000;
    let bounds = ["message.timestamp.before.max.ms", "message.timestamp.after.max.ms"];
    let app = App::probe(1);
    app.keep_dead_letters();
    app.output.create(1, &bounds.map(|bound| (bound, "600000")));
    app.input.send([("old", -20), ("recent", -1), ("far", 20), ("near", 1)].map(
        |(key, minutes)| Message::script(json!([{"retime": now() + minutes * MINUTE}])).keyed(key),
    ));
    finish_soon(app.start("node", &["--until-end"])).ok();

    let (output, letters) = (app.output.read(), app.dead_letters.read());
    assert_eq!(Vec::from_iter(output.iter().map(Message::key_text)), ["recent", "near"]);
    assert_eq!(Vec::from_iter(letters.iter().map(Message::key_text)), ["old", "far"]);
    for (letter, bound) in letters.iter().zip(bounds) {
        assert!(letter.header("weir-error").contains(bound), "{}", letter.header("weir-error"));
    }
}
