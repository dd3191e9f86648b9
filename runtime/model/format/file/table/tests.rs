//! Tables as spreadsheets and people save them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::diagnostic::assert_refused;
use crate::format::file::tests::read;

/// The values of a CSV file, without their lines.
fn values(text: &str) -> Vec<String> {
    let rows = read("a.csv", text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    rows.iter().map(|row| row.split_once(' ').unwrap().1.into()).collect()
}

#[test]
fn untidy_files_read_like_clean_ones() {
    let clean = [r#"{"id":"007","name":"a, b","fare":0.79}"#, r#"{"id":2,"name":null,"fare":-3}"#];
    for text in [
        "id,name,fare\n007,\"a, b\",.79\n2,,-3\n",
        "\u{feff}id,name,fare\r\n007,\"a, b\",.79\r2,,-3",
        "\n\nid,name,fare\n\n007,\"a, b\",.79\n  \n,,\n2,,-3\n,,\n\n",
        "\"id\",\"name \",\"fare\"\n\"007\",\"a, b\",\".79\"\n\"2\",\"\",\"-3\"\n",
        " id , name , fare \n007 , \"a, b\" , .79\n2, , -3\n",
        "id;name;fare\n007;a, b;.79\n2;;-3\n",
        "id\tname\tfare\n007\t\"a, b\"\t.79\n2\t\t-3\n",
        "sep=:\nid:name:fare\n007:a, b:.79\n2::-3\n",
        "id,name,fare,\n007,\"a, b\",.79,\n2,,-3\n",
        "id,name,fare\n007,\"a, b\",.79,\n2,,-3,\n",
        "id,,name,fare\n007,,\"a, b\",.79\n2,,,-3\n",
        "# Fares\n# July, 2020\nid,name,fare\n007,\"a, b\",.79\n2,,-3\n",
        "Fares,,\n,,\nid,name,fare\n007,\"a, b\",.79\n2,,-3\n",
        "Fares, July\nExported;2020-08-01\n\nid;name;fare\n007;a, b;.79\n2;;-3\n",
        "id,name,fare\n007,\"a, b\",.79\nid,name,fare\n2,,-3\n",
    ] {
        assert_eq!(values(text), clean, "{text:?}");
    }
}

#[test]
fn unusual_tables_are_still_tables() {
    assert!(values("").is_empty() && values("a,b\n").is_empty());
    assert_eq!(values("a\nx;y\nz\n"), [r#"{"a":"x;y"}"#, r#"{"a":"z"}"#]);
    assert_eq!(values("a,b\n5\" pipe,x;y;z\n"), [r#"{"a":"5\" pipe","b":"x;y;z"}"#]);
    assert_eq!(values(",a,2020\n0,x,1\n"), [r#"{"":0,"a":"x","2020":1}"#]);
    assert_eq!(values("a;b\nx;1\n1,2;2\n")[1], r#"{"a":"1,2","b":2}"#);
    assert_eq!(values("a,b\ntotal,1\nx,2\n"), [r#"{"a":"total","b":1}"#, r#"{"a":"x","b":2}"#]);
}

#[test]
fn a_row_knows_the_line_on_which_it_begins() {
    let rows = read("a.tsv", "a\tb\r\n\"x\r\n\r\ny\"\t1\r\n\r\nz\t2").unwrap();
    assert_eq!(rows, [r#"2 {"a":"x\n\ny","b":1}"#, r#"6 {"a":"z","b":2}"#]);
}

#[test]
fn doubtful_files_are_refused_with_place_and_cause() {
    for (text, place, cause) in [
        ("a,b,c\n1,2\n", "line 2", "2 cells, but the header on line 1 has 3"),
        ("a,b,c\n1,2,3,4\n", "line 2", "double quotes"),
        ("a,b,c\n1,x,\n2,Smith, J,\n", "line 3", "4 cells"),
        ("a,b,a\n", "line 1", "columns 1 and 3 are both named `a`"),
        ("a,b\n1,\"x\n2,y\n", "line 2, column 2", "never closed"),
        ("a,b\n1,\"x\n2,\"y\"\n", "line 2, column 2", "closing quote, on line 3"),
        ("a;b\n1;12,5\n", "line 2, column 2 (`b`)", "decimal comma"),
        ("a;b\n1;n/a\n2;12,5\n", "line 3, column 2 (`b`)", "decimal comma"),
        ("a,b\n,kg\nx,1\ny,2\n", "line 2", "units"),
        ("Fares\na;b\n1;2\n", "line 2", "title"),
        ("Trip,,Money\nid,zone,fare\n", "line 2, column 2", "group names"),
        ("1,x,2.5\n2,y,3\n", "line 1", "column names"),
        ("a,b\nx,1\nTotal,1\n\n", "line 3", "totals row"),
        ("a;b|c\nx;y|z\n", "line 1", "sep="),
        ("a\0,\0b\0\n\0", "line 1, column 1", "UTF-8"),
    ] {
        assert_refused(read("a.csv", text), &[&format!("a.csv, {place}:"), cause]);
    }
    let endless = format!("a,b\n1,\"{}", ("x".repeat(1 << 16) + "\n").repeat(70));
    assert_refused(read("a.csv", endless), &["line 2, column 2", "limit of 4 MiB"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn text_that_a_csv_writer_wrote_reads_back(
        rows in vec(["x[,;|\t\"\n é]{0,5}x", "x[,;|\t\"\n é]{0,5}x"], 0..40),
        separator in prop::sample::select(&b",;\t"[..]),
    ) {
        let separator = char::from(separator);
        let cell = |text: &String| {
            let needs_quotes = text.contains([separator, '"', '\n']);
            if needs_quotes { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.clone() }
        };
        let lines = rows.iter().map(|[a, b]| format!("{}{separator}{}\n", cell(a), cell(b)));
        let file = format!("a{separator}b\n{}", String::from_iter(lines));
        let expected: Vec<_> =
            rows.iter().map(|[a, b]| serde_json::json!({"a": a, "b": b}).to_string()).collect();
        prop_assert_eq!(values(&file), expected);
    }
}
