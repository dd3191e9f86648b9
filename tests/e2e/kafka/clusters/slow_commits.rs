//! Quotas and slow links, under which a commit of the usual size would outlast its transaction.

use std::time::Duration;

use serde_json::{Value, json};

use super::{DEADLINE, soon, within};
use crate::kafka::rig::{
    App, Message, OwnBroker, Topic, Writer, assert_same, latest, logged, set_produce_quota, stop,
};
use crate::support::{Running, wait_for};

/// The probe's padding would otherwise take no room.
const UNCOMPRESSED: &str = "-Xcompression.type=none";

/// Sends small records, for each of which the probe writes 10 KB.
fn send_expanding(app: &App, records: usize) {
    let script = Message::script(json!([{"pad": 10_000}]));
    app.input.send((0..records).map(|key| script.clone().keyed(&key.to_string())));
}

#[track_caller]
fn assert_each_once(output: &Topic, records: usize) {
    assert_same(
        output.read().iter().map(|message| json!(message.key_text())),
        (0..records).map(|key| json!(key.to_string())),
    );
}

/// Waits until the node has committed this many output records, and fails if it ever stands still.
#[track_caller]
fn wait_for_steady_progress(node: &mut Running, records: usize) {
    node.wait_to_say("is running tasks");
    let mut written = 0;
    while written < records {
        written = soon(&format!("a commit after {written} of {records} records"), || {
            node.assert_alive();
            Some(logged(&node.stderr(), "written")).filter(|&now| now > written)
        });
    }
}

#[test]
fn a_backlog_gets_through_a_produce_quota() {
    const RECORDS: usize = 800;
    let app = App::probe(1);
    set_produce_quota(&app.name, Some(256 << 10));
    send_expanding(&app, RECORDS);
    let mut node = app.start("node", &[UNCOMPRESSED, &format!("-Xclient.id={}", app.name)]);
    wait_for_steady_progress(&mut node, RECORDS);
    stop(node);
    assert_each_once(&app.output, RECORDS);
}

#[test]
fn a_backlog_gets_through_a_narrow_link() {
    const RECORDS: usize = 500;
    let broker = OwnBroker::linked(&[]);
    broker.link().set_bandwidth(Some(250_000));
    let app = App::probe(1);
    send_expanding(&app, RECORDS);
    let mut node = app.start("node", &[UNCOMPRESSED]);
    wait_for_steady_progress(&mut node, RECORDS);
    stop(node);
    assert_each_once(&app.output, RECORDS);
}

/// Runs so many counts by key, each with its own repartition, changelog and sink, with the broker
/// 50 ms away. Each key comes once, and there are enough of them to reach every partition.
fn count_far_from_the_broker(partitions: i32, counts: usize) {
    let broker = OwnBroker::linked(&[]);
    let steps = (0..counts).map(|n| {
        format!(
            "step.c{n} = {{ from = 'in', group-by = 'k{n}', aggregate = {{ n = 'count(*)' }} }}
             sink.s{n} = {{ from = 'c{n}', topic = '@out{n}' }}\n"
        )
    });
    let manifest = format!("source.in.topic = '@in'\n{}", String::from_iter(steps));
    let app = App::declared(partitions, &[], &manifest);
    let (mut node, api) = app.serve("node", &[]);
    wait_for("the node to be ready", || (api.call("/readyz", &[]).0 == 200).then_some(()));

    broker.link().set_delay(Duration::from_millis(50));
    let (writer, mut keys) = (Writer::new(&[("linger.ms", "100")]), 0);
    let mut send = |records: i32| {
        writer.send(
            &app.input,
            (keys..keys + records).map(|key| {
                let row = (0..counts).map(|n| (format!("k{n}"), json!(format!("key-{key}"))));
                Message::new(Value::from_iter(row)).on(key % partitions)
            }),
        );
        keys += records;
    };
    send(10 * partitions);
    // Under steady input, a commit has records for the repartitions and for what follows them.
    let (mut commits, mut commits_with_output) = (0, 0);
    while commits_with_output < 2 {
        assert!(commits < 20, "{commits} commits have brought no steady output");
        let before = node.stderr();
        // A commit this wide may first have to time out, and be given a longer transaction.
        let log = within(2 * DEADLINE, "another commit", || {
            node.assert_alive();
            send(1);
            let count = |log: &str| log.matches(" committed ").count();
            Some(node.stderr()).filter(|log| count(log) > count(&before))
        });
        commits += 1;
        commits_with_output += usize::from(logged(&log, "written") > logged(&before, "written"));
    }

    broker.link().set_delay(Duration::ZERO);
    wait_for_steady_progress(&mut node, keys as usize * counts);
    stop(node);
    for n in [0, counts - 1] {
        let output = app.topic(&format!("out{n}")).read();
        assert_eq!([output.len(), latest(&output).len()], [keys as usize; 2]);
        assert!(output.iter().all(|row| row.json()["n"] == 1));
    }
}

#[test]
fn many_partitions_are_committed_over_a_long_link() {
    count_far_from_the_broker(256, 1);
}

#[test]
fn many_aggregates_are_committed_over_a_long_link() {
    count_far_from_the_broker(4, 50);
}

#[test]
fn an_application_that_cannot_commit_is_not_ready_and_says_why() {
    const OUTPUTS: usize = 20;
    let app = App::probe(1);
    let client_id = format!("-Xclient.id={}", app.name);
    let (node, api) =
        app.serve("node", &[UNCOMPRESSED, &client_id, "-Xtransaction.timeout.ms=3000"]);
    let has_readiness = |status| (api.call("/readyz", &[]).0 == status).then_some(());
    wait_for("the node to be ready", || has_readiness(200));

    // No commit can be smaller than the output of one record, which takes 40 s under this quota.
    set_produce_quota(&app.name, Some(100_000));
    app.input.send([Message::script(json!(vec![json!({"pad": 200_000}); OUTPUTS]))]);
    soon("the node not to be ready", || has_readiness(503));
    let status = api.get("");
    assert!(status["reason"].as_str().is_some_and(|why| why.contains("commit")), "{status}");

    set_produce_quota(&app.name, None);
    soon("the commit", || (logged(&node.stderr(), "written") > 0).then_some(()));
    soon("the node to be ready again", || has_readiness(200));
    soon("the reason to clear", || api.get("")["reason"].is_null().then_some(()));
    stop(node);
    assert_eq!(app.output.read().len(), OUTPUTS);
}
