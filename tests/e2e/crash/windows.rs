//! Final counts behind a repartition are the same however the input arrives.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rustix::process::Signal;
use serde_json::json;

use super::{SHORT_TIMEOUTS, interrupt};
use crate::kafka::rig::{
    App, Events, Reader, Windows, Writer, assert_same, assert_windows, logged, stop,
};

const MANIFEST: &str = r#"
    idle = "1h"
    source.in.topic = "@in"
    sink.out = { from = "short", topic = "@out" }
    sink.totals = { from = "long", topic = "@totals" }

    [step.short]
    from = "in"
    group-by = "user"
    window = { tumbling = "5s", grace = "2s" }
    aggregate = { n = "count(*)" }
    emit = "final"
    late = "@late"

    [step.long]
    from = "short"
    group-by = "n % 3"
    window = { tumbling = "20s" }
    aggregate = { n = "sum(n)" }
    emit = "final"
"#;

fn prepare() -> (App, Events) {
    (App::declared(6, &[], MANIFEST), Events::racing(6, 40_000, 40, 15_000))
}

#[track_caller]
fn check(app: &App, events: &Events) {
    let (windows, late) = events.count(5000, 2000);
    println!("{} records, {} late, {} windows", events.0.len(), late.len(), windows.len());
    assert_windows(&app.output.read(), &windows);
    let dropped = app.topic("late").read();
    assert_same(dropped.iter().map(|row| row.json()["id"].take()), late.iter().map(|id| json!(id)));

    let mut totals = Windows::new();
    for ((start, _), n) in windows {
        *totals.entry((start - start % 20_000, (n % 3).to_string())).or_default() += n;
    }
    assert_windows(&app.topic("totals").read(), &totals);
}

#[test]
fn backfilled() {
    let (app, events) = prepare();
    app.input.send(events.0.iter().cloned().chain(Events::closers(6)));
    app.run_to_end("node", &[]).ok();
    check(&app, &events);
}

#[test]
fn fed_slowly() {
    let (app, events) = prepare();
    let (mut node, writer, mut sent) = (app.start("node", &[]), Writer::new(&[]), 0);
    for portion in events.0.chunks(8000) {
        writer.send(&app.input, portion.to_vec());
        sent += portion.len();
        node.wait_for_log("a portion to be read", |log| logged(log, "read") >= sent);
    }
    writer.send(&app.input, Events::closers(6));
    app.output.wait_for(events.count(5000, 2000).0.len());
    stop(node);
    app.run_to_end("node", &[]).ok();
    check(&app, &events);
}

#[test]
fn killed_under_load() {
    let ((app, events), mut random) = (prepare(), StdRng::seed_from_u64(1));
    let folders = ["a", "a", "b", "b", "c", "a"];
    let (windows, mut clocks) = (events.count(5000, 2000).0, [0; 6]);
    for (portion, folder) in events.0.chunks(events.0.len().div_ceil(folders.len())).zip(folders) {
        app.input.send(portion.to_vec());
        interrupt(&app, folder, Signal::KILL, &mut random);

        for message in portion {
            let clock = &mut clocks[message.partition.unwrap() as usize];
            *clock = message.timestamp.unwrap().max(*clock);
        }
        let slowest = clocks.into_iter().min().unwrap();
        let due = windows.keys().filter(|(start, _)| start + 7000 <= slowest).count();
        let sent = Reader::new(&app.output).read().len();
        println!("killed with {sent} of {due} closed windows sent");
        assert!(sent <= due, "a window closed ahead of the slowest partition");
    }
    app.input.send(Events::closers(6));
    app.run_to_end("d", SHORT_TIMEOUTS).ok();
    check(&app, &events);
}
