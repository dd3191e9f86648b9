//! What an operator can get wrong, and what they are told.

use std::net::TcpListener;

use super::rig::App;

#[test]
fn a_missing_source_topic() {
    let app = App::probe(1);
    app.input.delete();
    let cure = format!("weir topic create {}", app.input.name);
    app.run_to_end("node", &[]).says(1, &["source `in`", "there is no topic", &cure]);
    assert!(app.input.replicas().is_empty() && app.output.replicas().is_empty());
}

#[test]
fn an_unreachable_broker() {
    let app = App::probe(1);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let said = format!("cannot reach Kafka at {address}");
    let run = app.scratch.run(&["run", "app.toml", "--brokers", &address]);
    run.says(1, &[&said, "refused", "check that it is running"]);
}

#[test]
fn an_unknown_property() {
    App::probe(1)
        .run_to_end("node", &["-Xsesion.timeout.ms=3000"])
        .says(2, &["`sesion.timeout.ms`", "No such configuration property"]);
}

#[test]
fn a_reserved_property() {
    let app = App::probe(1);
    for (name, value) in [("isolation.level", "read_uncommitted"), ("transactional.id", "mine")] {
        app.run_to_end("node", &[&format!("-X{name}={value}")]).says(2, &[name, "remove it"]);
    }
}

#[test]
fn input_deleted_before_it_was_read() {
    let app = App::probe(1);
    app.input.send_lines("0\n1");
    app.run_to_end("node", &[]).ok();
    app.input.send_lines("2\n3\n4");
    app.input.delete_before(&[4]);
    let cure = format!("reset the offsets of group {}", app.group());
    app.run_to_end("node", &[]).says(1, &[&app.input.name, "deleted before they were read", &cure]);

    app.input.commit(&app.group(), &[4]);
    app.run_to_end("node", &[]).ok();
    assert_eq!(app.output.texts(), ["0", "1", "4"]);
}
