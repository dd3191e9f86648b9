//! Avro. `apache_avro` parses schemas, and reads and writes the binary encoding.
//!
//! Resolving one schema to another is done here, on the way to JSON. The crate's own resolution
//! takes time that doubles with each nested union, and reads a decimal by the wrong scale if that
//! has changed. For the first of those reasons the crate is never shown a field's default.

mod read;
mod types;
mod write;

use anyhow::{Context, Result, anyhow, ensure};
use apache_avro::Schema as Node;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, RecordField, ResolvedSchema};
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::{Value, json};

use super::{MAX_DEPTH, SchemaText};
use crate::types::moment::{MICROSECOND, MILLISECOND, Nanos};
pub use types::generate;

/// The attribute that a field's default is moved to.
const DEFAULT: &str = "weir-default";

/// The most that decoding one record may allocate.
const MAX_ALLOCATION_BYTES: usize = 64 << 20;

struct Parsed<'a> {
    root: &'a Node,
    names: ResolvedSchema<'a>,
    reader: GenericDatumReader<'a>,
    writer: GenericDatumWriter<'a>,
}

self_cell::self_cell!(
    /// It owns a record whose fields are the schema's references, and last the schema itself.
    pub struct Schema {
        owner: Node,
        #[covariant]
        dependent: Parsed,
    }
);

impl Schema {
    pub fn parse(source: &SchemaText) -> Result<Self> {
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
        // It counts a union, and a name, as levels of their own.
        apache_avro::util::max_decode_recursion_depth(3 * MAX_DEPTH);
        let texts = source.references.iter().map(|(_, text)| text).chain([&source.text]);
        let fields = texts.enumerate().map(|(number, text)| {
            let mut schema = serde_json::from_str(text).context("the Avro schema is not JSON")?;
            hide_defaults(&mut schema);
            Ok(json!({"name": format!("_{number}"), "type": schema}))
        });
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let parse = || {
            let all = Node::parse(json!({"type": "record", "name": "__All", "fields": fields}))?;
            Self::try_new(all, |all| {
                let root = fields_of(all).last().map_or(all, |field| &field.schema);
                let names = || ResolvedSchema::new(all);
                let reader = GenericDatumReader::builder(root).resolved_writer_schemata(names()?);
                let writer = GenericDatumWriter::builder(root).resolved_schemata(names()?);
                let (reader, writer) = (reader.build()?, writer.validate(false).build()?);
                Ok(Parsed { root, names: names()?, reader, writer })
            })
        };
        parse().map_err(|error: apache_avro::Error| anyhow!("the Avro schema is wrong: {error}"))
    }

    fn root(&self) -> &Node {
        self.follow(self.borrow_dependent().root)
    }

    /// What a name stands for; any other node as it is.
    fn follow<'a>(&'a self, node: &'a Node) -> &'a Node {
        match node {
            Node::Ref { name } => {
                self.borrow_dependent().names.get_names().get(name).unwrap_or(&node)
            }
            _ => node,
        }
    }

    /// The root or, if that is a union with null, its other branch.
    fn main(&self) -> &Node {
        self.branches(self.root()).find(|node| !matches!(node, Node::Null)).unwrap_or(self.root())
    }

    /// A union's branches; any other node alone.
    fn branches<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Node> + Clone {
        let all = if let Node::Union(union) = node {
            union.variants()
        } else {
            std::slice::from_ref(node)
        };
        all.iter().map(|node| self.follow(node))
    }

    pub fn name(&self) -> Option<String> {
        self.main().name().map(|name| name.fullname(None))
    }

    pub fn fields(&self) -> Option<Vec<String>> {
        let names = fields_of(self.main()).iter().map(|field| field.name.clone());
        matches!(self.main(), Node::Record(_)).then(|| names.collect())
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
        let value = write::Builder::new(self).value(json, self.root(), 0)?;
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

fn fields_of(node: &Node) -> &[RecordField] {
    if let Node::Record(record) = node { &record.fields } else { &[] }
}

fn hide_defaults(schema: &mut Value) {
    let fields = schema.get_mut("fields").and_then(Value::as_array_mut);
    for field in fields.into_iter().flatten().filter_map(Value::as_object_mut) {
        let default = field.remove("default");
        field.extend(default.map(|default| (DEFAULT.to_owned(), default)));
    }
    match schema {
        Value::Array(items) => items.iter_mut().for_each(hide_defaults),
        Value::Object(members) => {
            members.iter_mut().filter(|it| it.0 != DEFAULT).for_each(|it| hide_defaults(it.1));
        }
        _ => {}
    }
}

/// What a logical type's whole number counts.
#[derive(Clone, Copy, PartialEq)]
enum Count {
    Instant,
    LocalInstant,
    TimeOfDay,
}

/// With the length of its unit.
fn count_of(node: &Node) -> Option<(Count, Nanos)> {
    Some(match node {
        Node::TimestampMillis => (Count::Instant, MILLISECOND),
        Node::TimestampMicros => (Count::Instant, MICROSECOND),
        Node::TimestampNanos => (Count::Instant, 1),
        Node::LocalTimestampMillis => (Count::LocalInstant, MILLISECOND),
        Node::LocalTimestampMicros => (Count::LocalInstant, MICROSECOND),
        Node::LocalTimestampNanos => (Count::LocalInstant, 1),
        Node::TimeMillis => (Count::TimeOfDay, MILLISECOND),
        Node::TimeMicros => (Count::TimeOfDay, MICROSECOND),
        _ => return None,
    })
}

/// A node as a message calls it.
fn describe(node: &Node) -> String {
    let kind = apache_avro::schema::SchemaKind::from(node);
    node.name()
        .map_or_else(|| format!("{kind:?}").to_lowercase(), |name| format!("`{}`", name.name()))
}
