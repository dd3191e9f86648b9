//! What Weir costs with no broker: a query on a CSV file beside DuckDB, and what the embedded log writes.
//! docs/performance.md describes the method.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;
mod usage;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use support::Scratch;

const RECORDS: u64 = 2_000_000;
const RUNS: usize = 5;

const STREAM: &str = "CREATE STREAM purchases (id BIGINT, customer VARCHAR, item VARCHAR, country VARCHAR, \
                      quantity INT, price DOUBLE, reference VARCHAR) WITH (KAFKA_TOPIC = 'purchases');";

fn main() {
    let scratch = Scratch::new();
    write_purchases(&scratch);
    compare_with_duckdb(&scratch);
    count_written_bytes(&scratch);
}

fn write_purchases(scratch: &Scratch) {
    let mut random = StdRng::seed_from_u64(1);
    let mut file = BufWriter::new(File::create(scratch.path("purchases.csv")).unwrap());
    writeln!(file, "id,customer,item,country,quantity,price,reference").unwrap();
    for id in 0..RECORDS {
        let (customer, item) = (random.random_range(0..1_000_000), random.random_range(0..5000));
        let country = ["DE", "FR", "JP", "US"][random.random_range(0..4)];
        let (quantity, price) =
            (random.random_range(0..10), f64::from(random.random_range(0..100_000)) / 100.0);
        let reference: u64 = random.random();
        writeln!(
            file,
            "{id},customer-{customer},item-{item},{country},{quantity},{price},r{reference:x}"
        )
        .unwrap();
    }
}

fn compare_with_duckdb(scratch: &Scratch) {
    let query = |from: &str| {
        format!(
            "SELECT item, COUNT(*) AS ORDERS, SUM(quantity) AS UNITS, MAX(price) AS HIGHEST \
             FROM {from} WHERE quantity > 4 GROUP BY item"
        )
    };
    let script = format!("{STREAM} CREATE TABLE items AS {};", query("purchases"));
    scratch.write("every-update.sql", &script);
    scratch.write("cached.sql", format!("SET 'cache.max.bytes.buffering' = '10000000'; {script}"));
    let mut duckdb = Command::new(std::env::var("DUCKDB").expect("DUCKDB names DuckDB's command"));
    duckdb.args(["-json", "-c", &query("'purchases.csv'")]).current_dir(scratch.path(""));
    let figures = |row: &Value| {
        // DuckDB prints a sum of integers as a string.
        let figure = |name: &str| row[name].to_string().replace('"', "").parse::<f64>().unwrap();
        ["ORDERS", "UNITS", "HIGHEST"].map(figure)
    };

    let scripts = ["every-update.sql", "cached.sql"];
    let (mut weir_seconds, mut duckdb_seconds) = (scripts.map(|_| Vec::new()), Vec::new());
    for _ in 0..RUNS {
        let (output, used) = usage::measure(|| duckdb.output().unwrap());
        duckdb_seconds.push(used.cpu_seconds);
        let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        let expected =
            BTreeMap::from_iter(rows.iter().map(|row| (row["item"].to_string(), figures(row))));
        for (script, seconds) in scripts.into_iter().zip(&mut weir_seconds) {
            let run = ["run", script, "--input", "purchases=purchases.csv"];
            let (finished, used) = usage::measure(|| scratch.run(&run).ok());
            seconds.push(used.cpu_seconds);
            // Of a key's updates, the last one stays in the map.
            let found = BTreeMap::from_iter(
                finished.records().iter().map(|it| (it["key"].to_string(), figures(&it["value"]))),
            );
            assert!(!found.is_empty() && found == expected, "Weir's results are not DuckDB's");
        }
    }
    let (duckdb, duckdb_text) = usage::summarize(duckdb_seconds);
    println!("CPU seconds for {RECORDS} rows of CSV: the median of {RUNS} runs, and their range");
    println!("DuckDB {duckdb_text}");
    for (script, (weir, text)) in scripts.into_iter().zip(weir_seconds.map(usage::summarize)) {
        println!("Weir, {script} {text}, ratio {:.1}", weir / duckdb);
    }
}

fn count_written_bytes(scratch: &Scratch) {
    scratch.write(
        "customers.sql",
        format!(
            "{STREAM} CREATE TABLE customers AS
             SELECT customer, COUNT(*) AS orders, SUM(price) AS spent FROM purchases GROUP BY customer;"
        ),
    );
    let (_, produce) =
        usage::measure(|| scratch.run(&["produce", "purchases", "purchases.csv"]).ok());
    let (finished, run) =
        usage::measure(|| scratch.run(&["run", "customers.sql", "--until-end", "--json"]).ok());
    assert_eq!(finished.records()[0]["read"], RECORDS);
    assert!(run.written_bytes > 0, "the temporary folder must be on a disk");
    let file_bytes = fs::metadata(scratch.path("purchases.csv")).unwrap().len();
    println!("The embedded log, for a file of {} MiB", file_bytes >> 20);
    for (command, used) in [("produce", produce), ("run", run)] {
        let ratio = used.written_bytes as f64 / file_bytes as f64;
        println!(
            "{command}: {:.2} CPU seconds, {ratio:.1} bytes written for each byte",
            used.cpu_seconds
        );
    }
}
