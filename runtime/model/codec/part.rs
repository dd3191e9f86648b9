//! Turns the bytes of a key or a value into JSON, and back.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use prost_reflect::MessageDescriptor;

use super::coding::{Coding, Encoding, Part, TopicCoding};
use super::registry::{Registry, Wanted};
use super::schema::{Compiled, Schema, SchemaKind, SchemaText};
use super::{delimited, protobuf};
use crate::diagnostic::excerpt;
use crate::json;
use crate::types::whole;

/// What begins a record in the registry's framing, before the four bytes of its schema's id.
const MAGIC: u8 = 0;

pub struct Codec {
    pub coding: Coding,
    /// Whatever the coding has, or the registry has for it.
    schema: Option<Arc<Schema>>,
    message: Option<MessageDescriptor>,
    /// None if records do not name their schemas.
    registry: Option<Registry>,
    /// What each record that is written begins with.
    header: Vec<u8>,
    delimiter: u8,
}

/// The schema of the last record, by its id.
pub type Recent = Option<(u32, Arc<Schema>)>;

pub fn is_framed(bytes: &[u8]) -> bool {
    matches!(bytes, [MAGIC, _, _, _, _, ..])
}

impl Codec {
    /// For one that `writes`, the schema is registered.
    pub fn open(
        topic: &TopicCoding,
        part: Part,
        writes: bool,
        registry: &Registry,
    ) -> Result<Self> {
        let (coding, mut header) = (topic.part(part).clone(), Vec::new());
        let mut schema = coding.schema.clone();
        if let Some(kind) = coding.encoding.schema_kind().filter(|_| topic.is_framed) {
            let (backend, wanted) = (registry.backend()?, topic.wanted(part));
            let id = match (&schema, &wanted) {
                (Some(own), Wanted::Subject { subject, .. }) if writes => Some(
                    backend.register(subject, &own.source).with_context(|| wanted.to_string())?,
                ),
                (None, _) if writes || coding.wanted.is_some() => {
                    let (id, found) = fetch(registry, &wanted, kind)?;
                    schema = Some(found);
                    Some(id)
                }
                _ => None,
            };
            header.extend(id.iter().flat_map(|id| [MAGIC].into_iter().chain(id.to_be_bytes())));
        }
        let mut message = None;
        if let Some(Compiled::Protobuf(file)) = schema.as_ref().map(|it| &it.compiled) {
            let message = message.insert(protobuf::message(file, coding.message.as_deref())?);
            if topic.is_framed {
                protobuf::write_place(message, &mut header);
            }
        }
        let registry = topic.is_framed.then(|| registry.clone());
        Ok(Self { coding, schema, message, registry, header, delimiter: topic.delimiter })
    }

    /// The names of its schema's fields, if that is a record or a message.
    pub fn fields(&self) -> Option<Vec<String>> {
        self.schema.as_ref()?.fields(self.coding.message.as_deref())
    }

