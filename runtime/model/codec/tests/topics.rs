//! Keys, and the encodings that have no schema.

use serde_json::json;

use super::*;
use crate::record::HeadersBuf;

fn typed(encoding: Encoding, columns: &str) -> Coding {
    let Ok(Type::Struct(columns)) = format!("STRUCT<{columns}>").parse() else { panic!() };
    Coding { columns: Some(columns), ..encoding.into() }
}

fn open(coding: &TopicCoding) -> TopicCodec {
    TopicCodec::open(coding, true, &SchemaRegistry::default().scratch()).unwrap()
}

#[test]
fn any_row_of_cells_comes_back_as_it_was_written() {
    let mut random = StdRng::seed_from_u64(1);
    let serde = ValueSerde::new();
    let value = typed(Encoding::Csv, "A VARCHAR, B DECIMAL(30, 5), C DOUBLE, D BYTES, E VARCHAR");
    let row = Type::Struct(value.columns.clone().unwrap());
    for delimiter in b",;\t|".iter().copied().cycle().take(2000) {
        let coding =
            TopicCoding { value: value.clone(), delimiter, ..TopicCoding::new("t", Encoding::Csv) };
        let row = samples::value(&mut random, &row);
        let read = serde.read(&coding, &serde.write(&coding, &row).unwrap()).unwrap();
        assert_eq!(read, row);
    }
}

#[test]
fn an_unclosed_quote_does_not_reach_the_next_record() {
    let buffers = &mut CodecBuffers::default();
    let mut read = |delimiter, row: &str| {
        let codec = open(&TopicCoding { delimiter, ..TopicCoding::new("t", Encoding::Csv) });
        let record = Record { value: Some(row.as_bytes()), ..Record::default() };
        match codec.decode(record, buffers, &mut |_| unreachable!()) {
            Ok((record, _)) => {
                String::from_utf8_lossy(as_json(record.value.unwrap(), &mut Vec::new()))
                    .into_owned()
            }
            Err(error) => format!("{error:#}"),
        }
    };
    assert_has(read(b',', "a,\"b"), "a quote is not closed");
    assert_eq!(read(b',', "c,d;e"), r#"["c","d;e"]"#);
    assert_eq!(read(b';', "c,d;e"), r#"["c,d","e"]"#);
}

#[test]
fn a_key_is_the_same_text_whatever_format_it_has_been_through() {
    use Encoding::{Avro, Csv, Json, Protobuf, Text};
    let keys = [
        ("ID BIGINT", "-7"),
        ("ID VARCHAR", "007"),
        ("ID VARCHAR", "7"),
        ("A INT, B VARCHAR", r#"[1,"x, y"]"#),
    ];
    for (columns, text) in keys {
        for encoding in [Text, Json, Csv, Avro, Protobuf] {
            let mut key = typed(encoding, columns);
            let made = encoding.schema_kind().map(|kind| {
                SchemaText::from_columns(
                    kind,
                    key.columns.as_ref().unwrap(),
                    None,
                    SchemaUse { is_key: true, writes: true },
                )
            });
            key.schema = made.map(|text| text.unwrap().compile().unwrap());
            let codec = open(&TopicCoding { key, ..TopicCoding::new("t", Json) });
            let [there, back] = &mut <[CodecBuffers; 2]>::default();
            let record = Record { key: Some(text.as_bytes()), ..Record::default() };
            let record =
                codec.encode(record, Format::Json, there, &mut |_| unreachable!()).unwrap();
            let (record, _) = codec.decode(record, back, &mut |_| unreachable!()).unwrap();
            assert_eq!(
                str::from_utf8(record.key.unwrap()).unwrap(),
                text,
                "{columns} in {encoding}"
            );
        }
    }
}

#[test]
fn a_windowed_key_is_split_from_its_window() {
    let window = Window { start: 60_000, end: 120_000 };
    for windows in [KeyWindow::Time(60_000), KeyWindow::Session] {
        let codec =
            open(&TopicCoding { windows: Some(windows), ..TopicCoding::new("t", Encoding::Json) });
        let mut key = b"ada".to_vec();
        let mut headers = HeadersBuf::default();
        let buffers = &mut CodecBuffers::default();
        window.add_to_key(windows == KeyWindow::Session, &mut key);
        window.add_to_headers(&mut headers);
        let record = Record { key: Some(&key), ..Record::default() };
        let (read, _) = codec.decode(record, buffers, &mut |_| unreachable!()).unwrap();
        assert_eq!(
            (read.key, Window::from_headers(read.headers)),
            (Some(&b"ada"[..]), Some(window))
        );
        let plain = Record { key: Some(b"no window in this key"), ..record };
        assert_has(
            codec.decode(plain, buffers, &mut |_| unreachable!()).unwrap_err().to_string(),
            "does not end in a window",
        );
    }
}

#[test]
fn what_is_no_change_event_is_refused() {
    let read = |event: serde_json::Value| {
        let read = ValueSerde::new()
            .read(&TopicCoding::new("t", Encoding::Debezium), event.to_string().as_bytes());
        read.unwrap_or_else(|error| format!("{error:#}"))
    };
    assert_eq!(read(json!({"op": "c", "after": {"id": 1}})), r#"{"id":1}"#);
    assert_eq!(
        read(json!({"schema": null, "payload": {"op": "r", "after": {"id": 1}}})),
        r#"{"id":1}"#
    );
    assert_has(read(json!({"id": 1})), "is not a Debezium change event");
    assert_has(read(json!({"op": "t"})), "truncated");
    assert_has(read(json!({"op": "u", "after": null})), "no `after`");
}
