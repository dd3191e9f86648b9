//! Nodes that stop, join, leave and sit idle.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::rig::{App, Corpus, Tally, Topic, logged, opened};
use crate::support::{Running, wait_for};

/// Longer than a test waits, so that a node must leave its group and end its transaction itself.
const NO_TIMEOUTS: &[&str] =
    &["--json", "-Xsession.timeout.ms=300000", "-Xtransaction.timeout.ms=300000"];

/// Sends input until the node has committed more, in whichever tasks it has.
fn load(app: &App, corpus: &mut Corpus, node: &Running) {
    let totals = || ["read", "written"].map(|total| logged(&node.stderr(), total));
    let before = totals();
    wait_for("a node to commit more", || {
        app.input.send_lines(&corpus.more(400));
        (totals() != before).then_some(())
    });
}

/// Returns how many records the node says that it wrote.
fn stop(node: Running, signal: Signal) -> usize {
    node.signal(signal);
    node.finish().ok().records()[0]["written"].as_u64().unwrap() as usize
}

#[test]
fn a_signal_commits_and_hands_over() {
    let (app, mut corpus, mut total) = (App::word_count(""), Corpus::default(), 0);
    for (folder, signal) in [("a", Signal::INT), ("b", Signal::TERM)] {
        // Its debug lines queue up before the rebalance that it must answer to leave.
        let node = app.start(folder, &[NO_TIMEOUTS, &["-Xdebug=cgrp"]].concat());
        load(&app, &mut corpus, &node);
        app.output.wait_for(total + 1);
        app.input.send_lines(&corpus.more(20_000));
        total += stop(node, signal);
        assert_eq!(app.output.read().len(), total);
    }
    app.run_to_end("c", &[]).ok();
    Tally::of(&app.output.read()).assert_exact(&corpus);
}

#[test]
fn two_nodes_share_the_tasks_and_lose_nothing() {
    let (app, mut corpus) = (App::word_count(""), Corpus::default());
    let first = app.start("first", NO_TIMEOUTS);
    load(&app, &mut corpus, &first);
    app.output.wait_for(1);
    let mut second = app.start("second", NO_TIMEOUTS);
    for node in [&second, &first, &second, &first] {
        load(&app, &mut corpus, node);
    }

    second.wait_for_log("its tasks", |log| opened(log).len() == 4);
    let log = second.stderr();
    let taken = opened(&log).join(" ");
    assert_eq!(
        [taken.matches("0_").count(), taken.matches("1_").count()],
        [2, 2],
        "half of each stage"
    );

    let by_first = stop(first, Signal::TERM);
    load(&app, &mut corpus, &second);
    app.output.wait_for(corpus.words);
    assert_eq!(by_first + stop(second, Signal::TERM), corpus.words);
    Tally::of(&app.output.read()).assert_exact(&corpus);
}

#[test]
fn an_idle_application_commits_nothing() {
    /// Thirty commit intervals.
    const QUIET: Duration = Duration::from_secs(3);

    let (app, mut corpus) = (App::word_count(""), Corpus::default());
    app.input.send_lines(&corpus.more(100));
    let node = app.start("node", &["--json"]);
    app.output.wait_for(corpus.words);

    let topics = [app.repartition("count"), app.changelog("count"), app.output.clone()];
    let activity =
        || (node.stderr().matches(" committed ").count(), topics.each_ref().map(Topic::ends));
    let (mut last, mut since) = (activity(), Instant::now());
    wait_for("commits to cease", || {
        if since.elapsed() < QUIET {
            return None;
        }
        let before = std::mem::replace(&mut last, activity());
        since = Instant::now();
        (before == last).then_some(())
    });
    assert_eq!(stop(node, Signal::TERM), corpus.words);
}
