//! Brokers on which no commit can be made, or none that is exactly once.

use super::finish_soon;
use crate::kafka::rig::{App, KAFKAS_DEFAULT, OwnBroker, Topic};

#[test]
fn one_broker_that_wants_three_replicas_of_its_transaction_log() {
    const SETTING: &str = "transaction.state.log.replication.factor";
    let _broker = OwnBroker::with(&[
        (SETTING, KAFKAS_DEFAULT),
        ("transaction.state.log.min.isr", KAFKAS_DEFAULT),
    ]);
    finish_soon(App::probe(1).start("node", &[])).says(1, &[SETTING]);
}

#[test]
fn a_broker_too_old_to_fence_by_consumer_group() {
    let _broker = OwnBroker::old();
    let app = App::probe(1);
    app.output.create(1, &[]);
    app.input.send_lines("one");
    let log = finish_soon(app.start("node", &["--until-end"])).says(1, &[]).stderr;
    // The times in the log may have these digits too.
    assert!(log.contains(" 2.5"), "{log}");
    assert_eq!(app.output.ends(), [0]);
}

#[test]
fn offsets_too_large_for_one_batch() {
    let _broker = OwnBroker::with(&[]);
    let offsets = Topic { name: "__consumer_offsets".into() };
    offsets.configure(&[("cleanup.policy", "compact"), ("max.message.bytes", "1500")]);
    // One task reads all these topics, and each name is so long that few offsets fit in a batch.
    let sources = Vec::from_iter((0..8).map(|n| format!("s{n}")));
    let role = |source: &str| format!("{source}-{}", "x".repeat(200));
    let declare = |source: &String| format!("source.{source}.topic = '@{}'\n", role(source));
    let manifest = format!(
        "{}sink.out = {{ from = {sources:?}, topic = '@out' }}",
        String::from_iter(sources.iter().map(declare))
    );
    let app = App::declared(1, &[], &manifest);
    for source in &sources {
        let topic = app.topic(&role(source));
        topic.create(1, &[]);
        topic.send_lines("1");
    }
    finish_soon(app.start("node", &["--until-end"])).says(1, &[&offsets.name]);
    assert_eq!(app.output.read(), []);

    offsets.configure(&[("cleanup.policy", "compact")]);
    app.run_to_end("node", &[]).ok();
    assert_eq!(app.output.read().len(), sources.len());
}
