//! Joins of two streams whose partitions are far apart in time.

use super::rig::{App, Events, Message, PIECEMEAL, assert_same};

const WITHIN: i64 = 2000;

/// `a` and `b` are further settings of the two sources.
fn manifest(kind: &str, a: &str, b: &str) -> String {
    format!(
        r#"source.a = {{ topic = "@in", {a} }}
        source.b = {{ topic = "@b", {b} }}
        sink.out = {{ from = "pairs", topic = "@out" }}
        [step.pairs]
        from = "a"
        join = {{ with = "b", type = "{kind}", within = "{WITHIN}ms" }}
        select = {{ a = "a.id", b = "b.id" }}"#
    )
}

/// The left side is re-keyed. So is the right, unless it is sent keyed.
fn backfill(kind: &str, right_partitions: i32, is_right_keyed: bool) {
    let key = r#"key = "user""#;
    let manifest = manifest(kind, key, if is_right_keyed { "" } else { key });
    let app = App::declared(6, &[("b", right_partitions)], &manifest);
    let left = Events::racing(6, 10_000, 200, 0);
    let right = Events::racing(right_partitions, 8000, 200, 0);
    app.input.send_piecemeal(left.0.iter().cloned().chain(Events::closers(6)));
    let closers = Events::closers(right_partitions);
    match is_right_keyed {
        true => app.topic("b").send_piecemeal(right.keyed().chain(keyed_closers())),
        false => app.topic("b").send_piecemeal(right.0.iter().cloned().chain(closers)),
    }
    let run = app.run_to_end("node", PIECEMEAL).ok();
    let rows = Vec::from_iter(app.output.read().iter().map(Message::json));
    assert_same(rows.into_iter().filter(|row| row["a"] != -1), left.join(kind, &right, WITHIN));
    assert_eq!(run.records()[0]["late"], 0, "{}", run.stderr);
}

/// Enough keys to reach every partition.
fn keyed_closers() -> impl Iterator<Item = Message> {
    let closers = Events::closers(50).enumerate();
    closers.map(|(n, closer)| Message { partition: None, ..closer.keyed(&format!("end{n}")) })
}

#[test]
fn an_inner_join_with_one_side_repartitioned_misses_nothing() {
    backfill("inner", 6, true);
}

#[test]
fn an_outer_join_with_one_side_repartitioned_has_no_false_non_match() {
    backfill("outer", 6, true);
}

#[test]
fn nor_has_one_with_both_sides_repartitioned() {
    backfill("outer", 3, false);
}

#[test]
fn nor_has_one_of_different_partition_counts() {
    backfill("outer", 4, true);
}

#[test]
fn a_partition_an_hour_ahead_does_not_move_its_neighbours_clock() {
    let outputs = ["--workers=1", "--workers=2"].map(|workers| {
        let app = App::declared(2, &[("b", 2), ("placed", 2)], &manifest("outer", "", ""));
        app.topic("placed").send((0..20).map(|n| Message::new("").keyed(&format!("u{n}"))));
        let placed = app.topic("placed").read();
        let ahead = |message: Message| {
            let place = placed.iter().find(|placed| placed.key == message.key).unwrap();
            let time = message.timestamp.unwrap() + i64::from(place.partition.unwrap()) * 3_600_000;
            message.at(time)
        };
        let [left, right] = [2000, 1500]
            .map(|count| Events(Events::racing(1, count, 20, 0).keyed().map(ahead).collect()));
        app.input.send(left.0.iter().cloned().chain(keyed_closers()));
        app.topic("b").send(right.0.clone());
        app.run_to_end("node", &[workers]).ok();

        let mut output = app.output.read();
        assert_same(output.iter().map(Message::json), left.join("outer", &right, WITHIN));
        output.sort_by_key(|message| message.partition);
        output
    });
    assert!(outputs[0] == outputs[1], "a partition's order depends on the workers");
}
