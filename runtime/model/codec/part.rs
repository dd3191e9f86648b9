//! Decodes the bytes of a key or a value, and encodes them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::FieldFilter;
use super::coding::{Coding, Encoding, RecordPart, TopicCoding};
use super::delimited::{self, RowDecoder};
use super::protobuf::MessageId;
use super::registry::{SchemaRegistry, SchemaSelector, context_of};
use super::scalars::to_f64;
use super::schema::{Compiled, Schema};
use super::schema_id::{Payload, SchemaId};
use super::schema_text::{SchemaKind, SchemaText};
use crate::json;
use crate::value::row::Original;
use crate::value::{Value, has_schema_id};

/// The decoder and encoder of a topic's keys, or of its values.
pub struct PartCodec {
    pub coding: Coding,
    /// The coding's own schema, or else the schema that the registry has for the coding.
    schema: Option<Arc<Schema>>,
    /// The chosen message, if the schema is Protobuf.
    message: Option<MessageId>,
    /// The names of the schema's fields, if the schema is of a record or a message.
    pub field_names: Option<Vec<String>>,
    /// `None` if records do not name their schemas.
    registry: Option<SchemaRegistry>,
    /// The subject that says in which of the registry's contexts the records' ids count.
    subject: Arc<str>,
    /// What each encoded key or value begins with: the schema's id, and Protobuf's message indexes.
    prefix: Vec<u8>,
    delimiter: u8,
    /// Is equal for two codecs that read any bytes as the same value.
    fingerprint: u64,
    /// The fingerprint that the codec would have with no schema of its own.
    fingerprint_without_schema: u64,
}

/// What decoding keeps from one key, or one value, to the next.
#[derive(Default)]
pub struct DecodeCache {
    last_writer: Option<WriterSchema>,
    rows: RowDecoder,
}

