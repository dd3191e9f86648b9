//! Avro. `apache_avro` parses schemas, and reads and writes the binary encoding.
//!
//! Resolving one schema to another is done here, on the way to JSON. The crate's own resolution
//! takes time that doubles with each nested union, and reads a decimal by the wrong scale if that
//! has changed. The crate also resolves a field's default when it parses a schema, which can take as long, so
//! it is never shown a default.
//!
//! `read` turns a decoded value into JSON, `write` builds a value from JSON, and `types` maps types to and
//! from SQL's.

mod read;
mod types;
mod write;

use anyhow::{Context, Result, anyhow, ensure};
use apache_avro::Schema as AvroType;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, RecordField, ResolvedSchema};
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::{Value, json};

use super::budget::MAX_DEPTH;
use super::schema_text::SchemaText;
use crate::types::moment::{MICROSECOND, MILLISECOND, Nanos};

pub use types::generate;

/// The attribute that a field's default is moved to, to hide the default from `apache_avro`.
const DEFAULT_ATTRIBUTE: &str = "weir-default";

/// The most that decoding one record may allocate.
const MAX_ALLOCATION_BYTES: usize = 64 << 20;

/// The parts of a compiled schema that borrow from its parsed types.
struct Parsed<'a> {
    root: &'a AvroType,
    names: ResolvedSchema<'a>,
    reader: GenericDatumReader<'a>,
    writer: GenericDatumWriter<'a>,
}

self_cell::self_cell!(
    /// A compiled schema. It owns a record type whose fields are the schema's references, and last the schema
    /// itself, so that `apache_avro` resolves the names in all of them together.
    pub struct AvroSchema {
        owner: AvroType,
        #[covariant]
        dependent: Parsed,
    }
);

impl AvroSchema {
    pub fn parse(source: &SchemaText) -> Result<Self> {
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
        // The crate counts a union, and a reference by name, as levels of their own.
        apache_avro::util::max_decode_recursion_depth(3 * MAX_DEPTH);
        let texts = source.references.iter().map(|(_, text)| text).chain([&source.text]);
        let fields = texts.enumerate().map(|(number, text)| {
            let mut schema = serde_json::from_str(text).context("the Avro schema is not JSON")?;
            hide_defaults(&mut schema);
            Ok(json!({"name": format!("_{number}"), "type": schema}))
        });
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let parse = || {
            let all =
                AvroType::parse(json!({"type": "record", "name": "__All", "fields": fields}))?;
            Self::try_new(all, |all| {
                let root = fields_of(all).last().map_or(all, |field| &field.schema);
                let names = || ResolvedSchema::new(all);
                let reader = GenericDatumReader::builder(root).resolved_writer_schemata(names()?);
                let writer = GenericDatumWriter::builder(root).resolved_schemata(names()?);
                let reader = reader.build()?;
                let writer = writer.validate(false).build()?;
                Ok(Parsed { root, names: names()?, reader, writer })
            })
        };
        parse().map_err(|error: apache_avro::Error| anyhow!("the Avro schema is wrong: {error}"))
    }

    fn root(&self) -> &AvroType {
        self.follow(self.borrow_dependent().root)
    }

    /// The type that a reference by name stands for. Any other type is returned as it is.
    fn follow<'a>(&'a self, avro_type: &'a AvroType) -> &'a AvroType {
        match avro_type {
            AvroType::Ref { name } => {
                self.borrow_dependent().names.get_names().get(name).unwrap_or(&avro_type)
            }
            _ => avro_type,
        }
    }

    /// The root type or, if the root is a union, its first branch that is not null.
    fn main_type(&self) -> &AvroType {
        self.branches(self.root())
            .find(|avro_type| !matches!(avro_type, AvroType::Null))
            .unwrap_or(self.root())
    }

