//! Stores: reads and writes, scans, time to live, and what survives a restart.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt as _, SeedableRng as _};
use serde_json::{Value, json};

use super::folder::{Folder, one_step, record, reports, script};

fn at(time: i64, operations: Value) -> Value {
    script("k", time, operations)
}

#[test]
fn reads_see_earlier_writes_within_and_across_runs() {
    let folder = Folder::probe(&one_step("", "stores = ['s', 's2']"));
    let read = at(0, json!([{"get": ["s", "x"]}, {"get": ["s", ""]}, {"get": ["s2", "x"]}]));
    for (writes, expected) in [
        (json!([]), json!([null, null, null])),
        (json!([{"put": ["s", "x", "1"]}, {"put": ["s", "", ""]}]), json!(["1", "", null])),
        (json!([{"put": ["s2", "x", "2"]}, {"delete": ["s", ""]}]), json!(["1", null, "2"])),
        (
            json!([{"delete": ["s", "x"]}, {"put": ["s", "x", "3"]}, {"delete": ["s2", "x"]}]),
            json!(["3", null, null]),
        ),
    ] {
        assert_eq!(reports(&folder.advance(&[at(0, writes), read.clone()]), "get"), expected);
    }
}

#[test]
fn stores_belong_to_one_step_and_one_application() {
    let folder = Folder::probe(
        "source.in = { topic = 'in' }
         step.a = { from = 'in', process = 'plain', stores = ['s'] }
         step.b = { from = 'in', process = 'plain', stores = ['s'] }
         sink.out = { from = ['a', 'b'], topic = 'out' }",
    );
    let add = json!({"add": ["s", "n"]});
    folder.advance(&[record("k", 0, json!({"a": [add, add], "b": [add]}))]);
    folder.weir("run . --until-end --name other").ok();
    assert_eq!(reports(&folder.consume("out"), "add"), json!([1, 2, 1, 1, 2, 1]));

    let undeclared = [at(0, json!([{"get": ["t", "n"]}]))];
    folder
        .run_on(&undeclared, "")
        .says(1, &["step `a`", "no store or table `t`", "add it to `stores`"]);
}

#[test]
fn scans_merge_what_is_on_disk_with_what_is_not_over_many_pages() {
    let folder = Folder::probe(&one_step("", "stores = ['s', 's2']"));
    let mut model = BTreeMap::new();
    let key = |n: u32| n.to_string();
    // The long run of deletes leaves pages that hold nothing.
    let rounds = [
        (Vec::from_iter((0..12_000).step_by(2)), vec![]),
        (Vec::from_iter((0..12_000).step_by(3)), Vec::from_iter(2000..8000)),
        (vec![], vec![]),
    ];
    for (round, (puts, deletes)) in rounds.into_iter().enumerate() {
        let mut writes = vec![json!({"put": ["s2", "1", "another store's"]})];
        for key in puts.into_iter().map(key) {
            writes.push(json!({"put": ["s", key, round.to_string()]}));
            model.insert(key, round.to_string());
        }
        for key in deletes.into_iter().map(key) {
            writes.push(json!({"delete": ["s", key]}));
            model.remove(&key);
        }
        let scans = json!([
            {"range": ["s", "", null]},
            {"range": ["s", "12", "90"]},
            {"range": ["s", "9", "1"]},
            {"prefix": ["s", "10"]},
            {"prefix": ["s", "x"]},
        ]);
        let out = folder.advance(&[at(0, json!(writes)), at(0, scans)]);
        let entries = |wanted: fn(&str) -> bool| {
            json!(Vec::from_iter(model.iter().filter(|(key, _)| wanted(key))))
        };
        let ranges = json!([entries(|_| true), entries(|key| ("12".."90").contains(&key)), []]);
        assert!(reports(&out, "range") == ranges, "the ranges of round {round} differ");
        assert_eq!(reports(&out, "prefix"), json!([entries(|key| key.starts_with("10")), []]));
    }
}

