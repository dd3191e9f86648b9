//! Decimal arithmetic, comparison, rounding and grouping give what Python's `decimal` module does.

use std::process::Command;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use crate::local::folder::Folder;
use crate::support::repo;

const ROWS: usize = 400;

/// The precision and scale of the columns `a` and `b`.
const SIZES: [[(usize, usize); 2]; 5] = [
    [(10, 2), (9, 4)],
    [(38, 18), (38, 18)],
    [(64, 0), (30, 0)],
    [(64, 32), (20, 10)],
    [(64, 60), (39, 1)],
];

/// A number that often has a run of nines, zeros or fives, since carries and halves are the hard cases.
fn number(random: &mut StdRng, (precision, scale): (usize, usize)) -> String {
    let alphabet =
        *[&b"0123456789"[..], b"0123456789", b"9", b"05", b"0000001"].choose(random).unwrap();
    let count = random.random_range(1..=precision);
    let digits =
        String::from_iter((0..count).map(|_| char::from(*alphabet.choose(random).unwrap())));
    let digits = format!("{digits:0>width$}", width = scale + 1);
    let (integer, fraction) = digits.split_at(digits.len() - scale);
    let sign = if random.random() { "-" } else { "" };
    format!("\"{sign}{integer}{}{fraction}\"", if scale == 0 { "" } else { "." })
}

#[test]
fn every_result_is_pythons_or_else_overflows_its_type() {
    for (seed, [a, b]) in (0..).zip(SIZES) {
        let random = &mut StdRng::seed_from_u64(seed);
        let folder = Folder::new();
        let rows = (0..ROWS).map(|index| {
            let (a, b) = (number(random, a), number(random, b));
            format!(
                "{{\"key\":\"{}\",\"value\":{{\"id\":{index},\"a\":{a},\"b\":{b}}}}}\n",
                index % 50
            )
        });
        folder.write("in.jsonl", String::from_iter(rows));
        let results = [
            ("sum", "a + b"),
            ("difference", "a - b"),
            ("product", "a * b"),
            ("remainder", "a % b"),
            ("quotient", "CAST(a AS DECIMAL(64, @)) / b"),
            ("less", "a < b"),
            ("equal", "a = b"),
            ("rounded", "ROUND(a, 1)"),
            ("tens", "ROUND(a, -1)"),
            ("floor", "FLOOR(a)"),
            ("ceil", "CEIL(a)"),
            ("cast", "CAST(a AS DECIMAL(64, 0))"),
        ];
        let queries = results.map(|(name, result)| {
            let result = result.replace('@', &a.1.to_string());
            let sql = format!(
                "SET 'on-error' = 'skip';
                CREATE STREAM s (id INT, a DECIMAL{a:?}, b DECIMAL{b:?}) WITH (KAFKA_TOPIC = 'in');
                CREATE STREAM `{name}` AS SELECT id, {result} AS r FROM s;"
            );
            (name, sql)
        });
        let grouped = format!(
            "CREATE STREAM s (id INT, a DECIMAL{a:?}) WITH (KAFKA_TOPIC = 'in');
            CREATE TABLE `grouped` AS SELECT a, MAX(id) AS id, COUNT(*) AS r FROM s GROUP BY a;"
        );
        let mut output = String::new();
        for (name, sql) in queries.into_iter().chain([("grouped", grouped)]) {
            folder.write("app.sql", sql);
            folder.write(
                &format!("{name}.toml"),
                folder.weir("check app.sql --manifest").ok().stdout,
            );
            output += &folder.weir("run app.sql --records --input in=in.jsonl").ok().stdout;
        }
        folder.write("out.jsonl", output);
        let check = Command::new("python3")
            .arg(repo("tests/e2e/formats/decimals.py"))
            .arg(folder.path(""))
            .output()
            .unwrap();
        assert!(
            check.status.success(),
            "{a:?} and {b:?}: {}",
            String::from_utf8_lossy(&check.stderr)
        );
    }
}
