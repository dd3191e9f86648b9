//! Helpers for the codec's tests, and the properties that Avro and Protobuf share.

mod avro;
mod fuzz;
mod protobuf;
mod registry;
mod schemas;
mod topics;

use std::sync::Arc;

use anyhow::Result;
use rand::SeedableRng as _;
use rand::rngs::StdRng;

use super::*;
use crate::record::Record;
use crate::types::{Format, Type, samples};
use crate::value::as_json;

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
struct ValueSerde(SchemaRegistry);

impl ValueSerde {
    fn new() -> Self {
        Self(SchemaRegistry::default().scratch())
    }

    fn write(&self, coding: &TopicCoding, json: &str) -> Result<Vec<u8>> {
        let codec = TopicCodec::open(coding, true, &self.0)?;
        let buffers = &mut CodecBuffers::default();
        let record = Record { value: Some(json.as_bytes()), ..Record::default() };
        Ok(codec
            .encode(record, Format::Json, buffers, &mut |_| unreachable!())?
            .value
            .unwrap()
            .into())
    }

    fn read(&self, coding: &TopicCoding, bytes: &[u8]) -> Result<String> {
        let codec = TopicCodec::open(coding, false, &self.0)?;
        let buffers = &mut CodecBuffers::default();
        let record = Record { value: Some(bytes), ..Record::default() };
        let (record, _) = codec.decode(record, buffers, &mut |_| unreachable!())?;
        Ok(str::from_utf8(as_json(record.value.unwrap_or(b"null"), &mut Vec::new()))?.into())
    }
}

/// What a reader with one schema makes of a value that was written with another, or why it cannot.
fn write_then_read(kind: SchemaKind, writer: &str, reader: &str, json: &str) -> String {
    let serde = ValueSerde::new();
    let write_then_read = || {
        let bytes = serde.write(&coding(&schema(kind, writer)?), json)?;
        serde.read(&coding(&schema(kind, reader)?), &bytes)
    };
    write_then_read().unwrap_or_else(|error| format!("{error:#}"))
}

#[track_caller]
fn assert_has(text: impl AsRef<str>, phrase: &str) {
    assert!(text.as_ref().contains(phrase), "no {phrase:?} in {:?}", text.as_ref());
}

/// Random columns, with the schema that is made for them, and some of their rows.
fn random_tables(seed: u64) -> impl Iterator<Item = (TopicCoding, Vec<String>)> {
    let mut random = StdRng::seed_from_u64(seed);
    [SchemaKind::Avro, SchemaKind::Protobuf].into_iter().cycle().take(200).map(move |kind| {
        let columns = samples::columns(&mut random, 2);
        let mut coding = coding(
            &SchemaText::from_columns(
                kind,
                &columns,
                None,
                SchemaUse { is_key: false, writes: true },
            )
            .unwrap()
            .compile()
            .unwrap(),
        );
        let rows =
            (0..10).map(|_| samples::value(&mut random, &Type::Struct(columns.clone()))).collect();
        coding.value.columns = Some(columns);
        (coding, rows)
    })
}

#[test]
fn any_row_comes_back_as_it_was_written() {
    for (coding, rows) in random_tables(1) {
        for is_framed in [true, false] {
            let serde = ValueSerde::new();
            let coding = TopicCoding { uses_registry: is_framed, ..coding.clone() };
            for row in &rows {
                let bytes = serde.write(&coding, row).unwrap();
                assert_eq!(serde.read(&coding, &bytes).unwrap(), *row, "{coding:?}");
            }
        }
    }
}

#[test]
fn a_damaged_schema_is_refused_or_can_be_used() {
    let mut random = StdRng::seed_from_u64(4);
    let mut accepted = 0;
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
    for (intact, rows) in random_tables(5) {
        let source = &intact.value.schema.as_ref().unwrap().source;
        let parts = Vec::from_iter(words.find_iter(&source.text).map(|token| token.as_str()));
        for row in &rows {
            let text = samples::damage(&mut random, &parts, &spares).concat();
            let Ok(schema) = schema(source.kind, &text) else { continue };
            let serde = ValueSerde::new();
            let damaged = coding(&schema);
            // These calls may fail, but must not panic.
            let _ = schema.sql_type(None);
            let _ = serde.write(&damaged, row);
            if let Ok(json) = serde.read(&damaged, &serde.write(&intact, row).unwrap()) {
                crate::json::check(&json).unwrap();
            }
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