#[test]
fn an_entry_is_gone_the_moment_its_time_to_live_ends() {
    let folder = Folder::probe(&one_step("", "stores = { s = { ttl = '1s' }, kept = {} }"));
    let put = |key| json!({"put": ["s", key, "v"]});
    let read = json!([{"get": ["s", "key"]}, {"prefix": ["s", ""]}, {"get": ["kept", "key"]}]);
    let input = [
        at(1000, json!([put("key"), put("key2"), put(""), {"put": ["kept", "key", "v"]}])),
        at(1500, json!([put("key2")])),
        at(1999, read.clone()),
        at(2000, read.clone()),
        at(2000, json!([put("")])),
        at(2499, read.clone()),
        at(2500, read.clone()),
        at(3000, read),
    ];
    let live: [&[&str]; _] = [&["", "key", "key2"], &["key2"], &["", "key2"], &[""], &[]];
    let live = Value::from_iter(
        live.map(|keys| Value::from_iter(keys.iter().map(|key| json!([key, "v"])))),
    );

    let on_files = folder.run_on(&input, "").ok().records();
    let restarted = Vec::from_iter(input.chunks(3).flat_map(|records| folder.advance(records)));
    for out in [on_files, restarted] {
        assert_eq!(reports(&out, "prefix"), live);
        let gets = json!(["v", "v", null, "v", null, "v", null, "v", null, "v"]);
        assert_eq!(reports(&out, "get"), gets);
    }
}

#[test]
fn deleted_state_is_rebuilt_from_the_changelog() {
    let folder = Folder::probe(&one_step("", "stores = { s = {}, brief = { ttl = '1s' } }"));
    let add = json!({"add": ["s", "n"]});
    folder.advance(&[
        at(0, json!([add, add, {"put": ["s", "gone", "v"]}, {"timer": 500}, {"timer": 600}])),
        at(0, json!([{"put": ["brief", "x", "v"]}])),
    ]);
    folder.advance(&[at(100, json!([{"delete": ["s", "gone"]}, {"cancel": 500}]))]);
    std::fs::remove_dir_all(folder.path("weir-data/state")).unwrap();

    let out = folder.advance(&[
        at(999, json!([add, {"get": ["s", "gone"]}, {"get": ["brief", "x"]}])),
        at(1000, json!([{"get": ["brief", "x"]}])),
    ]);
    assert_eq!(reports(&out, "add"), json!([3]));
    assert_eq!(reports(&out, "get"), json!([null, "v", null]));
    assert_eq!(reports(&out, "fired"), json!([600]));
}

/// The Rust SDK reads ahead and holds writes back within a batch, except for large entries and before a scan.
#[test]
fn random_reads_and_writes_give_the_same_answers_in_batches_of_any_size() {
    let random = &mut StdRng::seed_from_u64(1);
    let mut model = BTreeMap::<String, String>::new();
    let (mut input, mut gets, mut scans) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..6000 {
        let keys = if number % 2000 < 1000 { 20 } else { 900 };
        let own = random.random_range(0..keys).to_string();
        let mut operations = vec![json!({"get": ["s", own]})];
        gets.push(json!(model.get(&own)));
        for _ in 0..2 {
            let other = random.random_range(0..keys).to_string();
            let key = if random.random() { own.clone() } else { other };
            operations.push(match random.random_range(0..100) {
                0 => {
                    let found = model.iter().filter(|(other, _)| other.starts_with(&key));
                    scans.push(json!(Vec::from_iter(found)));
                    json!({"prefix": ["s", key]})
                }
                1..15 => {
                    model.remove(&key);
                    json!({"delete": ["s", key]})
                }
                15..40 => {
                    gets.push(json!(model.get(&key)));
                    json!({"get": ["s", key]})
                }
                40..70 => {
                    model.insert(key.clone(), number.to_string());
                    json!({"put": ["s", key, number.to_string()]})
                }
                _ => {
                    let size = random.random_range(0..1400);
                    model.insert(key.clone(), "x".repeat(size));
                    json!({"put-bytes": ["s", key, size]})
                }
            });
        }
        input.push(script(&own, 0, json!(operations)));
    }
    let folder = Folder::probe(&one_step("", "stores = ['s']"));
    for batch_size in [1, 7, 2000] {
        let out = folder.run_on(&input, &format!("--batch-size {batch_size}")).ok().records();
        assert!(reports(&out, "get") == json!(gets), "reads differ in batches of {batch_size}");
        assert!(reports(&out, "prefix") == json!(scans), "scans differ in batches of {batch_size}");
    }
}
