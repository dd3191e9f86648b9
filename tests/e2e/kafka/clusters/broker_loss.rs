//! One of three brokers is away.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use super::soon;
use crate::kafka::rig::{App, Cluster, Message, assert_same, logged, stop};
use crate::support::Running;

const PARTITIONS: i32 = 6;

fn add_one_to_each_partition(app: &App) {
    app.input.send((0..PARTITIONS).map(|partition| {
        Message::script(json!([{"add": ["s", "n"]}])).keyed(&partition.to_string()).on(partition)
    }));
}

fn cpu_time(node: &Running) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", node.child.id())).unwrap();
    let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    Duration::from_millis(10 * ticks.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
}

#[test]
fn tasks_move_and_lag_is_known_while_a_broker_is_away() {
    let mut cluster = Cluster::new();
    let app = App::probe(PARTITIONS);
    app.output.create(PARTITIONS, &[]);
    let (mut stayer, api) = app.serve("a", &[]);
    stayer.wait_to_say("is running tasks");
    let (leaver, leavers_api) = app.serve("b", &[]);
    api.settled("?local=true", 3);
    add_one_to_each_partition(&app);
    app.wait_for_input();
    api.settled("?local=true", 3);
    let task = leavers_api.settled("?local=true", 3)["tasks"][0]["id"].take();
    let moving: usize = task.as_str().unwrap().split_once('_').unwrap().1.parse().unwrap();
    let changelog = app.changelog("a");
    assert_eq!(changelog.replicas(), [3; PARTITIONS as usize]);

    let away = changelog.leaders()[moving];
    // Clients refresh their metadata as a connection breaks. After a kill, that is too early.
    cluster.stop(away, Signal::KILL);
    soon("other leaders", || (!changelog.leaders().contains(&away)).then_some(()));
    stop(leaver);
    add_one_to_each_partition(&app);
    soon("every task to read on", || (logged(&stayer.stderr(), "read") == 9).then_some(()));
    soon("the lag to be known", || (api.get("")["lag"] == 0).then_some(()));

    // The broker is still away for most of the time that it takes to start.
    let (began, used_before) = (Instant::now(), cpu_time(&stayer));
    cluster.start_again(away);
    cluster.wait_until_in_sync();
    let (used, passed) = (cpu_time(&stayer) - used_before, began.elapsed());
    assert!(used < passed / 5, "an idle node used {used:?} of CPU in {passed:?}");

    stop(stayer);
    assert_same(
        app.output.read().iter().map(|report| json!([report.key_text(), report.finding("add")])),
        (0..PARTITIONS).flat_map(|key| [1, 2].map(|total| json!([key.to_string(), total]))),
    );
}

#[test]
fn commits_go_on_through_a_rolling_restart() {
    let mut cluster = Cluster::new();
    let app = App::probe(PARTITIONS);
    let mut node = app.start("node", &[]);
    node.wait_to_say("is running tasks");
    let mut sent = 0;
    let mut commit_more = || {
        add_one_to_each_partition(&app);
        sent += PARTITIONS as usize;
        soon("a commit", || (logged(&node.stderr(), "read") == sent).then_some(()));
    };
    // One of the brokers is the group's coordinator, which the producer has to find anew.
    for broker in Cluster::BROKERS {
        cluster.elect_preferred_leaders();
        commit_more();
        cluster.stop(broker, Signal::TERM);
        commit_more();
        cluster.start_again(broker);
    }
    cluster.wait_until_in_sync();
    stop(node);
    assert_eq!(app.output.read().len(), sent);
}
