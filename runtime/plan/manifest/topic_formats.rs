//! Checks what a source, a table or a sink says about its topic's format, and builds the [`TopicCoding`].

use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{self, IntoDeserializer};
use toml::Spanned;

use weir_model::codec::{
    Coding, Encoding, KeyWindow, RecordPart, Schema, SchemaId, SchemaSelector, SchemaText,
    SchemaUse, SubjectNameStrategy, TopicCoding,
};
use weir_model::diagnostic::Diagnostic;
use weir_model::types::{Columns, Type};

use crate::diagnostics::forbid;
use crate::topology::operators::KeyFormat;
use crate::values::{Name, Topic};

/// Column names, each with its type.
pub(crate) type ColumnTypes = Spanned<IndexMap<String, Type>>;

/// The schemas that were compiled from files, by the offset in the manifest of the setting that names each.
pub(crate) type Schemas = IndexMap<usize, Arc<Schema>>;

/// A source, a table or a sink, seen through the settings that all three have.
pub(crate) struct Endpoint<'a> {
    pub name: &'a Spanned<Name>,
    pub topic: &'a Spanned<Topic>,
    pub is_sink: bool,
    pub partitions: Option<u32>,
    pub is_compacted: bool,
    pub format: &'a Option<Spanned<Encoding>>,
    pub key_format: &'a Option<Spanned<KeyFormatName>>,
    /// The `key-schema`, then the `schema`.
    pub schemas: [&'a Option<Spanned<SchemaName>>; 2],
    /// The `key-columns`, then the `columns`.
    pub columns: [&'a Option<ColumnTypes>; 2],
    pub registry: &'a Option<Spanned<bool>>,
    pub delimiter: &'a Option<Spanned<Delimiter>>,
    pub naming: SubjectNameStrategy,
    /// The guest's function that decodes or encodes values, if any.
    pub function: &'a Option<Spanned<String>>,
    pub component: Option<&'a Spanned<String>>,
}

/// The value of `key-format`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum KeyFormatName {
    Encoded(Encoding),
    /// A text key, followed by its window.
    Windowed(KeyFormat),
}

#[derive(Debug, Default, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a file's name, or a table such as { subject = \"orders-value\" }"
)]
pub(crate) struct SchemaSettings {
    file: Option<String>,
    #[serde(default)]
    references: Vec<String>,
    message: Option<String>,
    subject: Option<String>,
    version: Option<u32>,
    id: Option<u32>,
}

/// The value of `schema` or `key-schema`, checked. A bare string is the name of a file.
#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct SchemaName(SchemaSettings);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "char")]
pub(crate) struct Delimiter(u8);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "i64")]
pub(crate) struct Partitions(pub u32);

