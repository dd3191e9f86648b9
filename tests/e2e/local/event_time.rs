//! Wrong times meet `on-error`, and late records are kept.

use serde_json::{Value, json};

use super::folder::{Folder, record};
use crate::support::{Finished, Scratch, now, sample_data};

/// 2023-11-14T22:14:00Z.
const MINUTE: i64 = 1_700_000_040_000;

/// The first millisecond of 2100.
const FUTURE: i64 = 4_102_444_800_000;

fn write_rows(scratch: &Scratch, times: &[Value]) {
    scratch.write(
        "in.jsonl",
        String::from_iter(times.iter().map(|t| format!("{}\n", json!({"k": "a", "t": t})))),
    );
}

/// Counts by the minute. `source` has further settings.
fn declare(scratch: &Scratch, source: &str) {
    scratch.write(
        "app.toml",
        format!(
            "name = 'app'
            step.counts = {{ from = 'in', group-by = 'k', window.tumbling = '1m', aggregate = {{ n = 'count(*)' }} }}
            sink.out = {{ from = 'counts', topic = 'out' }}
            [source.in]
            topic = 'in'
            time = 't'
            {source}"
        ),
    );
}

fn on_files(source: &str, times: &[Value]) -> Finished {
    let scratch = Scratch::new();
    declare(&scratch, source);
    write_rows(&scratch, times);
    scratch.run(&["run", "--input", "in=in.jsonl"])
}

fn in_sql(before: &str, properties: &str, times: &[Value]) -> Finished {
    let scratch = Scratch::new();
    let sql = format!(
        "{before}
        CREATE STREAM s (k VARCHAR, t BIGINT) WITH (KAFKA_TOPIC='in', VALUE_FORMAT='JSON', TIMESTAMP='t'{properties});
        CREATE TABLE o AS SELECT k, COUNT(*) AS n FROM s WINDOW TUMBLING (SIZE 1 MINUTE, GRACE PERIOD 0 SECONDS) GROUP BY k;"
    );
    scratch.write("app.sql", sql);
    write_rows(&scratch, times);
    scratch.run(&["run", "--input", "in=in.jsonl"])
}

fn timestamps(run: Finished) -> Vec<i64> {
    run.ok().records().iter().map(|record| record["timestamp"].as_i64().unwrap()).collect()
}

#[test]
fn a_time_far_ahead_meets_on_error_and_makes_nothing_late() {
    let times = [MINUTE, FUTURE, MINUTE + 1].map(Value::from);
    on_files("", &times).says(1, &["in.jsonl:2", "2100-01-01", "max-future"]);
    on_files("on-error = 'skip'", &times).says(0, &["written 2, late 0, failed 1"]);
    in_sql("SET 'on-error' = 'skip';", "", &times).says(0, &["written 2, late 0, failed 1"]);
    on_files("", &[json!(now() + 50 * 60_000)]).ok();
    for allowed in [
        on_files("max-future = '100y'", &times),
        in_sql("", ", MAX_FUTURE='100y'", &times),
        in_sql("SET 'max-future' = '100y';", "", &times),
    ] {
        allowed.says(0, &["late 1, failed 0"]);
    }
}

#[test]
fn a_watermark_that_is_already_ahead_stops_a_run_until_it_is_set_back() {
    let scratch = Scratch::new();
    let run = |source, times: &[i64], flags: &[&str]| {
        declare(&scratch, source);
        write_rows(&scratch, &Vec::from_iter(times.iter().map(|&time| json!(time))));
        scratch.run(&["produce", "in", "in.jsonl"]).ok();
        scratch.run(&[&["run", "--until-end"], flags].concat())
    };
    run("max-future = '100y'", &[FUTURE], &[]).ok();
    run("", &[MINUTE], &[]).says(1, &["its watermark", "2100-01-01", "--watermark"]);
    run("", &[MINUTE], &["--watermark=2023-11-14"]).says(0, &["read 2, written 2, late 0"]);
    run("", &[MINUTE], &[]).says(0, &["read 1, written 1, late 0"]);
    assert_eq!(scratch.run(&["consume", "out"]).records()[3]["value"]["n"], 3);
}

