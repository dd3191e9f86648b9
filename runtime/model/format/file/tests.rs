//! Files of each kind, read from disk as a user would give them.

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::diagnostic::assert_refused;
use crate::fields::{Extractor, FieldPath};
use crate::record::Record;

/// Each row as `LINE VALUE`.
pub fn read_with(name: &str, bytes: impl AsRef<[u8]>, options: FileOptions) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(name);
    std::fs::write(&path, bytes)?;
    let mut reader = FileReader::open(&path, options)?;
    let mut rows = Vec::new();
    while let Some(FileRecord { record, line, .. }) = reader.next()? {
        let value = record.value.map_or("tombstone".into(), String::from_utf8_lossy);
        rows.push(format!("{line} {value}"));
    }
    Ok(rows)
}

pub fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<String>> {
    read_with(name, bytes, FileOptions::default())
}

fn in_format(format: Format) -> FileOptions {
    FileOptions { format: Some(format), ..FileOptions::default() }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn lines_of_text_keep_their_spaces_whatever_ends_them() {
    let text = "\u{feff} é \r\n\r\n \t\nb\rc";
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        assert_eq!(read("a.txt", bytes).unwrap(), ["1  é ", "4 b", "5 c"]);
    }
}

#[test]
fn only_the_bytes_format_takes_other_encodings() {
    let latin1 = b"ok\nZo\xeb\n";
    assert_refused(read("a.txt", latin1), &["a.txt, line 2, column 3", "UTF-8"]);
    assert_refused(read("a.json", b"[{\n\"Zo\xeb\":1}]"), &["line 2, column 4", "UTF-8"]);
    assert_eq!(read_with("a.txt", latin1, in_format(Format::Bytes)).unwrap().len(), 2);
}

