//! With `advance-when-idle`, a silent application's clock follows the wall clock.

use std::time::Duration;

use serde_json::json;

use super::rig::{App, Events, Message, Windows, assert_windows, stop, wait_for_quiet};
use crate::support::now;

const MANIFEST: &str = r#"
    idle = "200ms"
    advance-when-idle = true
    source.in.topic = "@in"
    sink.out = { from = "short", topic = "@out" }
    sink.totals = { from = "long", topic = "@totals" }

    [step.short]
    from = "in"
    group-by = "user"
    window = { tumbling = "1s" }
    aggregate = { n = "count(*)" }
    emit = "final"

    [step.long]
    from = "short"
    group-by = "'all'"
    window = { tumbling = "2s" }
    aggregate = { n = "sum(n)" }
    emit = "final"
"#;

#[test]
fn windows_close_in_turn_and_then_nothing_is_committed() {
    let app = App::declared(3, &[], MANIFEST);
    // From a minute ago until a few seconds from now.
    let last = now() + 4000;
    let event = |id: i64| {
        let row = json!({"id": id, "user": format!("u{}", id % 7)});
        Message::new(row).on(id as i32 % 2).at(last - 64_000 + id * 100)
    };
    let events = Events((0..=640).map(event).collect());
    app.input.send(events.0.clone());
    let (windows, mut totals) = (events.count(1000, 0).0, Windows::new());
    for ((start, _), n) in &windows {
        *totals.entry((start - start % 2000, "all".into())).or_default() += n;
    }

    let node = app.start("node", &[]);
    app.topic("totals").wait_for(totals.len());
    assert!(now() >= last, "a window closed before its time");
    wait_for_quiet(&node, Duration::from_secs(3));
    stop(node);
    assert_windows(&app.output.read(), &windows);
    assert_windows(&app.topic("totals").read(), &totals);
}
