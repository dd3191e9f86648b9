//! What a source, a table or a sink says of its topic's format.

use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{self, IntoDeserializer};
use toml::Spanned;

use weir_model::codec::{
    Coding, Encoding, KeyWindow, Naming, Part, Schema, SchemaText, TopicCoding, Wanted,
};
use weir_model::diagnostic::Diagnostic;
use weir_model::types::{Columns, Type};

use super::clauses::forbid;
use crate::topology::operators::KeyFormat;
use crate::values::{Name, Topic};

/// Names, each with a type.
pub(crate) type Types = Spanned<IndexMap<String, Type>>;

/// Those of files, by where the manifest names each.
pub(crate) type Schemas = IndexMap<usize, Arc<Schema>>;

/// The settings that sources and sinks share.
pub(crate) struct End<'a> {
    pub name: &'a Spanned<Name>,
    pub topic: &'a Spanned<Topic>,
    pub is_sink: bool,
    pub partitions: Option<u32>,
    pub is_compacted: bool,
    pub format: &'a Option<Spanned<Encoding>>,
    pub key_format: &'a Option<Spanned<KeyFormatName>>,
    /// Of keys, then of values.
    pub schemas: [&'a Option<Spanned<SchemaName>>; 2],
    pub columns: [&'a Option<Types>; 2],
    pub registry: &'a Option<Spanned<bool>>,
    pub delimiter: &'a Option<Spanned<Delimiter>>,
    pub naming: Naming,
    /// A guest's function that decodes or encodes values, and its component.
    pub function: &'a Option<Spanned<String>>,
    pub component: Option<&'a Spanned<String>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum KeyFormatName {
    Encoded(Encoding),
    /// Text, with a window after it.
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

#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct SchemaName(SchemaSettings);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "char")]
pub(crate) struct Delimiter(u8);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "i64")]
pub(crate) struct Partitions(pub u32);

