//! Brokers that refuse an internal topic, or do not let Weir create one.

use serde_json::json;

use super::{allow_group_and_input, finish_soon, run_as_user};
use crate::kafka::rig::{App, Message, Resource, Topic, allow, broker, managed_broker};
use crate::support::Server;

const TOPIC_CONFIG: [&str; 4] =
    ["--topic-config", "retention.ms=2592000000", "--topic-config", "segment.bytes=20000000"];

/// Counts by user, through a repartition, and has one record to count.
fn counter() -> App {
    let app = App::declared(
        2,
        &[],
        "source.in.topic = '@in'
         step.count = { from = 'in', group-by = 'user', aggregate = { n = 'count(*)' } }
         sink.out = { from = 'count', topic = '@out' }",
    );
    app.input.send([Message::new(json!({"user": "ann"}))]);
    app
}

#[track_caller]
fn assert_counted_with_the_operators_settings(app: &App) {
    assert_eq!(app.output.wait_for(1)[0].json()["n"], 1);
    let (repartition, changelog) = (app.repartition("count"), app.changelog("count"));
    assert_eq!(repartition.setting("retention.ms"), "2592000000");
    for topic in [&repartition, &changelog] {
        assert_eq!(topic.setting("segment.bytes"), "20000000");
    }
    assert_eq!(changelog.setting("cleanup.policy"), "compact");
    assert_ne!(app.output.setting("segment.bytes"), "20000000", "a sink is not internal");
}

#[test]
fn the_brokers_reason_for_refusing_a_topic_is_shown() {
    let _broker = managed_broker();
    let app = counter();
    let reason = "this service does not offer unlimited retention";
    finish_soon(app.start("node", &["--until-end"]))
        .says(1, &[&app.repartition("count").name, reason, "--topic-config"]);
}

#[test]
fn a_run_takes_the_operators_settings() {
    let _broker = managed_broker();
    let app = counter();
    app.run_to_end("node", &TOPIC_CONFIG).ok();
    assert_counted_with_the_operators_settings(&app);
}

#[test]
fn a_server_takes_the_operators_settings() {
    let _broker = managed_broker();
    let app = counter();
    let server = Server::start(&[&["--brokers", &broker().plaintext], &TOPIC_CONFIG[..]].concat());
    let manifest = app.scratch.path("app.toml");
    server.operator.start(&["deploy", manifest.to_str().unwrap()]).finish().ok();
    assert_counted_with_the_operators_settings(&app);
}

#[test]
fn topics_that_weir_may_not_create_can_be_made_as_its_errors_say() {
    let _broker = managed_broker();
    let app = App::probe(7);
    app.output.create(1, &[]);
    app.input.send_lines("one");
    allow_group_and_input(&app);
    for prefix in [&app.group(), &app.output.name] {
        allow(&["Read", "Write", "DescribeConfigs"], Resource::Topic, prefix);
    }
    let mut created = Vec::new();
    loop {
        let run = run_as_user(&app);
        if run.status.success() {
            break;
        }
        created.push(create_as_described(&run.says(1, &["Create it by hand"]).stderr));
    }
    assert_eq!(app.output.texts(), ["one"]);
    let changelog = app.changelog("a");
    assert!(created.contains(&changelog.name), "{created:?}");
    assert_eq!(changelog.replicas().len(), 7);
    assert_eq!(changelog.setting("cleanup.policy"), "compact");
}

/// Does what an error asks for, as in "topic `t`: … by hand with 2 partitions, a=1, b=2; or …".
/// Returns the topic's name.
fn create_as_described(error: &str) -> String {
    let between = |start, end| error.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let topic = Topic { name: between("cannot create topic `", '`').to_owned() };
    let mut wanted = between("by hand with ", ';').split(", ");
    let partitions = wanted.next().unwrap().split_once(" partition").unwrap().0.parse().unwrap();
    let settings = Vec::from_iter(wanted.map(|setting| setting.split_once('=').unwrap()));
    topic.create_as_is(partitions, &settings);
    topic.name
}
