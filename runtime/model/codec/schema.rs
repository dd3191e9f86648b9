//! Gets a schema's text from files or from columns, and compiles the text.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use prost_reflect::FileDescriptor;

use super::schema_text::{MAX_REFERENCES, SchemaKind, SchemaText};
use super::{avro, protobuf};
use crate::diagnostic::with_line_feeds;
use crate::types::{Columns, Type};

/// A compiled schema of any kind, with its text.
pub struct Schema {
    pub source: SchemaText,
    pub(super) compiled: Compiled,
}

pub(super) enum Compiled {
    Avro(avro::AvroSchema),
    Protobuf(FileDescriptor),
    /// The records are JSON, and are not checked against the schema.
    Json,
}

/// Gives the text of a file, by its path from the manifest's folder.
type ReadFile<'a> = &'a mut dyn FnMut(&str) -> Result<String>;

impl SchemaText {
    /// Reads a schema's file, the Avro files that are listed as its references, and any Protobuf imports.
    pub fn read(
        kind: SchemaKind,
        file: &str,
        references: &[String],
        read: ReadFile,
    ) -> Result<Self> {
        let read: ReadFile = &mut |file| read(file).map(|text| with_line_feeds(&text));
        let mut schema = Self { kind, text: read(file)?, references: Vec::new() };
        for file in references {
            let text = read(file)?;
            schema.add_reference(avro::name_in(&text).with_context(|| file.clone())?, text)?;
        }
        if kind == SchemaKind::Protobuf {
            let folder = Path::new(file).parent().unwrap_or(Path::new(""));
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

    /// Generates a schema that holds these columns. In Avro, a key's only column is not wrapped in a record.
    pub fn from_columns(
        kind: SchemaKind,
        columns: &Columns,
        name: Option<&str>,
        is_key: bool,
    ) -> Result<Self> {
        let text = match kind {
            SchemaKind::Protobuf => protobuf::generate(columns, name)?,
            _ => avro::generate(columns, name, is_key),
        };
        Ok(Self { kind, text, references: Vec::new() })
    }

    pub fn compile(self) -> Result<Arc<Schema>> {
        self.check_size()?;
        let compiled = match self.kind {
            SchemaKind::Avro => Compiled::Avro(avro::AvroSchema::parse(&self)?),
            SchemaKind::Protobuf => Compiled::Protobuf(protobuf::compile(&self)?),
            SchemaKind::Json => Compiled::Json,
        };
        Ok(Arc::new(Schema { source: self, compiled }))
    }
}

impl Schema {
    /// The full name of the Avro record, or of the chosen Protobuf message.
    pub fn name(&self, message: Option<&str>) -> Option<String> {
        match &self.compiled {
            Compiled::Avro(schema) => schema.name(),
            Compiled::Protobuf(file) => {
                Some(protobuf::message(file, message).ok()?.full_name().into())
            }
            Compiled::Json => None,
        }
    }

    /// Refuses a Protobuf schema that lacks the chosen message.
    pub fn check_message(&self, message: Option<&str>) -> Result<()> {
        if let Compiled::Protobuf(file) = &self.compiled {
            protobuf::message(file, message)?;
        }
        Ok(())
    }

    /// The SQL type that holds the schema's values.
    pub fn sql_type(&self, message: Option<&str>) -> Result<Type> {
        match &self.compiled {
            Compiled::Avro(schema) => schema.sql_type(),
            Compiled::Protobuf(file) => protobuf::sql_type(&protobuf::message(file, message)?),
            Compiled::Json => bail!("a JSON schema is not supported"),
        }
    }

    /// The names of the fields, if the schema is of a record or a message.
    pub fn field_names(&self, message: Option<&str>) -> Option<Vec<String>> {
        match &self.compiled {
            Compiled::Avro(schema) => schema.field_names(),
            Compiled::Protobuf(file) => {
                let message = protobuf::message(file, message).ok()?;
                Some(message.fields().map(|field| field.name().to_owned()).collect())
            }
            Compiled::Json => None,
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
