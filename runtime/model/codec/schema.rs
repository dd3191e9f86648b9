//! Gets a schema's text from files or from columns, and compiles the text.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::schema_text::{MAX_REFERENCES, SchemaKind, SchemaText};
use super::{avro, json_schema, protobuf};
use crate::diagnostic::with_line_feeds;
use crate::types::{Columns, Type};

/// A compiled schema of any kind, with its text.
pub struct Schema {
    pub source: SchemaText,
    pub(super) compiled: Compiled,
}

pub(super) enum Compiled {
    Avro(avro::AvroSchema),
    Protobuf(protobuf::ProtobufSchema),
    Json(json_schema::JsonSchema),
}

/// What a schema is generated for.
#[derive(Clone, Copy)]
pub struct SchemaUse {
    pub is_key: bool,
    /// Whether Weir writes with it. If not, it stands for the schema of another writer.
    pub writes: bool,
}

/// Gives the text of a file, by its path from the manifest's folder.
type ReadFile<'a> = &'a mut dyn FnMut(&str) -> Result<String>;

impl SchemaText {
    /// Reads a schema's file, the files that are listed as its references, and any Protobuf imports.
    pub fn read(
        kind: SchemaKind,
        file: &str,
        references: &[String],
        read: ReadFile,
    ) -> Result<Self> {
        let read: ReadFile = &mut |file| read(file).map(|text| with_line_feeds(&text));
        let mut schema = Self { kind, text: read(file)?, references: Vec::new() };
        let folder = Path::new(file).parent().unwrap_or(Path::new(""));
        for reference in references {
            let text = read(reference)?;
            let name = match kind {
                SchemaKind::Avro => avro::name_in(&text).with_context(|| reference.clone())?,
                // An import or a `$ref` may name the file by any end of its path.
                _ => {
                    let ends = reference.match_indices('/').map(|(at, _)| &reference[at + 1..]);
                    let texts =
                        || schema.references.iter().map(|(_, text)| text).chain([&schema.text]);
                    let is_named =
                        |end: &&str| texts().any(|text| text.contains(&format!("\"{end}")));
                    [reference.as_str()]
                        .into_iter()
                        .chain(ends)
                        .find(is_named)
                        .unwrap_or(reference)
                        .into()
                }
            };
            if kind == SchemaKind::Protobuf {
                schema.import(reference, &text, folder, read, 1)?;
            }
            if !schema.has_reference(&name) {
                schema.add_reference(name, text)?;
            }
        }
        if kind == SchemaKind::Protobuf {
            schema.import(file, &schema.text.clone(), folder, read, 0)?;
        }
        Ok(schema)
    }

    /// Adds what a Protobuf file imports. An import's path starts at the schema's folder, or at any above it.
    fn import(
        &mut self,
        name: &str,
        text: &str,
        folder: &Path,
        read: ReadFile,
        depth: usize,
    ) -> Result<()> {
        ensure!(depth <= MAX_REFERENCES, "{name} imports itself, or too much");
        for import in protobuf::imports(name, text)? {
            if self.has_reference(&import) || protobuf::is_built_in(&import) {
                continue;
            }
            let mut paths = folder.ancestors().map(|folder| folder.join(&import));
            let text = paths.find_map(|path| read(&path.to_string_lossy()).ok());
            let text =
                text.with_context(|| format!("{name} imports {import}, which is not there"))?;
            self.import(&import, &text, folder, read, depth + 1)?;
            self.add_reference(import, text)?;
        }
        Ok(())
    }

    /// Generates a schema that holds these columns. Except in Protobuf, a key's only column is not wrapped.
    pub fn from_columns(
        kind: SchemaKind,
        columns: &Columns,
        name: Option<&str>,
        SchemaUse { is_key, writes }: SchemaUse,
    ) -> Result<Self> {
        let text = match kind {
            SchemaKind::Protobuf => protobuf::generate(columns, name, writes)?,
            SchemaKind::Avro => avro::generate(columns, name, is_key),
            SchemaKind::Json => json_schema::generate(columns, name, is_key),
        };
        Ok(Self { kind, text, references: Vec::new() })
    }

    pub fn compile(self) -> Result<Arc<Schema>> {
        self.check_size()?;
        let compiled = match self.kind {
            SchemaKind::Avro => Compiled::Avro(avro::AvroSchema::parse(&self)?),
            SchemaKind::Protobuf => Compiled::Protobuf(protobuf::ProtobufSchema::compile(&self)?),
            SchemaKind::Json => Compiled::Json(json_schema::JsonSchema::parse(&self)?),
        };
        Ok(Arc::new(Schema { source: self, compiled }))
    }
}

impl Schema {
    /// The full name of the Avro record, or of the chosen Protobuf message.
    pub fn name(&self, message: Option<&str>) -> Option<String> {
        match &self.compiled {
            Compiled::Avro(schema) => schema.name(),
            Compiled::Protobuf(file) => Some(file.full_name(file.message(message).ok()?).into()),
            Compiled::Json(schema) => schema.name(),
        }
    }

    /// Refuses a Protobuf schema that lacks the chosen message.
    pub fn check_message(&self, message: Option<&str>) -> Result<()> {
        if let Compiled::Protobuf(file) = &self.compiled {
            file.message(message)?;
        }
        Ok(())
    }

    /// The SQL type that holds the schema's values.
    pub fn sql_type(&self, message: Option<&str>) -> Result<Type> {
        match &self.compiled {
            Compiled::Avro(schema) => schema.sql_type(),
            Compiled::Protobuf(file) => file.sql_type(file.message(message)?),
            Compiled::Json(schema) => schema.sql_type(),
        }
    }

    /// The names of the fields, if the schema is of a record or a message.
    pub fn field_names(&self, message: Option<&str>) -> Option<Vec<String>> {
        match &self.compiled {
            Compiled::Avro(schema) => schema.field_names(),
            Compiled::Protobuf(file) => Some(file.field_names(file.message(message).ok()?)),
            Compiled::Json(schema) => schema.field_names(),
        }
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