impl Endpoint<'_> {
    /// The encoding of keys or of values. `default` is that of the values if no setting decides it.
    fn encoding(&self, part: RecordPart, default: Encoding) -> Encoding {
        match (part, self.format, self.key_format.as_ref().map(Spanned::get_ref)) {
            (RecordPart::Value, Some(format), _) => *format.get_ref(),
            (RecordPart::Value, None, _) if self.function.is_some() => Encoding::Bytes,
            (RecordPart::Value, None, _) => default,
            (RecordPart::Key, _, Some(&KeyFormatName::Encoded(encoding))) => encoding,
            (RecordPart::Key, Some(format), None) if *format.get_ref() == Encoding::Debezium => {
                Encoding::Debezium
            }
            (RecordPart::Key, ..) => Encoding::Text,
        }
    }

    /// Compiles the endpoint's schema files, and adds them to `schemas`. `read` gives the text of a file.
    pub fn load_schemas(
        &self,
        schemas: &mut Schemas,
        read: &mut dyn FnMut(&str) -> Result<String>,
    ) -> Result<(), Diagnostic> {
        for (part, name) in [RecordPart::Key, RecordPart::Value].into_iter().zip(self.schemas) {
            if let Some(name) = name
                && let SchemaSettings { file: Some(file), references, message, .. } =
                    &name.get_ref().0
                && let Some(kind) = self.encoding(part, Encoding::Json).schema_kind()
            {
                let mut compile = || {
                    let schema = SchemaText::read(kind, file, references, read)?.compile()?;
                    schema.check_message(message.as_deref())?;
                    anyhow::Ok(schema)
                };
                let schema = compile().map_err(|error| Diagnostic::from_error_at(name, &error))?;
                schemas.insert(name.span().start, schema);
            }
        }
        Ok(())
    }

    /// The topic's coding, checked. `default` is the encoding of the values if no setting decides it.
    pub fn coding(
        &self,
        default: Encoding,
        windows: Option<KeyWindow>,
        schemas: &Schemas,
    ) -> Result<TopicCoding, Diagnostic> {
        let coding = TopicCoding {
            topic: self.topic.get_ref().0.clone(),
            key: self.part_coding(RecordPart::Key, default, schemas)?,
            value: self.part_coding(RecordPart::Value, default, schemas)?,
            uses_registry: self.is_framed(),
            naming: self.naming,
            delimiter: self.delimiter.as_ref().map_or(b',', |delimiter| delimiter.get_ref().0),
            windows,
            has_guest_codec: self.function.is_some(),
        };
        self.check(&coding)?;
        Ok(coding)
    }

    /// Whether Avro and Protobuf records start with a schema registry's header.
    fn is_framed(&self) -> bool {
        self.registry.as_ref().is_none_or(|registry| *registry.get_ref())
    }

    /// The coding of keys or of values.
    fn part_coding(
        &self,
        part: RecordPart,
        default: Encoding,
        schemas: &Schemas,
    ) -> Result<Coding, Diagnostic> {
        let encoding = self.encoding(part, default);
        let name = self.schemas[part as usize];
        let types = self.columns[part as usize];
        let columns = types.as_ref().map(checked_columns).transpose()?;
        let Some(kind) = encoding.schema_kind() else {
            forbid(
                name,
                &format!("the format `{encoding}` has no schema"),
                "remove this, or use \"avro\", \"protobuf\" or \"json-schema\"",
            )?;
            return Ok(Coding { columns, ..encoding.into() });
        };
        let unset = SchemaSettings::default();
        let SchemaSettings { message, subject, version, id, .. } =
            name.as_ref().map_or(&unset, |name| &name.get_ref().0);
        let wanted = subject
            .clone()
            .map(|subject| SchemaSelector::Subject { subject, version: *version })
            .or(id
                .map(|id| SchemaSelector::Id { id: SchemaId::Number(id), subject: String::new() }));
        let mut schema = name.as_ref().and_then(|name| schemas.get(&name.span().start)).cloned();
        // A sink's schema must have a field for every column that it writes.
        let fields = schema
            .as_ref()
            .filter(|_| self.is_sink && part == RecordPart::Value)
            .and_then(|schema| schema.field_names(message.as_deref()));
        if let (Some(fields), Some(columns), Some(place)) = (fields, &columns, name)
            && let Some((stray, _)) = columns
                .iter()
                .find(|(column, _)| !fields.iter().any(|field| field.eq_ignore_ascii_case(column)))
        {
            return Err(Diagnostic::at(
                place,
                format!("this schema has no field for the column `{stray}`"),
            )
            .with_help(format!("it has `{}`", fields.join("`, `"))));
        }
        // With no schema named, one is generated from the columns. A source with a registry needs none.
        if let (None, None, Some(columns), Some(place)) = (&schema, &wanted, &columns, types)
            && (self.is_sink || !self.is_framed())
        {
            let generated = SchemaText::from_columns(
                kind,
                columns,
                message.as_deref(),
                SchemaUse { is_key: part == RecordPart::Key, writes: self.is_sink },
            )
            .and_then(SchemaText::compile);
            schema = Some(generated.map_err(|error| Diagnostic::from_error_at(place, &error))?);
        }
        if let Some(registry) =
            self.registry.as_ref().filter(|_| !self.is_framed() && schema.is_none())
        {
            let setting = if part == RecordPart::Key { "key-schema" } else { "schema" };
            return Err(Diagnostic::at(
                registry,
                format!("with no registry, {kind} needs a schema from a file"),
            )
            .with_help(format!("add `{setting} = \"FILE\"`")));
        }
        Ok(Coding { encoding, schema, selector: wanted, message: message.clone(), columns })
    }

    /// Refuses settings that do not go with the encodings.
    fn check(&self, coding: &TopicCoding) -> Result<(), Diagnostic> {
        let remove = "remove this";
        let encodings = [coding.key.encoding, coding.value.encoding];
        if !encodings.contains(&Encoding::Csv) {
            forbid(self.delimiter, "only the format `csv` has a delimiter", remove)?;
        }
        if encodings.iter().all(|encoding| encoding.schema_kind().is_none()) {
            forbid(self.registry, "only Avro, Protobuf and JSON Schema use a registry", remove)?;
        }
        if self.is_sink && encodings.contains(&Encoding::Debezium) {
            return Err(Diagnostic::at(
                self.topic,
                "Debezium's change events can be read, but not written",
            )
            .with_help("use \"json\""));
        }
        if !matches!(coding.value.encoding, Encoding::Text | Encoding::Bytes) {
            forbid(
                self.function,
                "a guest's codec works on text or bytes",
                "set `format` to one of them, or leave it out",
            )?;
        }
        if self.component.is_none() {
            forbid(
                self.function,
                "no component is named for this function",
                "add `component = \"FILE.wasm\"`",
            )?;
        }
        self.check_columns(coding)
    }

    fn check_columns(&self, coding: &TopicCoding) -> Result<(), Diagnostic> {
        let [key_setting, value_setting] = self.columns;
        let key_columns = coding.key.columns.as_deref();
        let value_columns = coding.value.columns.as_deref();
        if value_columns.is_none() && !self.is_sink {
            forbid(key_setting, "the key's columns go in a row with the value's", "add `columns`")?;
        }
        if value_columns.is_some_and(|columns| columns.len() != 1) && coding.holds_single_column() {
            let why = format!("the format `{}` holds one column", coding.value.encoding);
            forbid(value_setting, &why, "use another")?;
        }
        let Some(key_columns) = key_columns else { return Ok(()) };
        let key_encoding = coding.key.encoding;
        let is_number = matches!(key_encoding, Encoding::Long | Encoding::Int | Encoding::Double);
        if key_columns.is_empty() || (key_columns.len() > 1 && is_number) {
            let why = format!("a key of the format `{key_encoding}` cannot hold these columns");
            forbid(key_setting, &why, "use \"json\"")?;
        }
        let is_in_value =
            |name: &String| value_columns.into_iter().flatten().any(|(column, _)| column == name);
        if !self.is_sink
            && let Some((name, _)) = key_columns.iter().find(|(name, _)| is_in_value(name))
        {
            forbid(key_setting, &format!("the value has a column `{name}` too"), "rename one")?;
        }
        Ok(())
    }
}

