//! A schema with all that it refers to: as text, and compiled.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use prost_reflect::FileDescriptor;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{avro, protobuf};
use crate::diagnostic::with_line_feeds;
use crate::types::{Columns, Type};

/// With its references.
pub const MAX_SCHEMA_BYTES: usize = 1 << 20;
const MAX_REFERENCES: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum SchemaKind {
    #[default]
    Avro,
    Protobuf,
    Json,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SchemaText {
    pub kind: SchemaKind,
    pub text: String,
    /// Names and texts of all that it refers to, however indirectly. Each is after those that it needs.
    pub references: Vec<(String, String)>,
}

pub struct Schema {
    pub source: SchemaText,
    pub(super) compiled: Compiled,
}

pub(super) enum Compiled {
    Avro(avro::Schema),
    Protobuf(FileDescriptor),
    /// Its records are JSON, which is not checked against it.
    Json,
}

/// Gives the text of a file, by its path from the manifest's folder.
type Read<'a> = &'a mut dyn FnMut(&str) -> Result<String>;

impl SchemaText {
    /// Reads a file, the Avro files that it is said to refer to, and what Protobuf files import.
    pub fn read(kind: SchemaKind, file: &str, references: &[String], read: Read) -> Result<Self> {
        let read: Read = &mut |file| read(file).map(|text| with_line_feeds(&text));
        let mut schema = Self { kind, text: read(file)?, references: Vec::new() };
        for file in references {
            let text = read(file)?;
            schema.add(avro::name_in(&text).with_context(|| file.clone())?, text)?;
        }
        if kind == SchemaKind::Protobuf {
            let folder = Path::new(file).parent().unwrap_or(Path::new(""));
            schema.import((file, &schema.text.clone()), folder, read, 0)?;
        }
        Ok(schema)
    }

    /// An import's path starts at the schema's folder, or at one above it.
    fn import(
        &mut self,
        (name, text): (&str, &str),
        folder: &Path,
        read: Read,
        depth: usize,
    ) -> Result<()> {
        ensure!(depth <= MAX_REFERENCES, "{name} imports itself, or too much");
        for import in protobuf::imports(name, text)? {
            if self.has(&import) || protobuf::is_known(&import) {
                continue;
            }
            let mut paths = folder.ancestors().map(|folder| folder.join(&import));
            let text = paths.find_map(|path| read(&path.to_string_lossy()).ok());
            let text =
                text.with_context(|| format!("{name} imports {import}, which is not there"))?;
            self.import((&import, &text), folder, read, depth + 1)?;
            self.add(import, text)?;
        }
        Ok(())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.references.iter().any(|(own, _)| own == name)
    }

    pub(super) fn add(&mut self, name: String, text: String) -> Result<()> {
        self.references.push((name, text));
        self.check_size()
    }

    pub(super) fn size(&self) -> usize {
        self.text.len() + self.references.iter().map(|it| it.0.len() + it.1.len()).sum::<usize>()
    }

    fn check_size(&self) -> Result<()> {
        ensure!(
            self.size() <= MAX_SCHEMA_BYTES && self.references.len() <= MAX_REFERENCES,
            "the schema is over the limit of 1 MiB, or of {MAX_REFERENCES} references"
        );
        Ok(())
    }

    /// One that holds these columns, or the one column of a key if that can stand alone.
    pub fn of(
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
            SchemaKind::Avro => Compiled::Avro(avro::Schema::parse(&self)?),
            SchemaKind::Protobuf => Compiled::Protobuf(protobuf::compile(&self)?),
            SchemaKind::Json => Compiled::Json,
        };
        Ok(Arc::new(Schema { source: self, compiled }))
    }
}

impl Schema {
    /// The full name of its record, or of one of its messages.
    pub fn name(&self, message: Option<&str>) -> Option<String> {
        match &self.compiled {
            Compiled::Avro(schema) => schema.name(),
            Compiled::Protobuf(file) => {
                Some(protobuf::message(file, message).ok()?.full_name().into())
            }
            Compiled::Json => None,
        }
    }

    pub fn check_message(&self, message: Option<&str>) -> Result<()> {
        match &self.compiled {
            Compiled::Protobuf(file) => protobuf::message(file, message).map(drop),
            _ => Ok(()),
        }
    }

    /// The type that holds its values.
    pub fn sql_type(&self, message: Option<&str>) -> Result<Type> {
        match &self.compiled {
            Compiled::Avro(schema) => schema.sql_type(),
            Compiled::Protobuf(file) => protobuf::sql_type(&protobuf::message(file, message)?),
            Compiled::Json => bail!("a JSON schema is not supported"),
        }
    }

    /// The names of its fields, if it is of a record or a message.
    pub fn fields(&self, message: Option<&str>) -> Option<Vec<String>> {
        match &self.compiled {
            Compiled::Avro(schema) => schema.fields(),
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

impl fmt::Display for SchemaKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON",
        })
    }
}