#[test]
fn the_kind_comes_from_the_option_the_extension_or_the_format() {
    let csv = FileOptions { kind: Some(FileKind::Csv), ..FileOptions::default() };
    assert_eq!(read_with("a.json", "a\n1", csv).unwrap(), [r#"2 {"a":1}"#]);
    assert_eq!(read("A.CSV.GZ", [gzip("a\n"), gzip("1")].concat()).unwrap(), [r#"2 {"a":1}"#]);
    assert_eq!(read("a.ndjson", "null").unwrap(), ["1 tombstone"]);
    assert_eq!(read("a", "null").unwrap(), ["1 null"]);
    assert_eq!(read_with("a", "null", in_format(Format::Json)).unwrap(), ["1 tombstone"]);
    let words = read_with("a.txt", "1\nhello", in_format(Format::Json));
    assert_refused(words, &["a.txt, line 2", "`hello`", "format = \"text\""]);
}

#[test]
fn a_broken_archive_is_not_taken_for_a_short_file() {
    let zipped = gzip("a\nb\n");
    assert_refused(read("a.gz", &zipped[..zipped.len() - 4]), &["a.gz, line", "unzip"]);
    assert_refused(read("a.gz", "this is plain text"), &["line 1", "drop .gz"]);
}

#[test]
fn json_lines_pass_byte_for_byte() {
    let text = " {\"a\": 1.50} \r\n\n\"x\\ny\"";
    assert_eq!(read("a.jsonl", text).unwrap(), [r#"1 {"a": 1.50}"#, r#"3 "x\ny""#]);
    let as_text = read_with("a.jsonl", text, in_format(Format::Text)).unwrap();
    assert_eq!(as_text, [r#"1 {"a": 1.50}"#, "3 x\ny"]);
    assert_refused(read("a.jsonl", "1\n{\n}"), &["line 2, column 1", ".json if"]);
}

#[test]
fn a_json_file_is_an_array_or_a_run_of_values() {
    let array = "[\r\n {\"a\": [1,\r\n \"]\\\"\"]},\r\n 2,null,\r\n]\r\n";
    assert_eq!(read("a.json", array).unwrap(), [r#"2 {"a":[1,"]\""]}"#, "4 2", "4 tombstone"]);
    assert_eq!(read("a.json", "{\n}{}\n\"a\" 1").unwrap(), ["1 {}", "2 {}", "3 \"a\"", "3 1"]);
    assert!(read("a.json", " [ ] ").unwrap().is_empty());
    for (text, phrases) in [
        ("[1,\n2", ["line 2", "closing `]`"]),
        ("[1\n 2]", ["line 2, column 2", "comma"]),
        ("[1,,2]", ["line 1, column 4", "not JSON"]),
        ("[1]\n[2]", ["line 2", ".jsonl"]),
        ("[1, {\"a\":x}]", ["line 1, column 10", "not JSON"]),
        ("[{\n\"a\":\n  oops}]", ["line 3, column 3", "not JSON"]),
    ] {
        assert_refused(read("a.json", text), &phrases);
    }
}

#[test]
fn each_whole_record_starts_afresh() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let full = r#"{"key":"k","value":1,"timestamp":5,"partition":3,"headers":{"a":"b"}}"#;
    std::fs::write(&file, format!("{full}\n{{\"value\":null}}\n{{}}")).unwrap();
    let options = FileOptions { records: true, ..FileOptions::default() };
    let mut reader = FileReader::open(file.path(), options).unwrap();
    let row = reader.next().unwrap().unwrap();
    assert_eq!((row.record.timestamp, row.partition, row.has_timestamp), (5, Some(3), true));
    let row = reader.next().unwrap().unwrap();
    assert_eq!((row.record, row.partition, row.has_timestamp), (Record::default(), None, false));
    assert_refused(reader.next(), &["line 3", "no `value`"]);
    assert_refused(read_with("a.csv", "a\n1", options), &["--records"]);
}

#[test]
fn endless_input_is_refused_at_the_limit() {
    for kind in FileKind::value_variants() {
        let input: Input = BufReader::new(Box::new(io::repeat(b'7')));
        let mut parser = FileParser::new(input, *kind, FileOptions::default());
        assert_refused(parser.next(), &["line 1", "limit of 4 MiB"]);
    }
    assert_eq!(read("a.txt", "x".repeat(MAX_RECORD_BYTES) + "\r\n").unwrap().len(), 1);
    let deep = "[".repeat(200) + &"]".repeat(200);
    assert_refused(read("a.jsonl", &deep), &["line 1", "limit of 128"]);
    assert_refused(read("a.json", &deep), &["line 1", "limit of 128"]);
}

#[test]
fn the_taxi_trips_match_their_published_figures() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../shared/data/green_tripdata_2020-10_first40k.csv");
    if !path.exists() {
        // Written directly, since the test harness hides what a passing test prints.
        writeln!(io::stderr(), "skipped: {} is absent", path.display()).unwrap();
        return;
    }
    let key = FieldPath::named("PULocationID");
    let time = FieldPath::named("lpep_pickup_datetime");
    let extractor = Extractor::new(Some(key), Some(time));
    let mut reader = FileReader::open(&path, FileOptions::default()).unwrap();
    let mut rows = 0;
    let mut in_zone_74 = 0;
    let mut out_of_order = 0;
    let mut latest = 0;
    let mut key_buffer = Vec::new();
    while let Some(row) = reader.next().unwrap() {
        let record = extractor.apply(row.record, &mut key_buffer).unwrap();
        rows += 1;
        if record.key == Some(b"74") {
            in_zone_74 += 1;
        }
        if record.timestamp < latest {
            out_of_order += 1;
        }
        latest = latest.max(record.timestamp);
    }
    assert_eq!((rows, in_zone_74, out_of_order), (40_000, 6_002, 37_823));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::with_cases(1000) })]

    #[test]
    fn any_input_gives_valid_json_or_names_its_line(
        text in "(sep=|null|[\\[\\]{}\",;:\\\\ \t\r\n\n01a.é−-]){0,24}",
    ) {
        for kind in [FileKind::Csv, FileKind::Tsv, FileKind::Jsonl, FileKind::Json] {
            let input: Input = BufReader::with_capacity(3, Box::new(io::Cursor::new(text.clone())));
            let mut parser = FileParser::new(input, kind, FileOptions::default());
            let refusal = loop {
                match parser.next() {
                    Ok(Some(row)) => {
                        let value = row.record.value.unwrap_or(b"null");
                        prop_assert!(json::check_syntax(str::from_utf8(value)?).is_ok());
                    }
                    end => break end.err(),
                }
            };
            prop_assert!(refusal.is_none_or(|error| error.to_string().starts_with("line ")));
        }
    }
}