fn checked_columns(types: &ColumnTypes) -> Result<Columns, Diagnostic> {
    let columns = Columns::from_iter(types.get_ref().clone());
    Type::Struct(columns.clone())
        .checked()
        .map_err(|error| Diagnostic::from_error_at(types, &error))?;
    Ok(columns)
}

impl<'de> Deserialize<'de> for KeyFormatName {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const NAMES: &[&str] = &[
            "text",
            "bytes",
            "json",
            "csv",
            "avro",
            "protobuf",
            "json-schema",
            "debezium",
            "long",
            "int",
            "double",
            "windowed",
            "kafka-streams",
        ];
        match &*String::deserialize(deserializer)? {
            "windowed" => Ok(Self::Windowed(KeyFormat::Windowed)),
            "kafka-streams" => Ok(Self::Windowed(KeyFormat::KafkaStreams)),
            name => Encoding::deserialize(name.into_deserializer())
                .map(Self::Encoded)
                .map_err(|_: D::Error| de::Error::unknown_variant(name, NAMES)),
        }
    }
}

impl TryFrom<toml::Value> for SchemaName {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        let settings = match value {
            toml::Value::String(file) => {
                SchemaSettings { file: Some(file), ..SchemaSettings::default() }
            }
            table => table
                .try_into()
                .map_err(|error: toml::de::Error| Error::msg(error.message().to_owned()))?,
        };
        let SchemaSettings { file, references, subject, version, id, .. } = &settings;
        ensure!(file.is_some() || references.is_empty(), "`references` go with a `file`");
        ensure!(
            version.is_none() || (subject.is_some() && file.is_none()),
            "a `version` goes with a `subject` alone"
        );
        ensure!(
            id.is_none() || (subject.is_none() && file.is_none()),
            "an `id` names a schema by itself"
        );
        Ok(Self(settings))
    }
}

impl TryFrom<char> for Delimiter {
    type Error = Error;

    fn try_from(delimiter: char) -> Result<Self> {
        ensure!(
            delimiter.is_ascii() && !"\"\r\n".contains(delimiter),
            "{delimiter:?} cannot be a delimiter"
        );
        Ok(Self(delimiter as u8))
    }
}

impl TryFrom<i64> for Partitions {
    type Error = Error;

    fn try_from(count: i64) -> Result<Self> {
        ensure!((1..=10_000).contains(&count), "a topic has 1 to 10,000 partitions");
        Ok(Self(count as u32))
    }
}