    /// The branches of a union. Any other type is its own only branch.
    fn branches<'a>(
        &'a self,
        avro_type: &'a AvroType,
    ) -> impl Iterator<Item = &'a AvroType> + Clone {
        let all = if let AvroType::Union(union) = avro_type {
            union.variants()
        } else {
            std::slice::from_ref(avro_type)
        };
        all.iter().map(|avro_type| self.follow(avro_type))
    }

    pub fn name(&self) -> Option<String> {
        self.main_type().name().map(|name| name.fullname(None))
    }

    pub fn field_names(&self) -> Option<Vec<String>> {
        let names = fields_of(self.main_type()).iter().map(|field| field.name.clone());
        matches!(self.main_type(), AvroType::Record(_)).then(|| names.collect())
    }

    /// Appends a record of this schema as JSON, resolved to `reader` if there is one.
    pub fn decode(&self, mut bytes: &[u8], reader: Option<&Self>, out: &mut Vec<u8>) -> Result<()> {
        let value = self.borrow_dependent().reader.read_value(&mut bytes);
        let value = value.map_err(|error| anyhow!("it is not Avro of its schema: {error}"))?;
        ensure!(
            bytes.is_empty(),
            "it is not Avro of its schema: {} byte(s) are left over",
            bytes.len()
        );
        read::to_json(&value, self, reader.unwrap_or(self), out)
    }

    /// Appends valid JSON as a record of this schema.
    pub fn encode(&self, json: &str, out: &mut Vec<u8>) -> Result<()> {
        let value = write::ValueBuilder::new(self).value(json, self.root(), 0)?;
        self.borrow_dependent().writer.write_value_ref(out, &value)?;
        Ok(())
    }
}

/// The full name of the type that a schema's text defines.
pub fn name_in(text: &str) -> Result<String> {
    let schema: Value = serde_json::from_str(text).context("the Avro schema is not JSON")?;
    let name = schema["name"].as_str().context("the schema has no name to be referred to by")?;
    Ok(Name::new_with_enclosing_namespace(name, schema["namespace"].as_str())?.fullname(None))
}

fn fields_of(avro_type: &AvroType) -> &[RecordField] {
    if let AvroType::Record(record) = avro_type { &record.fields } else { &[] }
}

/// Moves the default of every field in a schema to [`DEFAULT_ATTRIBUTE`].
fn hide_defaults(schema: &mut Value) {
    let fields = schema.get_mut("fields").and_then(Value::as_array_mut);
    for field in fields.into_iter().flatten().filter_map(Value::as_object_mut) {
        if let Some(default) = field.remove("default") {
            field.insert(DEFAULT_ATTRIBUTE.to_owned(), default);
        }
    }
    match schema {
        Value::Array(items) => {
            for item in items {
                hide_defaults(item);
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                if name != DEFAULT_ATTRIBUTE {
                    hide_defaults(member);
                }
            }
        }
        _ => {}
    }
}

/// What the integer of a logical type for time stands for.
#[derive(Clone, Copy, PartialEq)]
enum TimeKind {
    Instant,
    LocalInstant,
    TimeOfDay,
}

/// The kind of time that a logical type holds, and the length of its unit. `None` for any other type.
fn time_kind_and_unit(avro_type: &AvroType) -> Option<(TimeKind, Nanos)> {
    Some(match avro_type {
        AvroType::TimestampMillis => (TimeKind::Instant, MILLISECOND),
        AvroType::TimestampMicros => (TimeKind::Instant, MICROSECOND),
        AvroType::TimestampNanos => (TimeKind::Instant, 1),
        AvroType::LocalTimestampMillis => (TimeKind::LocalInstant, MILLISECOND),
        AvroType::LocalTimestampMicros => (TimeKind::LocalInstant, MICROSECOND),
        AvroType::LocalTimestampNanos => (TimeKind::LocalInstant, 1),
        AvroType::TimeMillis => (TimeKind::TimeOfDay, MILLISECOND),
        AvroType::TimeMicros => (TimeKind::TimeOfDay, MICROSECOND),
        _ => return None,
    })
}

/// The name of a type in an error message.
fn describe(avro_type: &AvroType) -> String {
    let kind = apache_avro::schema::SchemaKind::from(avro_type);
    avro_type
        .name()
        .map_or_else(|| format!("{kind:?}").to_lowercase(), |name| format!("`{}`", name.name()))
}
