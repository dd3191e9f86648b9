//! Properties that hold for any SQL text.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};

use weir_model::types::samples::damage;

use super::{INPUTS, compile_sql};

/// Valid statements, with a space between every two tokens.
const STATEMENTS: [&str; 7] = [
    "CREATE STREAM r AS SELECT k , a * 2 + b AS x , CASE WHEN t LIKE 'a%' THEN d ELSE 0 END y FROM s WHERE a BETWEEN 1 AND 9 PARTITION BY t EMIT CHANGES",
    "CREATE TABLE r WITH ( KAFKA_TOPIC = 'r' , FORMAT = 'AVRO' , PARTITIONS = 2 ) AS SELECT t , COUNT ( * ) n , TOPK ( a , 3 ) FROM s \
     WINDOW HOPPING ( SIZE 2 HOURS , ADVANCE BY 1 HOUR , GRACE PERIOD 1 MINUTE ) GROUP BY t HAVING SUM ( d ) > 1.5 EMIT FINAL",
    "CREATE STREAM r AS SELECT * FROM s x LEFT OUTER JOIN s y WITHIN ( 1 SECOND , 2 SECONDS ) ON x . a = y . b JOIN u ON u . k = y . t",
    "CREATE STREAM r AS SELECT EXPLODE ( l ) e , STRUCT ( p := l [ 1 ] ) -> p , CAST ( l AS ARRAY < DOUBLE > ) FROM s ; INSERT INTO r SELECT k , a , a + 1 , ARRAY [ 1e0 ] FROM s",
    "CREATE OR REPLACE TABLE r ( id BIGINT PRIMARY KEY , timestamp TIMESTAMP , m MAP < VARCHAR , STRUCT < z DECIMAL ( 4 , 1 ) > > ) \
     WITH ( KAFKA_TOPIC = 'r' , KEY_FORMAT = 'KAFKA' , TIMESTAMP = 'timestamp' )",
    "CREATE TABLE r AS SELECT x . k , y . city FROM u x JOIN u y ON x . city = y . k WHERE x . a IS NOT NULL",
    "SET 'on-error' = 'skip' ; CREATE FUNCTION f ( INT ) RETURNS VARCHAR AS 'f.wasm' ; CREATE STREAM r AS SELECT f ( a ) FROM s",
];

fn manifest(statement: &str) -> Result<String, String> {
    compile_sql(&format!("{INPUTS}{statement}")).map(|(manifest, _)| manifest.toml)
}

#[test]
fn case_space_and_comments_change_nothing() {
    let mut random = StdRng::seed_from_u64(1);
    let gaps = [" ", "\n", "\r\n", "\t ", " -- ; é '\n", " /* SELECT ; */ "];
    for statement in STATEMENTS {
        let expected = manifest(statement).unwrap_or_else(|error| panic!("{error}"));
        for _ in 0..20 {
            let tokens = statement.split(' ').map(|token| {
                let is_lowercase = !token.starts_with('\'') && random.random();
                let token = if is_lowercase { token.to_lowercase() } else { token.to_owned() };
                token + gaps.choose(&mut random).unwrap()
            });
            let text = String::from_iter(tokens);
            assert_eq!(manifest(&text), Ok(expected.clone()), "{text}");
        }
    }
}

#[test]
fn damaged_statements_compile_or_are_refused_at_a_place() {
    let (mut random, mut accepted) = (StdRng::seed_from_u64(2), 0);
    let odd_tokens = [
        "'",
        "\"",
        "`é\"`",
        "''",
        "\0",
        "é",
        "/*",
        "--",
        "NULL",
        "ROWTIME",
        "99999999999999999999",
        "0",
        "-",
        "=>",
        "\u{feff}",
    ];
    let spare_tokens = Vec::from_iter(
        STATEMENTS.iter().flat_map(|statement| statement.split(' ')).chain(odd_tokens.repeat(4)),
    );
    for statement in STATEMENTS.iter().cycle().take(6000) {
        let text =
            damage(&mut random, &Vec::from_iter(statement.split(' ')), &spare_tokens).join(" ");
        match manifest(&text) {
            Ok(_) => accepted += 1,
            Err(refusal) => assert!(
                refusal.contains("--> test.sql:") && !refusal.contains("parser failed"),
                "{text}\n{refusal}"
            ),
        }
    }
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn any_name_and_any_text_stay_what_they_are() {
    let mut random = StdRng::seed_from_u64(3);
    let pieces = [
        "a", "Z", " ", "'", "\"", "`", "\\", "é", "[", "]", ".", "=", "#", "--", "${", "rowtime",
        "null",
    ];
    for _ in 0..300 {
        let [name, text] = [(); 2]
            .map(|()| String::from_iter((0..3).map(|_| *pieces.choose(&mut random).unwrap())));
        let (quoted, literal) =
            (format!("`{}`", name.replace('`', "``")), format!("'{}'", text.replace('\'', "''")));
        let statement = format!(
            "CREATE STREAM r AS SELECT {literal} AS {quoted} FROM s; CREATE STREAM q AS SELECT {quoted} FROM r"
        );
        let manifest: toml::Table =
            manifest(&statement).unwrap_or_else(|error| panic!("{error}")).parse().unwrap();
        assert_eq!(manifest["step"]["R"]["select"][&name].as_str(), Some(&*literal));
        assert!(manifest["sink"]["Q"]["columns"].get(&name).is_some(), "{name}");
    }
}
