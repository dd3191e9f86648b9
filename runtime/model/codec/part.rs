//! Turns the bytes of a key or a value into JSON, and back.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use prost_reflect::MessageDescriptor;

use super::coding::{Coding, Encoding, RecordPart, TopicCoding};
use super::delimited::{self, RowDecoder};
use super::protobuf;
use super::registry::{SchemaRegistry, SchemaSelector};
use super::schema::{Compiled, Schema};
use super::schema_text::{SchemaKind, SchemaText};
use crate::diagnostic::excerpt;
use crate::json;
use crate::types::parse_integer;

/// The first byte of Confluent's wire format. The four bytes of the schema's id follow it.
const MAGIC: u8 = 0;

/// The decoder and encoder of a topic's keys, or of its values.
pub struct PartCodec {
    pub coding: Coding,
    /// The coding's own schema, or else the schema that the registry has for the coding.
    schema: Option<Arc<Schema>>,
    /// The chosen message, if the schema is Protobuf.
    message: Option<MessageDescriptor>,
    /// `None` if records do not name their schemas.
    registry: Option<SchemaRegistry>,
    /// What each encoded key or value begins with: the schema's id, and Protobuf's message indexes.
    prefix: Vec<u8>,
    delimiter: u8,
}

/// What decoding keeps from one key, or one value, to the next.
#[derive(Default)]
pub struct DecodeCache {
    /// The id that the last record named, and its schema.
    last_schema: Option<(u32, Arc<Schema>)>,
    rows: RowDecoder,
}

/// Whether the bytes begin as Confluent's wire format does.
pub fn has_schema_id(bytes: &[u8]) -> bool {
    matches!(bytes, [MAGIC, _, _, _, _, ..])
}

impl PartCodec {
    /// A codec that `writes` registers the coding's own schema, or else fetches the schema to write with.
    pub fn open(
        topic: &TopicCoding,
        part: RecordPart,
        writes: bool,
        registry: &SchemaRegistry,
    ) -> Result<Self> {
        let coding = topic.part(part).clone();
        let mut prefix = Vec::new();
        let mut schema = coding.schema.clone();
        if let Some(kind) = coding.encoding.schema_kind()
            && topic.uses_registry
        {
            let backend = registry.backend()?;
            let selector = topic.schema_selector(part);
            let id = match (&schema, &selector) {
                (Some(own), SchemaSelector::Subject { subject, .. }) if writes => Some(
                    backend.register(subject, &own.source).with_context(|| selector.to_string())?,
                ),
                (None, _) if writes || coding.selector.is_some() => {
                    let (id, found) = fetch(registry, &selector, kind)?;
                    schema = Some(found);
                    Some(id)
                }
                _ => None,
            };
            if let Some(id) = id {
                prefix.push(MAGIC);
                prefix.extend_from_slice(&id.to_be_bytes());
            }
        }
        let mut message = None;
        if let Some(Compiled::Protobuf(file)) = schema.as_ref().map(|schema| &schema.compiled) {
            let message = message.insert(protobuf::message(file, coding.message.as_deref())?);
            if topic.uses_registry {
                protobuf::write_message_indexes(message, &mut prefix);
            }
        }
        let registry = topic.uses_registry.then(|| registry.clone());
        Ok(Self { coding, schema, message, registry, prefix, delimiter: topic.delimiter })
    }

    /// The names of the schema's fields, if the schema is of a record or a message.
    pub fn field_names(&self) -> Option<Vec<String>> {
        self.schema.as_ref()?.field_names(self.coding.message.as_deref())
    }

