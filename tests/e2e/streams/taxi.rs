//! 40,000 real trips, most of them out of order, against a naive computation.

use std::collections::BTreeMap;
use std::fs::read_to_string;

use jiff::civil::DateTime;
use serde_json::Value;

use super::app;
use crate::support::sample_data;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// Trips and cents, by zone and window start.
type Windows = BTreeMap<(String, i64), (i64, i64)>;

fn trips() -> Option<String> {
    sample_data("green_tripdata_2020-10_first40k.csv")
}

/// Exact, so that a sum with a rounding error does not parse.
fn cents(amount: &str) -> i64 {
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    assert!(fraction.len() <= 2, "{amount} is not whole cents");
    format!("{whole}{fraction:0<2}").parse().unwrap()
}

/// The windows, and how many trips are late. Each partition judges its trips by its own clock.
fn naive(file: &str, grace_ms: i64, partitions: usize) -> (Windows, u64) {
    let (mut windows, mut late, mut clocks) = (Windows::new(), 0, vec![0; partitions]);
    for (index, line) in read_to_string(file).unwrap().lines().skip(1).enumerate() {
        let cells = Vec::from_iter(line.split(','));
        let pickup: DateTime = cells[1].parse().unwrap();
        let time = pickup.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
        let time = time.as_secs() * 1000;
        let (start, clock) = (time - time % HOUR, &mut clocks[index % partitions]);
        *clock = time.max(*clock);
        if start + HOUR + grace_ms <= *clock {
            late += 1;
        } else {
            let window = windows.entry((cells[5].to_owned(), start)).or_default();
            *window = (window.0 + 1, window.1 + cents(cells[16]));
        }
    }
    (windows, late)
}

/// Checks the late count and each window's last result. Returns the late count, and how many more
/// results than windows there are.
#[track_caller]
fn compare(file: &str, grace_ms: i64, emit: &str, partitions: usize) -> (u64, usize) {
    let folder = app(&format!(
        "source.trips = {{ topic = 'trips', time = 'lpep_pickup_datetime' }}
         [step.a]
         from = 'trips'
         group-by = 'PULocationID'
         window = {{ tumbling = '1h', grace = '{grace_ms}ms' }}
         aggregate = {{ trips = 'count(*)', total = 'sum(total_amount)' }}
         emit = '{emit}'"
    ));
    let (input, dealt) = (format!("trips={file}"), partitions.to_string());
    let run = folder.run(&["run", ".", "--input", &input, "--partitions", &dealt]);
    let (expected, late) = naive(file, grace_ms, partitions);
    let records = run.says(0, &["read 40000,", &format!("late {late}, failed 0")]).records();

    let window = |record: &Value| {
        let (zone, row) = (record["key"].as_str().unwrap().to_owned(), &record["value"]);
        let totals = (row["trips"].as_i64().unwrap(), cents(&row["total"].to_string()));
        ((zone, row["window_start"].as_i64().unwrap()), totals)
    };
    let windows = Windows::from_iter(records.iter().map(window));
    assert_eq!(windows.len(), expected.len());
    for (found, expected) in windows.iter().zip(&expected) {
        assert_eq!(found, expected);
    }
    (late, records.len() - windows.len())
}

#[test]
fn ten_minutes_of_grace_drop_9354_trips() {
    let Some(file) = trips() else { return };
    assert_eq!(compare(&file, 10 * MINUTE, "final", 1), (9354, 0));
}

#[test]
fn a_day_of_grace_drops_two_trips() {
    let Some(file) = trips() else { return };
    assert_eq!(compare(&file, 24 * HOUR, "final", 1), (2, 0));
}

#[test]
fn on_four_partitions_no_trip_is_late_by_another_partitions_clock() {
    let Some(file) = trips() else { return };
    assert_eq!(compare(&file, 10 * MINUTE, "final", 4).1, 0);
    assert_eq!(compare(&file, 24 * HOUR, "final", 4), (2, 0));
}

#[test]
fn per_commit_writes_less_than_changes_and_ends_the_same() {
    let Some(file) = trips() else { return };
    let (_, changes) = compare(&file, 24 * HOUR, "changes", 1);
    let (_, per_commit) = compare(&file, 24 * HOUR, "per-commit", 1);
    assert_eq!(changes + naive(&file, 24 * HOUR, 1).0.len(), 39_998);
    assert!(per_commit < changes, "{per_commit} is not under {changes}");
}
