//! `weir sql`.

use std::io::Write;

use rustix::process::Signal;
use serde_json::json;

use super::{SALES, deploy, rows, sale, sql, with_sales};
use crate::local::folder::column;
use crate::support::wait_for;

#[test]
fn a_pull_query_answers_from_what_is_there() {
    let (_server, user) = with_sales();
    let cases = [
        ("SELECT * FROM totals WHERE shop = 'north'", json!([{"SHOP": "north", "TOTAL": 6}])),
        ("SELECT total * 2 AS twice FROM totals WHERE total > 6", json!([{"TWICE": 14}])),
        ("SELECT shop FROM totals WHERE shop = 'west'", json!([])),
        (
            "SELECT COUNT(*) AS shops, SUM(total) AS total FROM totals",
            json!([{"SHOPS": 2, "TOTAL": 13}]),
        ),
        ("SELECT cents FROM sales WHERE shop = 'north' LIMIT 1", json!([{"CENTS": 5}])),
        (
            "SELECT shop, MAX(cents) most FROM sales GROUP BY shop",
            json!([{"SHOP": "north", "MOST": 5}, {"SHOP": "south", "MOST": 7}]),
        ),
    ];
    for (query, expected) in cases {
        assert_eq!(rows(&user, query), expected, "{query}");
    }
    let table = user.start(&["sql", "-e", "select * from totals;"]).finish().ok();
    assert_eq!(table.stdout, "SHOP   TOTAL\nnorth  6\nsouth  7\n");
}

#[test]
fn a_pull_query_reads_windows() {
    let (_server, user) = with_sales();
    let minutes = "CREATE TABLE minutes WITH (KAFKA_TOPIC = 'red-minutes') AS
                   SELECT shop, COUNT(*) AS n FROM sales WINDOW TUMBLING (SIZE 1 MINUTE) GROUP BY shop;";
    deploy(&user, &format!("{SALES}{minutes}")).ok();
    user.produce(
        "red-sales",
        &[sale("east", 1, 62_000), sale("east", 1, 121_000), sale("east", 1, 122_000)],
    );
    user.settle("app");
    let found = rows(
        &user,
        "SELECT * FROM minutes WHERE shop = 'east' AND WINDOWSTART >= '1970-01-01T00:02:00'",
    );
    assert_eq!(
        found,
        json!([{"SHOP": "east", "N": 2, "WINDOWSTART": 120_000, "WINDOWEND": 180_000}])
    );
}

#[test]
fn a_push_query_goes_on_until_its_limit_or_ctrl_c() {
    let (_server, user) = with_sales();
    let query =
        "SELECT shop, COUNT(*) AS n FROM sales WHERE shop = 'north' GROUP BY shop EMIT CHANGES";
    let [limited, endless] =
        [" LIMIT 3", ""].map(|end| user.start(&["sql", "--json", "-e", &format!("{query}{end}")]));
    wait_for("the rows so far", || (limited.stdout().lines().count() == 2).then_some(()));
    user.produce("red-sales", &[sale("north", 2, 62_000), sale("north", 2, 63_000)]);
    assert_eq!(column(&limited.finish().ok().records(), "/N"), json!([1, 2, 3]));
    wait_for("the new rows", || (endless.stdout().lines().count() == 4).then_some(()));
    endless.signal(Signal::INT);
    endless.finish().ok();
}

#[test]
fn it_shows_describes_and_explains() {
    let (_server, user) = with_sales();
    let names =
        |what: &str| column(rows(&user, &format!("SHOW {what}")).as_array().unwrap(), "/name");
    let shown = ["STREAMS", "TABLES", "QUERIES", "TOPICS"].map(names);
    assert_eq!(
        json!(shown),
        json!([["SALES"], ["TOTALS"], ["TOTALS"], ["red-sales", "red-totals"]])
    );
    assert!(names("FUNCTIONS").as_array().unwrap().contains(&json!("EXTRACTJSONFIELD")));

    let mut shell = user.spawn("sql");
    let text =
        "DESCRIBE totals;\nEXPLAIN totals;\nEXPLAIN SELECT COUNT(*) FROM sales GROUP BY cents;";
    shell.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    let said = shell.finish().ok().stdout;
    for phrase in [
        "SHOP    VARCHAR  primary key",
        "TOTAL   BIGINT",
        "GROUP BY shop;",
        "red-totals",
        "repartition",
    ] {
        assert!(said.contains(phrase), "no {phrase:?} in:\n{said}");
    }
    sql(&user, "SELECT 1,\n nope FROM sales").says(2, &["query:2:2", "no column `NOPE`"]);
    sql(&user, "CREATE STREAM b AS SELECT * FROM sales").says(2, &["weir deploy"]);
}

#[test]
fn it_has_the_callers_rights() {
    let (server, _user) = with_sales();
    let (stranger, reader) = (server.tenant("blue", ""), server.user("red", "read-only"));
    assert_eq!(
        rows(&reader, "SELECT total FROM totals WHERE shop = 'south'"),
        json!([{"TOTAL": 7}])
    );
    assert_eq!(rows(&stranger, "SHOW STREAMS; SHOW TABLES; SHOW TOPICS"), json!([]));
    sql(&stranger, "SELECT * FROM totals").says(2, &["no stream or table `TOTALS`"]);
    let own = "CREATE STREAM mine (cents INT) WITH (KAFKA_TOPIC = 'red-sales'); SELECT * FROM mine LIMIT 1";
    assert_eq!(rows(&reader, own), json!([{"CENTS": 5}]));
    assert_eq!(sql(&stranger, own).says(1, &["red-sales"]).stdout, "");
}

#[test]
fn a_bad_record_is_named_and_text_cannot_drive_the_terminal() {
    let (_server, user) = with_sales();
    user.produce("red-notes", &[json!({"value": {"note": "\u{1b}[2Jhi"}}), json!({"value": [1]})]);
    let query = "CREATE STREAM notes (note VARCHAR, other INT) WITH (KAFKA_TOPIC = 'red-notes'); SELECT note FROM notes";
    sql(&user, query).says(1, &["red-notes", "offset 1"]);
    let skipping =
        user.start(&["sql", "-e", &format!("SET 'on-error' = 'skip'; {query}")]).finish().ok();
    assert_eq!(skipping.stdout, "NOTE\n\\u{1b}[2Jhi\n");
}
