//! The manual's SQL runs, on the stream that its own page declares.

use serde_json::json;

use super::{blocks, blocks_of};
use crate::local::folder::{Folder, column};
use crate::support::Server;

/// The first example of the page on SQL, as the application `clicks`.
fn first_example() -> String {
    format!("SET 'name' = 'clicks';\n{}", blocks_of("docs/sql.md", "sql")[0])
}

#[test]
fn every_block_of_sql_gives_results() {
    let example = first_example();
    let declaration = &example[..example.find("CREATE TABLE").unwrap()];
    let blocks = Vec::from_iter(blocks().into_iter().filter(|it| it.tag == "sql"));
    assert!(blocks.len() >= 2);
    for block in blocks {
        let (folder, declares) = (Folder::new(), block.text.contains("KAFKA_TOPIC"));
        folder
            .write("example.sql", [if declares { "" } else { declaration }, &block.text].concat());
        let checked = folder.weir("check example.sql");
        assert!(checked.status.success(), "{}: {}", block.page, checked.stderr);
        if !declares || block.text.contains("KAFKA_TOPIC = 'clicks'") {
            let run =
                folder.weir("run example.sql --input clicks=plugins/clicks/clicks.jsonl").ok();
            assert!(!run.records().is_empty(), "{}: {}", block.page, run.stderr);
        }
    }
}

#[test]
fn the_shells_examples_are_answered() {
    let server = Server::start(&[]);
    let user = &server.operator;
    let click = json!({"key": "u1", "value": {"url": "/", "timestamp": 1_700_000_000_000_i64}});
    user.produce("clicks", &vec![click; 5]);
    user.scratch.write("app.sql", first_example());
    user.weir("deploy").ok();
    user.settle("clicks");

    let commands = blocks_of("docs/sql.md", "sh").concat();
    let statements = commands.lines().filter_map(|line| line.strip_prefix("weir sql -e "));
    let answers = Vec::from_iter(statements.map(|statement| {
        user.start(&["sql", "--json", "-e", statement.trim_matches('"')]).finish().ok().records()
    }));
    assert_eq!(column(&answers[0], "/CLICKS"), json!([5]));
    assert_eq!(column(&answers[1], "/URL"), json!(vec!["/"; 5]));
}
