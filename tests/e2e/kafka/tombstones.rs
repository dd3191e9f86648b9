//! A table stays equal to its topic when Kafka removes tombstones that it has not read.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::rig::{App, Message, OwnBroker, latest};
use crate::support::wait_for;

#[test]
fn rows_whose_tombstones_were_removed_are_deleted() {
    let _broker = OwnBroker::with(&[("log.cleaner.backoff.ms", "100")]);
    let eager = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "100"),
        ("segment.ms", "50"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    for route in ["", "table.rows.repartition = true"] {
        let app = App::declared(
            1,
            &[],
            &format!(
                "table.rows.topic = '@rows'
                {route}
                step.total = {{ from = 'rows', group-by = '1', aggregate = {{ sum = 'sum(n)' }} }}
                sink.out = {{ from = 'rows', topic = '@out' }}
                sink.totals = {{ from = 'total', topic = '@totals' }}"
            ),
        );
        let rows = app.topic("rows");
        rows.create(2, &eager);
        let row = |key: &str, n: i64| Message::new(json!({ "n": n })).keyed(key);
        rows.send([row("a", 1), row("b", 10), row("c", 100), row("d", 1000)]);
        app.run_to_end("node", &[]).ok();

        rows.send([Message::tombstone("a"), Message::tombstone("d")]);
        let fillers = Vec::from_iter((0..8).map(|n| format!("filler-{n}")));
        wait_for("the tombstones to be removed", || {
            rows.send(fillers.iter().map(|key| row(key, 0)));
            rows.read().iter().all(|it| !["a", "d"].contains(&it.key_text())).then_some(())
        });
        app.run_to_end("node", &[]).ok();

        let (output, topic) = (app.output.read(), rows.read());
        assert_eq!(latest(&output), latest(&topic), "{route}");
        let kept = output.iter().filter(|it| ["b", "c"].contains(&it.key_text()));
        assert_eq!(kept.count(), 2, "rows that stay are not sent again");
        let totals = app.topic("totals").read();
        assert_eq!(latest(&totals), BTreeMap::<_, Value>::from([("1", json!({"sum": 110}))]));
    }
}
