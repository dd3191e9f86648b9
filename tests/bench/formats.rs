//! What the same SQL filter costs over JSON, Avro and Protobuf. docs/performance.md describes the method.

#[allow(unused, reason = "the tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;
mod usage;

use std::io::{BufWriter, Write};

use support::Scratch;

const RECORDS: u64 = 1_000_000;
const RUNS: usize = 5;
const FORMATS: [&str; 3] = ["JSON", "AVRO_NOSR", "PROTOBUF_NOSR"];

const COLUMNS: &str = "id BIGINT, customer VARCHAR, item VARCHAR, country VARCHAR, quantity INT, \
                       price DOUBLE, is_gift BOOLEAN, note VARCHAR";

/// Each query keeps half of the records.
const QUERIES: [(&str, &str); 2] = [
    ("all columns", "SELECT * FROM purchases WHERE quantity > 4"),
    ("two columns", "SELECT id, price FROM purchases WHERE quantity > 4"),
];

fn main() {
    let scratch = Scratch::new();
    write_purchases(&scratch);
    scratch.run(&["produce", "raw", "purchases.jsonl"]).ok();
    let run_sql = |name: &str, sql: String| {
        scratch.write("app.sql", sql);
        scratch
            .run(&["run", "app.sql", "--name", name, "--until-end", "--workers=1", "--json"])
            .ok()
    };
    for (number, format) in FORMATS.iter().enumerate() {
        run_sql(
            &format!("convert-{number}"),
            format!(
                "CREATE STREAM raw ({COLUMNS}) WITH (KAFKA_TOPIC = 'raw');
                 CREATE STREAM converted WITH (KAFKA_TOPIC = '{format}', VALUE_FORMAT = '{format}')
                   AS SELECT * FROM raw;"
            ),
        );
    }

    println!("CPU seconds for {RECORDS} records: the median of {RUNS} runs, and their range");
    let mut applications = 0..;
    for (title, query) in QUERIES {
        let mut seconds = FORMATS.map(|_| Vec::new());
        for _ in 0..RUNS {
            for (format, seconds) in FORMATS.iter().zip(&mut seconds) {
                let name = format!("filter-{}", applications.next().unwrap());
                let sql = format!(
                    "CREATE STREAM purchases ({COLUMNS}) WITH (KAFKA_TOPIC = '{format}', VALUE_FORMAT = '{format}');
                     CREATE STREAM kept WITH (KAFKA_TOPIC = '{name}') AS {query};"
                );
                let (finished, used) = usage::measure(|| run_sql(&name, sql));
                seconds.push(used.cpu_seconds);
                assert_eq!(finished.records()[0]["written"], RECORDS / 2);
            }
        }
        for (format, seconds) in FORMATS.into_iter().zip(seconds) {
            println!("{title}, {format}: {}", usage::summarize(seconds).1);
        }
    }
}

fn write_purchases(scratch: &Scratch) {
    let mut file = BufWriter::new(std::fs::File::create(scratch.path("purchases.jsonl")).unwrap());
    for id in 0..RECORDS {
        let purchase = serde_json::json!({
            "id": id,
            "customer": format!("customer-{}", id * 7919 % 100_000),
            "item": format!("item-{}", id * 31 % 5000),
            "country": (["DE", "FR", "JP", "US"][id as usize % 4]),
            "quantity": id % 10,
            "price": (id * 37 % 100_000) as f64 / 100.0,
            "is_gift": id.is_multiple_of(7),
            "note": "leave it with the neighbours",
        });
        writeln!(file, "{purchase}").unwrap();
    }
}
