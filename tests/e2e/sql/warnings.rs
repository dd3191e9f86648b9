//! SQL warns of records that had no effect, as a manifest does.

use serde_json::{Value, json};

use crate::local::folder::{Folder, column};
use crate::support::Finished;

/// Runs a query of the stream `s`, which has these columns and values.
fn run(columns: &str, query: &str, values: &[Value]) -> Finished {
    let folder = Folder::new();
    let declaration = format!("CREATE STREAM s ({columns}) WITH (KAFKA_TOPIC = 's');");
    folder.write("app.sql", format!("SET 'name' = 'app'; {declaration} {query};"));
    folder.write_records("s", values);
    folder.weir("run . --input s=s.jsonl --partitions 2").ok()
}

const COPY: &str = "CREATE STREAM o AS SELECT * FROM s";

#[test]
fn a_column_that_is_never_found_is_named_with_the_fields_that_are_there() {
    let wrapped = json!({"schema": {}, "payload": {"id": 1}});
    run("id INT, name VARCHAR", COPY, &[wrapped])
        .says(0, &["never found the field `ID`", "field `NAME`", "`schema`, `payload`"]);
    run("card STRUCT<brand VARCHAR>", COPY, &[json!({"card": {"brands": "visa"}})])
        .says(0, &["never found the field `CARD.BRAND`", "did you mean `brands`?"]);
}

#[test]
fn a_column_that_is_only_sometimes_there_draws_no_warning() {
    let values = [json!({"Id": 1}), json!({"id": 2, "tip": null}), json!({"card": null})];
    let said = run("id INT, tip INT, card STRUCT<brand VARCHAR>", COPY, &values).stderr;
    assert!(!said.contains("WARN"), "{said}");
}

#[test]
fn a_row_with_a_null_among_its_groups_is_dropped_with_a_warning() {
    let values = [json!({"a": "x", "b": null}), json!({"a": "x", "b": "null"}), json!({"b": "y"})];
    let query = |filter| {
        let query =
            format!("CREATE TABLE o AS SELECT a, b, COUNT(*) n FROM s {filter} GROUP BY a, b");
        run("a VARCHAR, b VARCHAR", &query, &values)
    };
    let all = query("").says(0, &["found no key in 2 record(s)"]);
    assert_eq!(column(&all.records(), "/value/N"), json!([1]));
    let said = query("WHERE a IS NOT NULL AND b IS NOT NULL").stderr;
    assert!(!said.contains("WARN"), "{said}");
}