/// The schema that a record named.
struct WriterSchema {
    id: SchemaId,
    schema: Arc<Schema>,
    /// Whether the codec has no other schema of its own, so that nothing is to be resolved.
    is_readers: bool,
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
        let selector = topic.schema_selector(part);
        let mut prefix = Vec::new();
        let mut schema = coding.schema.clone();
        if let Some(kind) = coding.encoding.schema_kind()
            && topic.uses_registry
        {
            let backend = registry.backend()?;
            match (&schema, &selector) {
                (Some(own), SchemaSelector::Subject { subject, .. }) if writes => {
                    let id = backend
                        .register(subject, &own.source)
                        .with_context(|| selector.to_string())?;
                    prefix = SchemaId::prefix(id);
                }
                (None, _) if writes || coding.selector.is_some() => {
                    let (id, found) = fetch(registry, &selector, kind, writes)?;
                    schema = Some(found);
                    prefix = SchemaId::prefix(id);
                }
                _ => {}
            }
        }
        let mut message = None;
        if let Some(Compiled::Protobuf(file)) = schema.as_ref().map(|schema| &schema.compiled) {
            let message = message.insert(file.message(coding.message.as_deref())?);
            if topic.uses_registry {
                file.write_message_indexes(*message, &mut prefix);
            }
        }
        let fingerprint = |schema: Option<&Arc<Schema>>| {
            let own = schema.map(|schema| (&schema.source, &coding.message));
            let context = topic.uses_registry.then(|| context_of(selector.subject()));
            BuildHasherDefault::<DefaultHasher>::new().hash_one((
                coding.encoding as u8,
                context,
                own,
            ))
        };
        Ok(Self {
            fingerprint: fingerprint(schema.as_ref()),
            fingerprint_without_schema: fingerprint(None),
            field_names: schema
                .as_ref()
                .and_then(|schema| schema.field_names(coding.message.as_deref())),
            coding,
            schema,
            message,
            registry: topic.uses_registry.then(|| registry.clone()),
            subject: selector.subject().into(),
            prefix,
            delimiter: topic.delimiter,
        })
    }

    fn compiled(&self) -> Option<&Compiled> {
        self.schema.as_ref().map(|schema| &schema.compiled)
    }

    /// What a sink needs in order to copy bytes that this codec has decoded.
    #[inline]
    pub fn original<'a>(&self, bytes: &'a [u8]) -> Original<'a> {
        Original { coding: self.fingerprint, bytes }
    }

    /// Whether the bytes were written with this codec's schema, and were read by no other.
    #[inline]
    pub fn can_copy(&self, Original { coding, bytes }: &Original) -> bool {
        [self.fingerprint, self.fingerprint_without_schema].contains(coding)
            && bytes.starts_with(&self.prefix)
    }

    /// Returns the value, and the kind of schema that it was read by. A field of the value that `wants` refuses
    /// may be left null.
    #[inline]
    pub fn decode<'a>(
        &'a self,
        payload: Payload<'a>,
        cache: &'a mut DecodeCache,
        wants: FieldFilter,
    ) -> Result<(Value<'a>, Option<SchemaKind>)> {
        let bytes = payload.bytes;
        let value = match self.coding.encoding {
            Encoding::Debezium if payload.names_schema() => {
                return self.decode_by_schema_id(payload, cache, wants);
            }
            Encoding::Avro | Encoding::Protobuf | Encoding::JsonSchema
                if self.registry.is_some() =>
            {
                return self.decode_by_schema_id(payload, cache, wants);
            }
            Encoding::Json | Encoding::JsonSchema | Encoding::Debezium => {
                self.read_json(if has_schema_id(bytes) { &bytes[5..] } else { bytes })?
            }
            Encoding::Text => Value::Text(text(bytes)?.into()),
            Encoding::Bytes => Value::Bytes(bytes.into()),
            // The rows of a CSV file can reach a topic as JSON objects.
            Encoding::Csv
                if bytes.starts_with(b"{\"")
                    && let Ok(row) = json::check(text(bytes)?) =>
            {
                Value::Json(row.into())
            }
            Encoding::Csv => {
                cache.rows.decode(text(bytes)?, self.delimiter, self.coding.columns.as_ref())?
            }
            Encoding::Long => Value::Int(i64::from_be_bytes(java_number(bytes, "Long")?)),
            Encoding::Int => Value::Int(i32::from_be_bytes(java_number(bytes, "Integer")?).into()),
            Encoding::Double => Value::Float(f64::from_be_bytes(java_number(bytes, "Double")?)),
            Encoding::Avro | Encoding::Protobuf => match (self.compiled(), self.message) {
                (Some(Compiled::Protobuf(file)), Some(message)) => {
                    file.decode(message, bytes, wants)?
                }
                (Some(Compiled::Avro(schema)), _) => schema.decode(bytes, None, wants)?,
                _ => bail!("there is no schema to read it by"),
            },
        };
        Ok((value, None))
    }

    /// An object that is going to be taken apart is checked in the same pass.
    #[inline]
    fn read_json<'a>(&self, bytes: &'a [u8]) -> Result<Value<'a>> {
        let json = text(bytes)?.trim_ascii();
        if json.starts_with('{')
            && (self.coding.columns.is_some() || self.coding.encoding == Encoding::Debezium)
        {
            return Value::Json(json.into()).into_members().map(Value::Object);
        }
        Ok(Value::Json(json::check(json)?.into()))
    }

    /// Decodes by the writer's schema, which the record names. If the codec has a schema of its own, that is the
    /// reader's schema.
    pub fn decode_by_schema_id<'a>(
        &'a self,
        mut payload: Payload<'a>,
        cache: &'a mut DecodeCache,
        wants: FieldFilter,
    ) -> Result<(Value<'a>, Option<SchemaKind>)> {
        let id = payload.take_id()?;
        if cache.last_writer.as_ref().is_none_or(|writer| writer.id != id) {
            cache.last_writer = Some(self.writer_schema(id)?);
        }
        let Some(writer) = &cache.last_writer else { bail!("there is no schema to read it by") };
        let reader = self.compiled().filter(|_| !writer.is_readers);
        let value = match (&writer.schema.compiled, reader) {
            (Compiled::Avro(schema), _) if schema.is_plain_bytes() => {
                Value::Bytes(payload.bytes.into())
            }
            (Compiled::Avro(schema), Some(Compiled::Avro(reader))) => {
                schema.decode(payload.bytes, Some(reader), wants)?
            }
            (Compiled::Avro(schema), _) => schema.decode(payload.bytes, None, wants)?,
            (Compiled::Protobuf(file), reader) => {
                let written = file.read_message_indexes(payload.framing())?;
                let (file, message) = match (reader, self.message) {
                    (Some(Compiled::Protobuf(own)), Some(chosen)) => {
                        // A topic may hold messages of several types. Unless one type was chosen, each is read as
                        // the message of the same name in the codec's own schema.
                        let namesake = || own.by_full_name(file.full_name(written));
                        (
                            own,
                            self.coding
                                .message
                                .is_none()
                                .then(namesake)
                                .flatten()
                                .unwrap_or(chosen),
                        )
                    }
                    _ => (file, written),
                };
                file.decode(message, payload.bytes, wants)?
            }
            (Compiled::Json(_), _) => self.read_json(payload.bytes)?,
        };
        Ok((value, Some(writer.schema.source.kind)))
    }

    #[cold]
    fn writer_schema(&self, id: SchemaId) -> Result<WriterSchema> {
        let registry =
            self.registry.as_ref().context("it names a schema, but the topic uses no registry")?;
        let schema = registry.schema(id, &self.subject)?;
        let kind = schema.source.kind;
        let expected = self.coding.encoding.schema_kind().unwrap_or(kind);
        ensure!(
            expected == kind || (registry.is_scratch && kind == SchemaKind::Json),
            "its schema, {id}, is {kind} and not {expected}"
        );
        let is_readers =
            self.coding.message.is_none() && self.schema.as_ref().is_none_or(|own| *own == schema);
        Ok(WriterSchema { id, schema, is_readers })
    }

    /// Replaces `out` with the bytes for a value.
    pub fn encode(&self, value: Value, out: &mut Vec<u8>) -> Result<()> {
        self.prefix.clone_into(out);
        let encoding = self.coding.encoding;
        let cannot_write =
            |value: &Value| format!("{} cannot be written as {encoding}", value.excerpt());
        match (encoding, self.compiled()) {
            (_, Some(Compiled::Protobuf(file))) if let Some(message) = self.message => {
                file.encode(message, value, out)?
            }
            (_, Some(Compiled::Avro(schema)))
                if schema.is_plain_bytes() && self.registry.is_some() =>
            {
                out.extend_from_slice(&value.into_bytes()?);
            }
            (_, Some(Compiled::Avro(schema))) => schema.encode(value, out)?,
            (Encoding::Text, _) => out.extend_from_slice(value.into_spelling()?.as_bytes()),
            (Encoding::Bytes, _) => out.extend_from_slice(&value.into_bytes()?),
            (Encoding::Csv, _) => delimited::encode(value, self.delimiter, out)?,
            (Encoding::Long, _) => out.extend(
                value.as_integer::<i64>().with_context(|| cannot_write(&value))?.to_be_bytes(),
            ),
            (Encoding::Int, _) => out.extend(
                value.as_integer::<i32>().with_context(|| cannot_write(&value))?.to_be_bytes(),
            ),
            (Encoding::Double, _) => {
                out.extend(to_f64(&value).with_context(|| cannot_write(&value))?.to_be_bytes())
            }
            // The value of a throwaway run that has no schema is written as JSON too.
            _ => value.write_json(out),
        }
        Ok(())
    }
}

#[inline]
fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).context("it is not UTF-8")
}

/// Fetches and compiles a schema, and returns it with its id. If the registry lacks the schema, a throwaway run
/// takes any JSON.
fn fetch(
    registry: &SchemaRegistry,
    selector: &SchemaSelector,
    kind: SchemaKind,
    writes: bool,
) -> Result<(u32, Arc<Schema>)> {
    let (id, text) = match registry.fetch(selector)? {
        Some(found) => {
            ensure!(
                found.schema.kind == kind,
                "{selector} is {}, and not {kind}",
                found.schema.kind
            );
            if writes && !registry.is_scratch {
                found.check_writable().with_context(|| selector.to_string())?;
            }
            (found.id, found.schema)
        }
        None if registry.is_scratch => {
            let any =
                SchemaText { kind: SchemaKind::Json, text: "{}".into(), references: Vec::new() };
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