    /// Replaces `out` with valid JSON that has no space around it.
    pub fn decode<'a>(
        &self,
        bytes: &'a [u8],
        recent: &mut Recent,
        out: &'a mut Vec<u8>,
    ) -> Result<&'a str> {
        out.clear();
        let text = || str::from_utf8(bytes).context("it is not UTF-8");
        match self.coding.encoding {
            Encoding::Debezium if is_framed(bytes) => self.decode_framed(bytes, recent, out)?,
            Encoding::Json | Encoding::Debezium => return json::check(text()?),
            Encoding::Text => json::write(text()?, out),
            Encoding::Bytes => json::write_bytes(bytes, out),
            // As a file's rows are, by the time they reach a topic.
            Encoding::Csv
                if bytes.starts_with(b"{\"")
                    && let Ok(row) = json::check(text()?) =>
            {
                return Ok(row);
            }
            Encoding::Csv => {
                delimited::decode(text()?, self.delimiter, self.coding.columns.as_ref(), out)?
            }
            Encoding::Long => json::write(&i64::from_be_bytes(exactly(bytes, "Long")?), out),
            Encoding::Int => json::write(&i32::from_be_bytes(exactly(bytes, "Integer")?), out),
            Encoding::Double => {
                json::write_float(f64::from_be_bytes(exactly(bytes, "Double")?), out)
            }
            Encoding::Avro | Encoding::Protobuf if self.registry.is_some() => {
                self.decode_framed(bytes, recent, out)?;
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

    /// Appends a record of whatever schema it names, resolved to the codec's own if it has one.
    pub fn decode_framed(
        &self,
        bytes: &[u8],
        recent: &mut Recent,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (Some(registry), &[MAGIC, a, b, c, d, ref rest @ ..]) = (&self.registry, bytes) else {
            bail!(
                "it does not begin with the id of a schema; if the topic uses no registry, set `registry = false`"
            );
        };
        let (id, mut rest) = (u32::from_be_bytes([a, b, c, d]), rest);
        let writer = match recent {
            Some((known, writer)) if *known == id => writer,
            _ => &mut recent.insert((id, registry.schema(id)?)).1,
        };
        let (kind, wanted) = (writer.source.kind, self.coding.encoding.schema_kind());
        ensure!(
            wanted.is_none_or(|it| it == kind) || (registry.is_scratch && kind == SchemaKind::Json),
            "its schema, {id}, is {kind} and not {}",
            wanted.unwrap_or(kind)
        );
        match (&writer.compiled, self.compiled()) {
            (Compiled::Avro(writer), Some(Compiled::Avro(reader))) => {
                writer.decode(rest, Some(reader), out)
            }
            (Compiled::Avro(writer), _) => writer.decode(rest, None, out),
            (Compiled::Protobuf(file), _) => {
                let written = protobuf::read_place(file, &mut rest)?;
                // A topic may hold messages of several types.
                let own = self.message.as_ref().map(|own| {
                    let namesake = own.parent_pool().get_message_by_name(written.full_name());
                    namesake
                        .filter(|_| self.coding.message.is_none())
                        .unwrap_or_else(|| own.clone())
                });
                protobuf::decode(&own.unwrap_or(written), rest, out)
            }
            (Compiled::Json, _) => {
                json::check(str::from_utf8(rest)?).map(|json| json::compact(json, out))
            }
        }
    }

    /// Replaces `out` with the bytes for valid JSON.
    pub fn encode(&self, value: &str, out: &mut Vec<u8>) -> Result<()> {
        self.header.clone_into(out);
        let is_not = || format!("{} cannot be written as {}", excerpt(value), self.coding.encoding);
        match (self.coding.encoding, self.compiled()) {
            _ if let Some(message) = &self.message => protobuf::encode(message, value, out)?,
            (_, Some(Compiled::Avro(schema))) => schema.encode(value, out)?,
            (Encoding::Text, _) => out.extend_from_slice(json::text(value)?.as_bytes()),
            (Encoding::Bytes, _) => out.extend(json::bytes(value)?),
            (Encoding::Csv, _) => delimited::encode(value, self.delimiter, out)?,
            (Encoding::Long, _) => {
                out.extend(whole::<i64>(value).with_context(is_not)?.to_be_bytes())
            }
            (Encoding::Int, _) => {
                out.extend(whole::<i32>(value).with_context(is_not)?.to_be_bytes())
            }
            (Encoding::Double, _) => {
                out.extend(
                    json::text(value)?.parse::<f64>().ok().with_context(is_not)?.to_be_bytes(),
                );
            }
            _ => out.extend_from_slice(value.as_bytes()),
        }
        Ok(())
    }
}

/// With no schema to go by, a throwaway run takes any JSON.
fn fetch(registry: &Registry, wanted: &Wanted, kind: SchemaKind) -> Result<(u32, Arc<Schema>)> {
    let (id, text) = match registry.fetch(wanted)? {
        Some(found) => {
            ensure!(found.schema.kind == kind, "{wanted} is {}, and not {kind}", found.schema.kind);
            (found.id, found.schema)
        }
        None if registry.is_scratch => {
            let any = SchemaText { kind: SchemaKind::Json, ..SchemaText::default() };
            (registry.backend()?.register("", &any)?, any)
        }
        None => bail!("the schema registry has no {wanted}; register it, or name a `schema` file"),
    };
    Ok((id, text.compile().with_context(|| wanted.to_string())?))
}

fn exactly<const N: usize>(bytes: &[u8], name: &str) -> Result<[u8; N]> {
    bytes
        .try_into()
        .with_context(|| format!("it has {} byte(s), but a Java {name} has {N}", bytes.len()))
}
