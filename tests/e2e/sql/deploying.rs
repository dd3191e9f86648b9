//! SQL on a server.

use rustix::process::Signal;
use serde_json::json;

use super::{SALES, deploy, rows, sale, with_sales};
use crate::support::repo;

#[test]
fn a_changed_query_keeps_its_state_through_a_reload_and_a_restart() {
    let (server, user) = with_sales();
    let changed = SALES
        .replace("AS total", "AS total, COUNT(*) AS since")
        .replace("GROUP", "WHERE cents > 0 GROUP");
    deploy(&user, &changed).ok();
    let server = server.restart(Signal::KILL);
    let user = user.at(&server);
    user.produce("red-sales", &[sale("north", -9, 62_000), sale("north", 10, 63_000)]);
    user.settle("app");
    let north = rows(&user, "SELECT * FROM totals WHERE shop = 'north'");
    assert_eq!(north, json!([{"SHOP": "north", "TOTAL": 16, "SINCE": 1}]));

    let windowed = SALES.replace("GROUP", "WINDOW TUMBLING (SIZE 1 HOUR) GROUP");
    assert!(deploy(&user, &windowed).stderr.contains("--reset TOTALS"));
}

#[test]
fn a_function_goes_with_the_deploy() {
    let (_server, user) = with_sales();
    let text = format!(
        "{SALES} CREATE FUNCTION shout(VARCHAR) RETURNS VARCHAR AS '{}';
         CREATE STREAM loud WITH (KAFKA_TOPIC = 'red-loud') AS SELECT shop, shout(shop) AS name FROM sales;",
        repo("tests/guests/probe/probe.wasm")
    );
    deploy(&user, &text).ok();
    user.produce("red-sales", &[sale("east", 1, 62_000)]);
    assert_eq!(user.first(1, "red-loud")[0]["value"], json!({"NAME": "EAST"}));
}

#[test]
fn a_deploy_is_refused_at_its_line_or_for_a_topic_that_is_not_the_tenants() {
    let (server, user) = with_sales();
    deploy(&user, &SALES.replace("SUM(cents)", "SUM(cent)"))
        .says(2, &["app.sql:4:22", "did you mean `CENTS`"]);
    deploy(&user, &SALES.replace("red-totals", "blue-totals")).says(1, &["blue-totals"]);
    deploy(&user, &SALES.replace("red-sales", "blue-sales")).says(1, &["blue-sales"]);
    assert!(!server.operator.weir("topic list").ok().stdout.contains("blue"));
}

#[test]
fn a_server_opens_no_file_that_a_deploy_names() {
    let (_server, user) = with_sales();
    user.scratch.write(
        "secret.avsc",
        r#"{"type": "record", "name": "R", "fields": [{"name": "hush", "type": "int"}]}"#,
    );
    let text = format!(
        "CREATE STREAM a WITH (KAFKA_TOPIC = 'red-sales', VALUE_FORMAT = 'AVRO_NOSR', VALUE_SCHEMA_FILE = '{}');
         CREATE STREAM b WITH (KAFKA_TOPIC = 'red-b') AS SELECT * FROM a;",
        user.scratch.path("secret.avsc").display()
    );
    let (status, answer) = user.call(
        "PUT",
        "/v1/apps/other",
        &json!({"manifest": text, "path": "other.sql"}).to_string(),
    );
    assert!(status == 400 && answer.contains("secret.avsc"), "{status} {answer}");
    user.scratch.write("other.sql", text);
    user.weir("deploy other.sql --paused").ok();
    assert_eq!(rows(&user, "DESCRIBE b")[0]["columns"][0]["name"], "HUSH");
}