#[test]
fn a_number_in_another_unit_is_refused_until_the_unit_is_given() {
    for (unit, time) in [("s", MINUTE / 1000), ("us", MINUTE * 1000), ("ns", MINUTE * 1_000_000)] {
        let (times, cure) = ([json!(time)], format!("time-unit = \"{unit}\""));
        on_files("", &times).says(1, &[&cure]);
        in_sql("", "", &times).says(1, &[&format!("TIME_UNIT='{unit}'")]);
        assert_eq!(timestamps(on_files(&cure, &times)), [MINUTE]);
        assert_eq!(timestamps(in_sql("", &format!(", TIME_UNIT='{unit}'"), &times)), [MINUTE]);
    }
    let pattern = "time-format = \"dd/MM/yy 'at' HH:mm\"";
    assert_eq!(timestamps(on_files(pattern, &[json!("14/11/23 at 22:14")])), [MINUTE]);
    on_files(&format!("{pattern}\ntime-unit = 's'"), &[]).says(2, &["remove one"]);
}

#[test]
fn sql_has_a_watermark_delay_and_can_stamp_a_query() {
    let times = [MINUTE + 60_000, MINUTE].map(Value::from);
    in_sql("", "", &times).says(0, &["late 1"]);
    in_sql("", ", WATERMARK_DELAY='1m', IDLE='1h', ADVANCE_WHEN_IDLE=FALSE", &times)
        .says(0, &["late 0"]);

    let scratch = Scratch::new();
    let stamped =
        "CREATE STREAM s (k VARCHAR, t BIGINT) WITH (KAFKA_TOPIC='in', VALUE_FORMAT='JSON');
        CREATE STREAM o WITH (TIMESTAMP='ms') AS SELECT k, t / 1000 AS ms FROM s;";
    scratch.write("app.sql", stamped);
    write_rows(&scratch, &[json!(MINUTE * 1000)]);
    assert_eq!(timestamps(scratch.run(&["run", "--input", "in=in.jsonl"])), [MINUTE]);
    scratch.write("app.sql", format!("{stamped} CREATE STREAM p AS SELECT k FROM o;"));
    scratch.run(&["check"]).says(2, &["TIME_UNIT"]);
}

#[test]
fn late_records_are_kept_with_their_own_time_and_place() {
    let scratch = Scratch::new();
    declare(&scratch, "");
    write_rows(&scratch, &[MINUTE + 10 * 60_000, MINUTE + 5].map(Value::from));
    scratch.run(&["produce", "in", "in.jsonl"]).ok();
    scratch.run(&["late", "app"]).says(1, &["keeps no late records"]);
    scratch
        .run(&["run", "--until-end"])
        .says(0, &["1 late record", "a `grace` of 10m", "weir late"]);
    let [late] = &scratch.run(&["late", "app"]).ok().records()[..] else {
        panic!("there is not just one")
    };
    assert_eq!(
        (&late["value"], &late["timestamp"]),
        (&json!({"k": "a", "t": MINUTE + 5}), &json!(MINUTE + 5))
    );
    let headers = late["headers"].to_string();
    assert!(
        ["weir-step", "counts", "weir-offset"].iter().all(|it| headers.contains(it)),
        "{headers}"
    );
}

#[test]
fn the_grace_that_is_advised_takes_in_nearly_all_late_taxi_trips() {
    let Some(trips) = sample_data("green_tripdata_2020-10_first40k.csv") else { return };
    let scratch = Scratch::new();
    let run = |grace: &str| {
        let manifest = format!(
            "name = 'app'
            source.in = {{ topic = 'in', key = 'PULocationID', time = 'lpep_pickup_datetime' }}
            step.hourly = {{ from = 'in', window = {{ tumbling = '1h', grace = '{grace}' }}, aggregate = {{ n = 'count(*)' }} }}"
        );
        scratch.write("app.toml", manifest);
        let log = scratch.run(&["run", "--input", &format!("in={trips}")]).ok().stderr;
        let after = |phrase| {
            log.rsplit_once(phrase)
                .and_then(|(_, rest)| rest.split([' ', ',']).next())
                .map(String::from)
        };
        (after(", late ").unwrap().parse::<u32>().unwrap(), after("a `grace` of "))
    };
    let (late, advice) = run("0s");
    let (still_late, _) = run(&advice.unwrap());
    assert!(late > 20_000 && still_late <= late / 100, "{late}, then {still_late}");
}

#[test]
fn a_records_own_timestamp_in_epoch_seconds_is_refused_on_the_embedded_log() {
    let folder = Folder::probe(
        "source.in.topic = 'in'
         step.a = { from = 'in', window.tumbling = '10s', aggregate.n = 'count(*)' }
         sink.out = { from = 'a', topic = 'out' }",
    );
    folder.produce("in", &[record("k", 1_700_000_000, json!({}))]);
    folder.weir("run . --until-end").says(1, &["1700000000", "looks like epoch seconds"]);
}
