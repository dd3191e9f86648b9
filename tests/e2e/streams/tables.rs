//! When a table's rows, or a store's seed, are there for the records that read them.

use serde_json::{Value, json};

use super::{app, rows, sorted};
use crate::local::folder::{column, record, reports, script};

/// What records at 10, 20 and 30 find of a row that is written at 20 and 40.
fn found(table: &str, partitions: u32) -> Value {
    let folder = app(&format!(
        "source.in.topic = 'in'
         table.t = {{ topic = 't', {table} }}
         step.a = {{ from = 'in', join = {{ with = 't', type = 'left' }} }}"
    ));
    folder.write_records("t", &[20, 40].map(|time| record("k", time, json!(time))));
    let input = [10, 20, 30].map(|time| record("k", time, json!(0)));
    let run = folder.run_on(&input, &format!("--input t=t.jsonl --partitions {partitions}"));
    column(&run.ok().records(), "/value/t")
}

#[test]
fn a_table_interleaves_by_time_and_wins_ties() {
    for partitions in [1, 4] {
        assert_eq!(found("preload = false", partitions), json!([null, 20, 20]));
    }
}

#[test]
fn a_repartitioned_table_is_never_behind_and_with_a_history_never_ahead() {
    assert_eq!(found("repartition = true", 1), json!([null, 20, 20]));
    assert_eq!(found("repartition = true, history = '1s'", 4), json!([null, 20, 20]));
    let among_senders = found("repartition = true", 4);
    assert!(among_senders[1].is_number() && among_senders[2].is_number(), "{among_senders}");
}

#[test]
fn a_preloaded_or_global_table_is_read_first() {
    for table in ["preload = true", "preload = true, repartition = true", "global = true"] {
        for partitions in [1, 4] {
            assert_eq!(found(table, partitions), json!([40, 40, 40]), "{table} on {partitions}");
        }
    }
}

#[test]
fn a_lookup_misses_nothing_across_partition_counts() {
    let folder = app("source.in.topic = 'in'
         table.t = { topic = 't', key = 'id', preload = true }
         step.a = { from = 'in', join = { with = 't', on = 'id', type = 'left' } }");
    folder.weir("topic create in --partitions 3").ok();
    folder.weir("topic create t --partitions 2").ok();
    let with_ids = |time| {
        Vec::from_iter((0..200).map(|id| record(&format!("k{id}"), time, json!({"id": id}))))
    };
    folder.produce("t", &with_ids(9000));
    let out = folder.advance(&with_ids(1));
    let expected = (0..200).map(|id| json!([format!("k{id}"), id]));
    assert_eq!(sorted(rows(&out, &["/key", "/value/t/id"])), sorted(expected));
}

#[test]
fn a_seed_fills_a_store_once() {
    let folder = app("source.in.topic = 'in'
         step.a = { from = 'in', process = 'probe', stores = { s = { seed = 'seeds' } } }");
    let add = [script("k", 1, json!([{"add": ["s", "k"]}]))];
    folder.produce("seeds", &[record("k", 9000, json!(40))]);
    assert_eq!(reports(&folder.advance(&add), "add"), json!([41]));
    folder.produce("seeds", &[record("k", 9001, json!(0))]);
    std::fs::remove_dir_all(folder.path("weir-data/state")).unwrap();
    assert_eq!(reports(&folder.advance(&add), "add"), json!([42]));
}
