//! Whole records as text: one JSON object each, which `write` prints and `read` parses.
//!
//! A key or value that is not UTF-8 goes under `key_base64` or `value_base64`. `headers` is an
//! object, unless a name repeats or is not UTF-8: then it is a list of `[name, value]` pairs, since
//! JSON tools would lose such a name. In both forms, bytes are a string, `null` or `{"base64":…}`.

mod read;
mod write;

pub(super) use read::RecordBuffer;
pub use write::{RecordLocation, as_one_line, write_record};

#[cfg(test)]
mod tests {
    use anyhow::Result;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::diagnostic::assert_refused;
    use crate::record::{HeadersBuf, Record};
    use crate::types::Format;

    fn line(record: Record<'_>, format: Format, offset: Option<i64>) -> String {
        let mut out = Vec::new();
        write_record(
            &mut out,
            RecordLocation { topic: "out", partition: 2, offset },
            record,
            format,
        )
        .unwrap();
        String::from_utf8(out).unwrap()
    }

    fn read(json: &str, format: Format) -> Result<RecordBuffer> {
        let mut buffer = RecordBuffer::default();
        buffer.read_record(json, format)?;
        Ok(buffer)
    }

    #[test]
    fn members_come_in_a_fixed_order() {
        let mut headers = HeadersBuf::default();
        headers.push(b"a", Some(b"0"));
        headers.push(b"b", None);
        headers.push(b"c", Some(b"\xff"));
        let key = Some(&b"7"[..]);
        let value = Some(&br#"{"n": 2.0}"#[..]);
        let record = Record { key, value, headers: headers.headers(), timestamp: 41 };
        let expected = r#"{"topic":"out","partition":2,"offset":9,"key":"7","value":{"n": 2.0},"timestamp":41,"headers":{"a":"0","b":null,"c":{"base64":"/w=="}}}"#;
        assert_eq!(line(record, Format::Json, Some(9)), format!("{expected}\n"));

        let expected =
            r#"{"topic":"out","partition":2,"key":null,"value":null,"timestamp":0,"headers":{}}"#;
        assert_eq!(line(Record::default(), Format::Json, None), format!("{expected}\n"));

        headers.push(b"a", Some(b"1"));
        let record = Record { headers: headers.headers(), ..Record::default() };
        let pairs = r#"[["a","0"],["b",null],["c",{"base64":"/w=="}],["a","1"]]"#;
        assert!(line(record, Format::Json, None).contains(pairs));
    }

    #[test]
    fn a_value_is_json_only_where_it_can_be() {
        let cases: [(&[u8], _, _); 6] = [
            (b"{\n \"a\": \"b c\"\r\n}", Format::Json, r#""value":{"a":"b c"},"#),
            (b"398", Format::Json, r#""value":398,"#),
            (b"398", Format::Text, r#""value":"398","#),
            (b"1 \"2\"\n", Format::Json, r#""value":"1 \"2\"\n","#),
            (b"", Format::Json, r#""value":"","#),
            (b"\"\xff\"", Format::Json, r#""value_base64":"Iv8i","#),
        ];
        for (value, format, expected) in cases {
            let line = line(Record { value: Some(value), ..Record::default() }, format, None);
            assert!(line.contains(expected), "{line}");
        }
    }

    #[test]
    fn records_written_by_hand_may_be_brief() {
        let buffer = read(r#"{"key":7,"value":"a","headers":{"n":1}}"#, Format::Json).unwrap();
        let row = buffer.file_record(1);
        assert_eq!((row.record.key, row.record.value), (Some(&b"7"[..]), Some(&b"\"a\""[..])));
        assert!(row.record.headers.iter().eq([(&b"n"[..], Some(&b"1"[..]))]));
        assert_eq!((row.partition, row.has_timestamp), (None, false));
    }

    #[test]
    fn malformed_records_are_refused() {
        for (json, cause) in [
            (r#"{"value":1,"timestmap":2}"#, "did you mean `timestamp`?"),
            (r#"{"fare":1}"#, "--records"),
            (r#"[1]"#, "--records"),
            (r#"{"key":"a"}"#, "no `value`"),
            (r#"{"value":1,"value_base64":"AA=="}"#, "`value` twice"),
            (r#"{"value_base64":"?"}"#, "base64"),
            (r#"{"value":1,"partition":-1}"#, "`partition`"),
            (r#"{"value":1,"timestamp":-1}"#, "before 1970"),
            (r#"{"value":1,"headers":[[null,"a"]]}"#, "`headers`"),
            (r#"{"value":1,"headers":{"a":[1]}}"#, "`headers`"),
        ] {
            assert_refused(read(json, Format::Json), &[cause]);
        }
    }

    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![vec(any::<u8>(), 0..6), "[ab\"\\\\\né]{0,2}".prop_map(String::into_bytes)]
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn any_record_reads_back_exactly(
            key in prop::option::of(bytes()),
            value in prop::option::of(bytes()),
            pairs in vec((bytes(), prop::option::of(bytes())), 0..4),
            timestamp in 0..4_000_000_000_000_i64,
        ) {
            let mut headers = HeadersBuf::default();
            for (name, value) in &pairs {
                headers.push(name, value.as_deref());
            }
            let (key, value) = (key.as_deref(), value.as_deref());
            let record = Record { key, value, headers: headers.headers(), timestamp };
            let buffer = read(&line(record, Format::Bytes, Some(5)), Format::Bytes).unwrap();
            let row = buffer.file_record(1);
            prop_assert_eq!((row.record, row.partition, row.has_timestamp), (record, Some(2), true));
        }
    }
}
