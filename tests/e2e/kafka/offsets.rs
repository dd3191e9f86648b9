//! An application keeps its place when Kafka drops its group's offsets.

use serde_json::json;

use super::rig::{App, Message, Topic, broker, delete_group, delete_offsets, stop, unique};
use crate::hosting::node;
use crate::support::{Server, wait_for};

const COPY: &str = "sink.out = { from = 'in', topic = '@out' }\n[source.in]\ntopic = '@in'\n";

fn send(app: &App, numbers: std::ops::Range<i32>) {
    app.input.send(numbers.map(|n| Message::new(json!({ "n": n, "k": n % 3 })).on(n % 2)));
}

fn numbers(topic: &Topic) -> Vec<i64> {
    let mut numbers =
        Vec::from_iter(topic.read().iter().map(|it| it.json()["n"].as_i64().unwrap()));
    numbers.sort();
    numbers
}

#[test]
fn a_copy_goes_on_exactly_under_every_guarantee() {
    for guarantee in ["exactly-once", "at-least-once", "at-most-once"] {
        let app = App::declared(2, &[], &format!("guarantee = '{guarantee}'\n{COPY}"));
        send(&app, 0..100);
        app.run_to_end("first", &[]).ok();
        delete_group(&app.group());
        send(&app, 100..110);
        app.run_to_end("second", &[]).says(0, &["read 10,"]);
        assert_eq!(numbers(&app.output), Vec::from_iter(0..110), "{guarantee}");
        assert!(app.has_read(&app.input.ends()), "the group has its offsets again");
    }
}

#[test]
fn a_source_that_starts_at_the_latest_skips_nothing() {
    let app = App::declared(2, &[], &format!("{COPY}start = 'latest'"));
    send(&app, 0..5);
    app.run_to_end("node", &[]).ok();
    delete_group(&app.group());
    send(&app, 5..9);
    app.run_to_end("node", &[]).ok();
    assert_eq!(numbers(&app.output), [5, 6, 7, 8]);
}

#[test]
fn counts_behind_a_repartition_are_not_doubled() {
    let app = App::declared(
        2,
        &[],
        "source.in.topic = '@in'
        step.counts = { from = 'in', group-by = 'k', aggregate = { n = 'count(*)' } }
        sink.out = { from = 'counts', topic = '@out' }",
    );
    for (round, folder) in (0..).zip(["kept", "kept", "new"]) {
        send(&app, round * 6..round * 6 + 6);
        app.run_to_end(folder, &[]).ok();
        delete_group(&app.group());
    }
    assert_eq!(numbers(&app.output), Vec::from_iter((1..=6).flat_map(|n| [n; 3])));
}

#[test]
fn offsets_that_go_while_it_runs_repeat_nothing() {
    let app = App::declared(2, &[], COPY);
    send(&app, 0..10);
    let node = app.start("node", &[]);
    app.wait_for_input();
    delete_offsets(&app.group(), &app.input);
    stop(node);
    app.run_to_end("node", &[]).says(0, &["read 0,"]);
    assert_eq!(numbers(&app.output), Vec::from_iter(0..10));
}

#[test]
fn offsets_that_an_operator_sets_are_obeyed() {
    let app = App::declared(2, &[], COPY);
    send(&app, 0..4);
    app.run_to_end("node", &[]).ok();
    app.input.commit(&app.group(), &[1, 2]);
    app.run_to_end("node", &[]).says(0, &["read 1,"]);
}

#[test]
fn it_stops_if_the_copy_of_its_offsets_is_gone_too() {
    let app = App::declared(2, &[], COPY);
    send(&app, 0..4);
    app.run_to_end("node", &[]).ok();
    delete_group(&app.group());
    Topic { name: format!("{}.offsets", app.group()) }.delete();
    for _ in 0..2 {
        app.run_to_end("node", &[])
            .says(1, &["has run before", "has no offset", "--reset-offsets"]);
    }
    app.input.commit(&app.group(), &app.input.ends());
    app.run_to_end("node", &[]).says(0, &["read 0,"]);
    assert_eq!(numbers(&app.output), [0, 1, 2, 3]);
}

#[test]
fn on_a_server_neither_a_pause_nor_a_redrive_repeats_a_record() {
    let (server, name) = (node(), unique("red"));
    let (user, group) = (server.tenant(&name, ""), format!("weir.{name}.app"));
    let [input, output] = ["in", "out"].map(|role| Topic { name: format!("{name}-{role}") });
    input.create(1, &[]);
    let manifest = |divisor| {
        format!(
            "on-error.dead-letter = '{name}-dead'
            source.in.topic = '{name}-in'
            step.a = {{ from = 'in', select = {{ n = 'n', ratio = '1 / {divisor}' }} }}
            sink.out = {{ from = 'a', topic = '{name}-out' }}"
        )
    };
    user.deploy("app", &manifest("n")).ok();
    input.send([0, 1].map(|n| Message::new(json!({ "n": n }))));
    output.wait_for(1);
    user.deploy("app", &manifest("2")).ok();
    assert_eq!(user.json("redrive app")["sent"], 1);
    output.wait_for(2);

    user.weir("pause app").ok();
    delete_offsets(&group, &input);
    delete_group(&format!("{group}.redrive"));
    let server: Server = server.restart(rustix::process::Signal::TERM);
    let user = user.at(&server);
    user.weir("resume app").ok();
    assert_eq!(user.json("redrive app")["sent"], 0);
    user.settle("app");
    assert_eq!(numbers(&output), [0, 1]);
}

#[test]
fn a_deleted_application_leaves_no_group_or_topic_and_its_name_is_free() {
    let server = node();
    let app = App::declared(
        2,
        &[],
        "source.in.topic = '@in'
        step.counts = { from = 'in', group-by = 'k', window.tumbling = '1d', aggregate = { n = 'count(*)' } }
        sink.out = { from = 'counts', topic = '@out' }",
    );
    send(&app, 0..3);
    let manifest = app.scratch.path("app.toml");
    server.operator.weir(&format!("deploy {}", manifest.display())).ok();
    app.output.wait_for(3);
    server.operator.weir(&format!("delete {} --yes", app.name)).ok();
    assert!(!super::rig::groups().contains(&app.group()));
    wait_for("its topics to go", || {
        let listed = app.scratch.run(&["topic", "list", "--brokers", &broker().plaintext]).ok();
        (!listed.stdout.contains(&app.group())).then_some(())
    });
    app.run_to_end("node", &[]).says(0, &["read 3,"]);
    assert_eq!(numbers(&app.output), [1; 6]);
}
