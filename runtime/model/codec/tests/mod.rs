mod avro;
mod protobuf;
mod registry;
mod topics;

use std::sync::Arc;

use anyhow::Result;
use rand::SeedableRng as _;
use rand::rngs::StdRng;

use super::*;
use crate::record::Record;
use crate::types::{Format, Type, samples};

fn schema(kind: SchemaKind, text: &str) -> Result<Arc<Schema>> {
    SchemaText { kind, text: text.into(), references: Vec::new() }.compile()
}

/// A topic whose values have this schema.
fn coding(schema: &Arc<Schema>) -> TopicCoding {
    let is_avro = schema.source.kind == SchemaKind::Avro;
    let mut coding =
        TopicCoding::new("t", if is_avro { Encoding::Avro } else { Encoding::Protobuf });
    coding.value.schema = Some(schema.clone());
    coding
}

/// Writes and reads values through a registry of its own.
struct Wire(Registry);

impl Wire {
    fn new() -> Self {
        Self(Registry::default().scratch())
    }

    fn write(&self, coding: &TopicCoding, json: &str) -> Result<Vec<u8>> {
        let (codec, buffers) = (TopicCodec::open(coding, true, &self.0)?, &mut Buffers::default());
        let record = Record { value: Some(json.as_bytes()), ..Record::default() };
        Ok(codec
            .write(record, Format::Json, buffers, &mut |_| unreachable!())?
            .value
            .unwrap()
            .into())
    }

    fn read(&self, coding: &TopicCoding, bytes: &[u8]) -> Result<String> {
        let (codec, buffers) = (TopicCodec::open(coding, false, &self.0)?, &mut Buffers::default());
        let record = Record { value: Some(bytes), ..Record::default() };
        let (record, _) = codec.read(record, buffers, &mut |_| unreachable!())?;
        Ok(str::from_utf8(record.value.unwrap_or(b"null"))?.into())
    }
}

/// What a reader with one schema makes of a value that was written with another, or why it cannot.
fn pass(kind: SchemaKind, [writer, reader]: [&str; 2], json: &str) -> String {
    let wire = Wire::new();
    let pass = || {
        let bytes = wire.write(&coding(&schema(kind, writer)?), json)?;
        wire.read(&coding(&schema(kind, reader)?), &bytes)
    };
    pass().unwrap_or_else(|error| format!("{error:#}"))
}

#[track_caller]
fn assert_has(text: impl AsRef<str>, phrase: &str) {
    assert!(text.as_ref().contains(phrase), "no {phrase:?} in {:?}", text.as_ref());
}

/// Random columns, with the schema that is made for them, and some of their rows.
fn tables(seed: u64) -> impl Iterator<Item = (TopicCoding, Vec<String>)> {
    let mut random = StdRng::seed_from_u64(seed);
    [SchemaKind::Avro, SchemaKind::Protobuf].into_iter().cycle().take(200).map(move |kind| {
        let columns = samples::columns(&mut random, 2);
        let mut coding =
            coding(&SchemaText::of(kind, &columns, None, false).unwrap().compile().unwrap());
        let rows =
            (0..10).map(|_| samples::value(&mut random, &Type::Struct(columns.clone()))).collect();
        coding.value.columns = Some(columns);
        (coding, rows)
    })
}

#[test]
fn any_row_comes_back_as_it_was_written() {
    for (coding, rows) in tables(1) {
        for is_framed in [true, false] {
            let (wire, coding) = (Wire::new(), TopicCoding { is_framed, ..coding.clone() });
            for row in &rows {
                let bytes = wire.write(&coding, row).unwrap();
                assert_eq!(wire.read(&coding, &bytes).unwrap(), *row, "{coding:?}");
            }
        }
    }
}

#[test]
fn damaged_bytes_are_refused_or_give_valid_json() {
    let (mut random, mut outcomes) = (StdRng::seed_from_u64(2), [0, 0]);
    for (mut coding, rows) in tables(3) {
        (coding.is_framed, coding.value.columns) = (false, None);
        let wire = Wire::new();
        for bytes in rows.iter().map(|row| wire.write(&coding, row).unwrap()) {
            for _ in 0..10 {
                let bytes =
                    samples::damage(&mut random, &bytes, &[0, 1, 2, 0x7f, 0x80, 0xfe, 0xff]);
                let read = wire.read(&coding, &bytes);
                outcomes[usize::from(read.is_ok())] += 1;
                read.iter().for_each(|json| _ = crate::json::check(json).unwrap());
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 500), "{outcomes:?}");
}

#[test]
fn a_damaged_schema_is_refused_or_can_be_used() {
    let (mut random, mut accepted) = (StdRng::seed_from_u64(4), 0);
    let spares = [
        "null",
        "int",
        "string",
        "fixed",
        "enum",
        "record",
        "0",
        "99999999999",
        "C0",
        "{",
        "}",
        "[",
        "]",
        "-",
        ".",
    ];
    let words = regex::Regex::new(r"\w+|(?s:.)").unwrap();
    for (whole, rows) in tables(5) {
        let source = &whole.value.schema.as_ref().unwrap().source;
        let parts = Vec::from_iter(words.find_iter(&source.text).map(|it| it.as_str()));
        for row in &rows {
            let text = samples::damage(&mut random, &parts, &spares).concat();
            let Ok(schema) = schema(source.kind, &text) else { continue };
            let (wire, damaged) = (Wire::new(), coding(&schema));
            let _ = (schema.sql_type(None), wire.write(&damaged, row));
            let read = wire.read(&damaged, &wire.write(&whole, row).unwrap());
            read.iter().for_each(|json| _ = crate::json::check(json).unwrap());
            accepted += 1;
        }
    }
    assert!(accepted > 20, "{accepted}");
}

#[test]
fn a_schema_has_a_limit_of_size() {
    let long = format!("{{\"type\": \"int\", \"doc\": \"{}\"}}", "a".repeat(1 << 20));
    assert_has(schema(SchemaKind::Avro, &long).unwrap_err().to_string(), "limit of 1 MiB");
}
