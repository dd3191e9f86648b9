//! The topics that Weir makes for itself.

use rustix::process::Signal;

use super::rig::{App, Corpus, Tally};
use crate::support::wait_for;

#[test]
fn they_match_the_source_and_their_purpose() {
    let app = App::word_count("");
    app.run_to_end("node", &["--replication-factor=1"]).ok();
    let (changelog, repartition) = (app.changelog("count"), app.repartition("count"));
    for topic in [&changelog, &repartition, &app.output] {
        assert_eq!(topic.replicas(), [1; 4], "{}", topic.name);
    }
    assert_eq!(changelog.setting("cleanup.policy"), "compact");
    assert_eq!(repartition.setting("cleanup.policy"), "delete");
    assert_eq!(repartition.setting("retention.ms"), "-1");
}

#[test]
fn more_replicas_than_brokers_is_explained() {
    App::word_count("")
        .run_to_end("node", &["--replication-factor=3"])
        .says(1, &["cannot create topic", "--replication-factor can be at most"]);
}

#[test]
fn a_changelog_with_another_partition_count_is_explained() {
    let app = App::probe(2);
    let changelog = app.changelog("a");
    changelog.create(3, &[("cleanup.policy", "compact")]);
    app.run_to_end("node", &[]).says(1, &[&changelog.name, "has 3 partitions", "--reset STEP"]);
}

#[test]
fn a_running_node_purges_what_it_has_read_of_a_repartition() {
    let (app, mut corpus) = (App::word_count(""), Corpus::default());
    app.input.send_lines(&corpus.more(1000));
    let node = app.start("a", &[]);
    let repartition = app.repartition("count");
    let is_purged = || repartition.ranges().iter().all(|range| range.start > 0);
    wait_for("a purge", || is_purged().then_some(()));
    node.signal(Signal::TERM);
    node.finish().ok();

    app.input.send_lines(&corpus.more(1000));
    app.run_to_end("b", &[]).ok();
    assert_eq!(repartition.read(), []);
    Tally::of(&app.output.read()).assert_exact(&corpus);
}

#[test]
fn one_that_was_deleted_between_runs_is_not_taken_for_empty() {
    for lost in [App::changelog, App::repartition] {
        let (app, mut corpus) = (App::word_count(""), Corpus::default());
        app.input.send_lines(&corpus.more(100));
        app.run_to_end("a", &[]).ok();
        let (lost, ends) = (lost(&app, "count"), app.input.ends());
        lost.delete();
        app.input.send_lines(&Corpus::default().more(10));
        for folder in ["a", "empty"] {
            app.run_to_end(folder, &[])
                .says(1, &[&lost.name, "has been deleted", "reset the offsets"]);
        }
        assert_eq!(app.input.committed(&app.group()), ends);
        Tally::of(&app.output.read()).assert_exact(&corpus);
    }
}