impl End<'_> {
    /// `usual` is the format of the values if nothing says otherwise.
    fn encoding(&self, part: Part, usual: Encoding) -> Encoding {
        match (part, self.format, self.key_format.as_ref().map(Spanned::get_ref)) {
            (Part::Value, Some(format), _) => *format.get_ref(),
            (Part::Value, None, _) if self.function.is_some() => Encoding::Bytes,
            (Part::Value, None, _) => usual,
            (Part::Key, _, Some(&KeyFormatName::Encoded(encoding))) => encoding,
            (Part::Key, Some(format), None) if *format.get_ref() == Encoding::Debezium => {
                Encoding::Debezium
            }
            (Part::Key, ..) => Encoding::Text,
        }
    }

    /// Adds the schemas that it has in files.
    pub fn load_schemas(
        &self,
        schemas: &mut Schemas,
        read: &mut dyn FnMut(&str) -> Result<String>,
    ) -> Result<(), Diagnostic> {
        for (part, name) in [Part::Key, Part::Value].into_iter().zip(self.schemas) {
            if let Some(name) = name
                && let SchemaSettings { file: Some(file), references, message, .. } =
                    &name.get_ref().0
                && let Some(kind) = self.encoding(part, Encoding::Json).schema_kind()
            {
                let schema =
                    SchemaText::read(kind, file, references, read).and_then(SchemaText::compile);
                let schema =
                    schema.and_then(|it| it.check_message(message.as_deref()).map(|()| it));
                schemas.insert(
                    name.span().start,
                    schema.map_err(|error| Diagnostic::caused(name, &error))?,
                );
            }
        }
        Ok(())
    }

    pub fn coding(
        &self,
        usual: Encoding,
        windows: Option<KeyWindow>,
        schemas: &Schemas,
    ) -> Result<TopicCoding, Diagnostic> {
        let coding = TopicCoding {
            topic: self.topic.get_ref().0.clone(),
            key: self.part(Part::Key, usual, schemas)?,
            value: self.part(Part::Value, usual, schemas)?,
            is_framed: self.is_framed(),
            naming: self.naming,
            delimiter: self.delimiter.as_ref().map_or(b',', |it| it.get_ref().0),
            windows,
            is_custom: self.function.is_some(),
        };
        self.check(&coding).map(|()| coding)
    }

    fn is_framed(&self) -> bool {
        self.registry.as_ref().is_none_or(|it| *it.get_ref())
    }

    fn part(&self, part: Part, usual: Encoding, schemas: &Schemas) -> Result<Coding, Diagnostic> {
        let (encoding, name, types) =
            (self.encoding(part, usual), self.schemas[part as usize], self.columns[part as usize]);
        let columns = types.as_ref().map(columns).transpose()?;
        let Some(kind) = encoding.schema_kind() else {
            forbid(
                name,
                &format!("the format `{encoding}` has no schema"),
                "remove this, or use \"avro\" or \"protobuf\"",
            )?;
            return Ok(Coding { columns, ..encoding.into() });
        };
        let none = SchemaSettings::default();
        let SchemaSettings { message, subject, version, id, .. } =
            name.as_ref().map_or(&none, |it| &it.get_ref().0);
        let wanted = subject
            .clone()
            .map(|subject| Wanted::Subject { subject, version: *version })
            .or(id.map(Wanted::Id));
        let mut schema = name.as_ref().and_then(|name| schemas.get(&name.span().start)).cloned();
        let fields = schema
            .as_ref()
            .filter(|_| self.is_sink && part == Part::Value)
            .and_then(|it| it.fields(message.as_deref()));
        if let (Some(fields), Some(columns), Some(place)) = (fields, &columns, name)
            && let Some((stray, _)) = columns
                .iter()
                .find(|it| !fields.iter().any(|field| field.eq_ignore_ascii_case(&it.0)))
        {
            return Err(Diagnostic::at(
                place,
                format!("this schema has no field for the column `{stray}`"),
            )
            .with_help(format!("it has `{}`", fields.join("`, `"))));
        }
        if let (None, None, Some(columns), Some(place)) = (&schema, &wanted, &columns, types)
            && (self.is_sink || !self.is_framed())
        {
            let made = SchemaText::of(kind, columns, message.as_deref(), part == Part::Key)
                .and_then(SchemaText::compile);
            schema = Some(made.map_err(|error| Diagnostic::caused(place, &error))?);
        }
        if let Some(registry) =
            self.registry.as_ref().filter(|_| !self.is_framed() && schema.is_none())
        {
            let setting = if part == Part::Key { "key-schema" } else { "schema" };
            return Err(Diagnostic::at(
                registry,
                format!("with no registry, {kind} needs a schema from a file"),
            )
            .with_help(format!("add `{setting} = \"FILE\"`")));
        }
        Ok(Coding { encoding, schema, wanted, message: message.clone(), columns })
    }

    fn check(&self, coding: &TopicCoding) -> Result<(), Diagnostic> {
        let (remove, encodings) = ("remove this", [coding.key.encoding, coding.value.encoding]);
        if !encodings.contains(&Encoding::Csv) {
            forbid(self.delimiter, "only the format `csv` has a delimiter", remove)?;
        }
        if encodings.iter().all(|it| it.schema_kind().is_none()) {
            forbid(self.registry, "only Avro and Protobuf use a registry", remove)?;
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
        let [keys, values] = [&coding.key, &coding.value].map(|it| it.columns.as_deref());
        if values.is_none() && !self.is_sink {
            forbid(
                self.columns[0],
                "the key's columns go in a row with the value's",
                "add `columns`",
            )?;
        }
        if values.is_some_and(|it| it.len() != 1) && coding.holds_one_value() {
            forbid(
                self.columns[1],
                &format!("the format `{}` holds one column", coding.value.encoding),
                "use another",
            )?;
        }
        if keys.is_some_and(|it| {
            it.is_empty()
                || (it.len() > 1
                    && matches!(encodings[0], Encoding::Long | Encoding::Int | Encoding::Double))
        }) {
            forbid(
                self.columns[0],
                &format!("a key of the format `{}` cannot hold these columns", encodings[0]),
                "use \"json\"",
            )?;
        }
        let mut shared = keys
            .into_iter()
            .flatten()
            .filter(|key| values.into_iter().flatten().any(|it| it.0 == key.0));
        match shared.next().filter(|_| !self.is_sink) {
            Some((name, _)) => forbid(
                self.columns[0],
                &format!("the value has a column `{name}` too"),
                "rename one",
            ),
            None => Ok(()),
        }
    }
}

fn columns(types: &Types) -> Result<Columns, Diagnostic> {
    let columns = Columns::from_iter(types.get_ref().clone());
    Type::Struct(columns.clone()).checked().map_err(|error| Diagnostic::caused(types, &error))?;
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
