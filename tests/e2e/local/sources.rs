//! A source's settings: its key, its time and where it starts.

use std::collections::HashMap;

use serde_json::json;

use super::folder::{Folder, cause, column, having, one_step, record, reports, script};

#[test]
fn key_and_time_come_from_fields() {
    let folder = Folder::probe(&one_step("key = 'user.id'\ntime = 'at'", ""));
    let values = [
        json!({"user": {"id": 7}, "at": 1500}),
        json!({"user": {"id": "ann"}, "at": "1970-01-01T01:00:02+01:00"}),
        json!({"user": null, "at": "1970-01-02"}),
    ];
    let out =
        folder.run_on(&values.clone().map(|value| record("old", 1, value)), "").ok().records();
    assert_eq!(column(&out, "/key"), json!(["7", "ann", null]));
    assert_eq!(column(&out, "/timestamp"), json!([1500, 2000, 86_400_000]));
    assert_eq!(column(&out, "/value"), json!(values));
}

#[test]
fn key_and_time_can_be_the_whole_value_or_the_records_own() {
    for (settings, key, time) in [
        ("format = 'text'\nkey = 'ROWVALUE'", "ann", 1),
        ("key = 'rowvalue'\ntime = 'ROWTIME'", "ann", 1),
        ("key = 'ROWTIME'\ntime = 'CAST(ROWKEY AS BIGINT)'", "1", 5),
    ] {
        let folder = Folder::new();
        let sink = "[sink.out]\nfrom = 'in'\ntopic = 'out'";
        folder.write(
            "app.toml",
            format!("name = 'a'\n[source.in]\ntopic = 'in'\n{settings}\n{sink}"),
        );
        let out = folder.run_on(&[record("5", 1, json!("ann"))], "").ok().records();
        assert_eq!(json!([out[0]["key"], out[0]["timestamp"]]), json!([key, time]), "{settings}");
    }
}

#[test]
fn taxi_trips_are_counted_by_the_zone_in_their_row() {
    let file = "green_tripdata_2020-10_first40k.csv";
    let Some(folder) = Folder::with_sample(file) else { return };
    folder.write(
        "app.toml",
        "name = 'zones'
         component = 'plugins/word-count/word-count.wasm'
         source.trips = { topic = 'trips', key = 'PULocationID', time = 'lpep_pickup_datetime' }
         step.count = { from = 'trips', process = 'count', stores = ['counts'] }
         sink.out = { from = 'count', topic = 'out' }",
    );
    let out = folder.weir(&format!("run . --input trips={file} --partitions 4")).ok().records();
    let counts: HashMap<_, _> = out
        .iter()
        .map(|out| (out["key"].as_str().unwrap(), out["value"].as_u64().unwrap()))
        .collect();
    assert_eq!((counts.len(), counts.values().sum::<u64>()), (204, 40_000));
    assert_eq!([counts["74"], counts["75"], counts["41"]], [6002, 5149, 3320]);
    // The first row: 2020-10-01 00:31:19 in zone 7.
    assert!(out.iter().any(|out| out["key"] == "7" && out["timestamp"] == 1_601_512_279_000_i64));
}

#[test]
fn the_clock_trails_the_largest_time_by_the_watermark_delay() {
    let folder = Folder::probe(&one_step("watermark-delay = '1s'", ""));
    let input = [
        script("k", 5000, json!(["where", {"timer": 6000}])),
        script("k", 6999, json!(["where"])),
        script("k", 2000, json!(["where"])),
        script("k", 7000, json!(["where"])),
    ];
    assert_eq!(reports(&folder.advance(&input[..2]), "clock"), json!([4000, 5999]));
    let out = folder.advance(&input[2..]);
    assert_eq!(reports(&out, "clock"), json!([5999, 6000, 6000]));
    assert_eq!(out[2]["value"]["report"]["fired"], 6000);
}

#[test]
fn start_chooses_the_first_record_of_the_first_run_only() {
    let at = |time| record("k", time, json!({}));
    let folder = Folder::probe(&one_step("", ""));
    folder.advance(&[at(1000)]);
    folder.produce("in", &[2000, 3000].map(at));

    let starts = [
        ("'earliest'", vec![1000, 2000, 3000]),
        ("'latest'", vec![]),
        ("{ time = 2000 }", vec![2000, 3000]),
        ("{ time = 1970-01-01T00:00:02.5Z }", vec![3000]),
        ("{ time = '2001-01-01' }", vec![]),
        ("{ group = 'weir.default.app' }", vec![2000, 3000]),
    ];
    let run = |case: usize, start: &str| {
        let manifest = one_step(&format!("start = {start}"), "");
        let name = format!("case-{case}");
        folder.probe_app(&name, &manifest.replace("'out'", &format!("'{name}'")));
        folder.weir("run . --until-end")
    };
    for (case, (start, _)) in starts.iter().enumerate() {
        run(case, start).ok();
    }
    folder.produce("in", &[at(500)]);
    for (case, (start, times)) in starts.iter().enumerate() {
        run(case, start).ok();
        let out = folder.consume(&format!("case-{case}"));
        assert_eq!(column(&out, "/timestamp"), json!([&times[..], &[500]].concat()), "{start}");
    }
    run(starts.len(), "{ group = 'nobody' }").says(1, &["group `nobody`", "check its name"]);
}

#[test]
fn a_time_past_max_future_fails_and_leaves_the_clock_alone() {
    let source = "time = 'at'\nmax-future = '1h'\non-error = { dead-letter = 'failed' }";
    let input = [json!(1000), json!("2999-01-01"), json!(2000)]
        .map(|at| record("k", 0, json!({"at": at, "a": ["where"]})));
    let out = Folder::probe(&one_step(source, "")).run_on(&input, "").ok().records();
    assert_eq!(reports(&out, "clock"), json!([1000, 2000]));
    let letters = having(&out, "topic", "failed");
    assert_eq!(column(&letters, "/value/at"), json!(["2999-01-01"]));
    assert!(cause(&letters[0]).contains("`max-future`"));
}

#[test]
fn files_are_read_whole_wherever_the_source_starts() {
    for start in ["start = 'latest'", "start.group = 'old'"] {
        let run = Folder::probe(&one_step(start, "")).run_on(&[record("k", 0, json!(1))], "");
        assert_eq!(column(&run.ok().records(), "/value"), json!([1]));
    }
}
