//! `weir check` refuses a constant argument that would fail every record.

use crate::local::folder::Folder;
use crate::support::Finished;

/// Checks an expression in a manifest, and in SQL. It is on the third line of each.
fn check(expression: &str) -> [Finished; 2] {
    let folder = Folder::new();
    folder.write(
        "app.toml",
        format!(
            "name = 'app'\nsource.in.topic = 'in'
             step.a = {{ from = 'in', select.x = {expression:?} }}
             sink.out = {{ from = 'a', topic = 'out' }}"
        ),
    );
    folder.write(
        "app.sql",
        format!(
            "SET 'name' = 'app';
             CREATE STREAM i (s VARCHAR, n INT, t TIMESTAMP, a ARRAY<INT>) WITH (KAFKA_TOPIC = 'in');
             CREATE STREAM o AS SELECT {expression} AS x FROM i;"
        ),
    );
    ["check app.toml", "check app.sql"].map(|line| folder.weir(line))
}

#[test]
fn a_constant_that_no_record_could_pass_is_refused_at_its_line() {
    for (expression, phrase) in [
        ("geo_distance(n, n, n, n, 'FURLONGS')", "not a unit of `geo_distance`"),
        ("if(n > 0, geo_distance(n, n, n, n, 'YD'), null)", "not a unit of `geo_distance`"),
        ("convert_tz(t, 'UTC', 'Mars/Olympus')", "not a time zone"),
        ("format_timestamp(t, 'yyyy', 'Europe/' || 'Atlantis')", "not a time zone"),
        ("parse_timestamp(s, 'HH:mm')", "no time can be read"),
        ("timestampdiff(DAY, 'soon', t)", "`soon`"),
        ("timestampadd(DAY, 1.5, t)", "a whole number"),
        ("from_unixtime(n) > 'soon'", "`soon`"),
        ("split_part(s, ',', 0)", "no part 0"),
        ("substring(s, 1.5)", "a whole number"),
        ("lpad(s, 999999999)", "over the limit"),
        ("round(n, 99)", "places"),
        ("array_sort(a, 'UP')", "'ASC' or 'DESC'"),
        ("generate_series(1, n, 0)", "step by 0"),
        ("extractjsonfield(s, 'a.b')", "not a path"),
        ("n / 0", "division by zero"),
        ("n % (1 - 1)", "division by zero"),
    ] {
        for run in check(expression) {
            assert!(run.stderr.contains(phrase), "{expression}: {}", run.stderr);
            run.says(2, &[":3:"]);
        }
    }
}

#[test]
fn constants_that_some_record_could_pass_are_taken() {
    for expression in [
        "geo_distance(n, n, n, n, 'mi')",
        "parse_timestamp(s, 'dd/MM/yy h:mm a', 'Europe/Lisbon')",
        "parse_timestamp(s, 'yyyy-MM-dd''T''HH:mm:ss.SSSX')",
        "parse_timestamp(s, '%s')",
        "parse_date(s, 'yyyyMd')",
        "split_part(s, ',', null)",
        "substring(s, 2.0)",
        "CASE WHEN n < 0 THEN n / 0 ELSE n END",
    ] {
        for run in check(expression) {
            assert!(run.status.success(), "{expression}: {}", run.stderr);
        }
    }
}