    /// Returns valid JSON with no white space around it, which borrows from `bytes` or from `out`.
    pub fn decode<'a>(
        &self,
        bytes: &'a [u8],
        cache: &mut DecodeCache,
        out: &'a mut Vec<u8>,
    ) -> Result<&'a str> {
        out.clear();
        let text = || str::from_utf8(bytes).context("it is not UTF-8");
        match self.coding.encoding {
            Encoding::Debezium if has_schema_id(bytes) => {
                self.decode_by_schema_id(bytes, cache, out)?
            }
            Encoding::Json | Encoding::Debezium => return json::check(text()?),
            Encoding::Text => json::write(text()?, out),
            Encoding::Bytes => json::write_bytes(bytes, out),
            // The rows of a CSV file can reach a topic as JSON objects.
            Encoding::Csv
                if bytes.starts_with(b"{\"")
                    && let Ok(row) = json::check(text()?) =>
            {
                return Ok(row);
            }
            Encoding::Csv => {
                cache.rows.decode(text()?, self.delimiter, self.coding.columns.as_ref(), out)?
            }
            Encoding::Long => json::write(&i64::from_be_bytes(java_number(bytes, "Long")?), out),
            Encoding::Int => json::write(&i32::from_be_bytes(java_number(bytes, "Integer")?), out),
            Encoding::Double => {
                json::write_float(f64::from_be_bytes(java_number(bytes, "Double")?), out)
            }
            Encoding::Avro | Encoding::Protobuf if self.registry.is_some() => {
                self.decode_by_schema_id(bytes, cache, out)?;
            }
            Encoding::Avro | Encoding::Protobuf => match (&self.message, self.compiled()) {
                (Some(message), _) => protobuf::decode(message, bytes, out)?,
                (_, Some(Compiled::Avro(schema))) => schema.decode(bytes, None, out)?,
                _ => bail!("there is no schema to read it by"),
            },
        }
        Ok(str::from_utf8(out)?)
    }

    fn compiled(&self) -> Option<&Compiled> {
        self.schema.as_ref().map(|schema| &schema.compiled)
    }

    /// Decodes by the writer's schema, whose id the bytes begin with, and appends the JSON. If the codec has a
    /// schema of its own, that is the reader's schema.
    pub fn decode_by_schema_id(
        &self,
        bytes: &[u8],
        cache: &mut DecodeCache,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (Some(registry), &[MAGIC, a, b, c, d, ref rest @ ..]) = (&self.registry, bytes) else {
            bail!(
                "it does not begin with the id of a schema; if the topic uses no registry, set `registry = false`"
            );
        };
        let id = u32::from_be_bytes([a, b, c, d]);
        let mut rest = rest;
        let writer = match &mut cache.last_schema {
            Some((known, writer)) if *known == id => writer,
            last_schema => &mut last_schema.insert((id, registry.schema(id)?)).1,
        };
        let kind = writer.source.kind;
        let expected = self.coding.encoding.schema_kind();
        ensure!(
            expected.is_none_or(|expected| expected == kind)
                || (registry.is_scratch && kind == SchemaKind::Json),
            "its schema, {id}, is {kind} and not {}",
            expected.unwrap_or(kind)
        );
        match (&writer.compiled, self.compiled()) {
            (Compiled::Avro(writer), Some(Compiled::Avro(reader))) => {
                writer.decode(rest, Some(reader), out)
            }
            (Compiled::Avro(writer), _) => writer.decode(rest, None, out),
            (Compiled::Protobuf(file), _) => {
                let written = protobuf::read_message_indexes(file, &mut rest)?;
                // A topic may hold messages of several types. Unless one type was chosen, each is read as the
                // message of the same name in the codec's own schema.
                let own = self.message.as_ref().map(|own| {
                    let namesake = own.parent_pool().get_message_by_name(written.full_name());
                    namesake
                        .filter(|_| self.coding.message.is_none())
                        .unwrap_or_else(|| own.clone())
                });
                protobuf::decode(&own.unwrap_or(written), rest, out)
            }
            (Compiled::Json, _) => {
                json::compact(json::check(str::from_utf8(rest)?)?, out);
                Ok(())
            }
        }
    }

    /// Replaces `out` with the bytes for valid JSON.
    pub fn encode(&self, value: &str, out: &mut Vec<u8>) -> Result<()> {
        self.prefix.clone_into(out);
        let cannot_write =
            || format!("{} cannot be written as {}", excerpt(value), self.coding.encoding);
        match (self.coding.encoding, self.compiled()) {
            _ if let Some(message) = &self.message => protobuf::encode(message, value, out)?,
            (_, Some(Compiled::Avro(schema))) => schema.encode(value, out)?,
            (Encoding::Text, _) => out.extend_from_slice(json::text(value)?.as_bytes()),
            (Encoding::Bytes, _) => out.extend(json::bytes(value)?),
            (Encoding::Csv, _) => delimited::encode(value, self.delimiter, out)?,
            (Encoding::Long, _) => {
                out.extend(parse_integer::<i64>(value).with_context(cannot_write)?.to_be_bytes())
            }
            (Encoding::Int, _) => {
                out.extend(parse_integer::<i32>(value).with_context(cannot_write)?.to_be_bytes())
            }
            (Encoding::Double, _) => {
                out.extend(
                    json::text(value)?
                        .parse::<f64>()
                        .ok()
                        .with_context(cannot_write)?
                        .to_be_bytes(),
                );
            }
            // JSON is written as it is, and so is the value of a throwaway run that has no schema.
            _ => out.extend_from_slice(value.as_bytes()),
        }
        Ok(())
    }
}

/// Fetches and compiles a schema, and returns it with its id. If the registry lacks the schema, a throwaway run
/// takes any JSON.
fn fetch(
    registry: &SchemaRegistry,
    selector: &SchemaSelector,
    kind: SchemaKind,
) -> Result<(u32, Arc<Schema>)> {
    let (id, text) = match registry.fetch(selector)? {
        Some(found) => {
            ensure!(
                found.schema.kind == kind,
                "{selector} is {}, and not {kind}",
                found.schema.kind
            );
            (found.id, found.schema)
        }
        None if registry.is_scratch => {
            let any = SchemaText { kind: SchemaKind::Json, ..SchemaText::default() };
            (registry.backend()?.register("", &any)?, any)
        }
        None => {
            bail!("the schema registry has no {selector}; register it, or name a `schema` file")
        }
    };
    Ok((id, text.compile().with_context(|| selector.to_string())?))
}

/// The bytes of a number from one of Java's serializers. `name` is the name of the number's class.
fn java_number<const N: usize>(bytes: &[u8], name: &str) -> Result<[u8; N]> {
    bytes
        .try_into()
        .with_context(|| format!("it has {} byte(s), but a Java {name} has {N}", bytes.len()))
}
