//! Reads the properties of a `WITH (…)`, and translates those about formats into a manifest's settings.

use toml::Table;

use weir_model::codec::RecordPart;
use weir_model::diagnostic::nearest;
use weir_model::types::{Columns, Type};

use super::SqlResult;
use super::ast::{CreateFunction, Located, Property};
use super::catalog::Relation;

const FORMATS: [&str; 11] = [
    "JSON",
    "JSON_SR",
    "AVRO",
    "PROTOBUF",
    "AVRO_NOSR",
    "PROTOBUF_NOSR",
    "DELIMITED",
    "KAFKA",
    "DEBEZIUM",
    "TEXT",
    "NONE",
];

/// The properties of one statement. The statement takes those that it supports, and any others are refused.
pub struct Properties {
    remaining: Vec<Property>,
    /// The names that the statement has asked for, which are offered in place of an unknown name.
    supported: Vec<String>,
    pub location: Located<()>,
}

impl Properties {
    /// Fails if a property is given twice.
    pub fn new(all: &Located<Vec<Property>>) -> SqlResult<Self> {
        for (index, Property { name, .. }) in all.iter().enumerate() {
            if all[..index].iter().any(|earlier| earlier.name.inner == name.inner) {
                return Err(name.diagnostic(format!("{} is given twice", name.inner)));
            }
        }
        Ok(Self { remaining: all.inner.clone(), supported: Vec::new(), location: all.location() })
    }

    pub fn take(&mut self, name: &str) -> Option<Located<String>> {
        self.supported.push(name.into());
        let index = self.remaining.iter().position(|property| property.name.inner == name)?;
        Some(self.remaining.remove(index).value)
    }

    pub fn take_integer(&mut self, name: &str) -> SqlResult<Option<i64>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        value.parse().map(Some).map_err(|_| value.diagnostic(format!("{name} is a whole number")))
    }

    pub fn take_boolean(&mut self, name: &str) -> SqlResult<Option<bool>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        value
            .to_lowercase()
            .parse()
            .map(Some)
            .map_err(|_| value.diagnostic(format!("{name} is TRUE or FALSE")))
    }

    /// Takes a boolean property that is false by default.
    pub fn take_flag(&mut self, name: &str) -> SqlResult<bool> {
        Ok(self.take_boolean(name)?.unwrap_or(false))
    }

    /// Fails if any property has not been taken.
    pub fn finish(mut self) -> SqlResult<()> {
        let Some(Property { name, .. }) = self.remaining.pop() else { return Ok(()) };
        self.supported.sort();
        self.supported.dedup();
        let help = match (name.as_str(), nearest(&name, self.supported.iter().map(String::as_str)))
        {
            ("REPLICAS", _) => "the operator sets that, with --replication-factor".into(),
            ("KEY", _) => "write KEY or PRIMARY KEY after the column's type".into(),
            (_, Some(near)) => format!("did you mean {near}?"),
            _ => format!("this statement takes {}", self.supported.join(", ")),
        };
        Err(name.unsupported(format_args!("the property {}", name.inner)).with_help(help))
    }

    /// Takes the `property` that names a guest's function as the value's codec. The function goes in the
    /// relation's `setting`.
    pub fn take_custom_codec(
        &mut self,
        relation: &mut Relation,
        property: &str,
        setting: &str,
        functions: &[CreateFunction],
    ) -> SqlResult<()> {
        let Some(name) = self.take(property) else { return Ok(()) };
        let function = functions
            .iter()
            .find(|function| function.name.eq_ignore_ascii_case(&name) && !function.is_aggregate)
            .ok_or_else(|| {
                name.diagnostic("there is no such function")
                    .with_help("declare it before, with CREATE FUNCTION")
            })?;
        relation.settings.insert(setting.into(), function.export.clone().into());
        relation.settings.insert("component".into(), function.component.inner.clone().into());
        relation.value_format = "CUSTOM".into();
        Ok(())
    }

    /// Sets a relation's formats, and those of their settings that do not depend on the columns.
    /// [`set_encodings`] adds the rest.
    pub fn take_formats(&mut self, relation: &mut Relation) -> SqlResult<()> {
        let both = self.take("FORMAT");
        let key = self.take("KEY_FORMAT").or(both.clone());
        let value = self.take("VALUE_FORMAT").or(both);
        if let Some(value) = value {
            relation.value_format = format_name(&value)?;
        }
        match key {
            Some(key) => relation.key_format = format_name(&key)?,
            None if relation.value_format == "DEBEZIUM" => relation.key_format = "DEBEZIUM".into(),
            None => {}
        }
        let formats = [&relation.key_format, &relation.value_format];
        if formats.iter().any(|format| format.ends_with("_NOSR")) {
            if formats
                .iter()
                .any(|format| matches!(format.as_str(), "AVRO" | "PROTOBUF" | "JSON_SR"))
            {
                return Err(self.location.unsupported("a registry for only one of key and value"));
            }
            relation.settings.insert("registry".into(), false.into());
        }
        if let Some(given) = self.take("VALUE_DELIMITER") {
            let delimiter = match given.to_ascii_uppercase().as_str() {
                "TAB" => "\t",
                "SPACE" => " ",
                _ => given.as_str(),
            };
            relation.settings.insert("delimiter".into(), delimiter.into());
        }
        for (part, setting) in [("KEY", "key-schema"), ("VALUE", "schema")] {
            let schema = self.take_schema(part)?;
            if !schema.is_empty() {
                relation.settings.insert(setting.into(), schema.into());
            }
        }
        Ok(())
    }

    /// Takes the properties that identify the schema of `part`, which is `KEY` or `VALUE`.
    fn take_schema(&mut self, part: &str) -> SqlResult<Table> {
        let mut schema = Table::new();
        for (property, setting) in
            [("FILE", "file"), ("SUBJECT", "subject"), ("FULL_NAME", "message")]
        {
            if let Some(value) = self.take(&format!("{part}_SCHEMA_{property}")) {
                schema.insert(setting.into(), value.inner.into());
            }
        }
        if let Some(id) = self.take_integer(&format!("{part}_SCHEMA_ID"))? {
            schema.insert("id".into(), id.into());
        }
        Ok(schema)
    }
}

/// Checks the name of a format, and returns it in upper case.
fn format_name(given: &Located<String>) -> SqlResult<String> {
    let name = given.to_uppercase();
    if !FORMATS.contains(&name.as_str()) {
        return Err(given
            .unsupported(format_args!("the format {name}"))
            .with_help(format!("use one of {}", FORMATS.join(", "))));
    }
    Ok(name)
}

/// The manifest's name for a SQL format with these columns, or `None` if the format cannot hold them.
pub fn encoding(format: &str, part: RecordPart, columns: &Columns) -> Option<&'static str> {
    Some(match (format, &columns[..]) {
        (_, []) if part == RecordPart::Key => "text",
        ("JSON", _) => "json",
        ("JSON_SR", _) => "json-schema",
        ("AVRO" | "AVRO_NOSR", _) => "avro",
        ("PROTOBUF" | "PROTOBUF_NOSR", _) => "protobuf",
        ("DELIMITED", _) => "csv",
        ("DEBEZIUM", _) => "debezium",
        ("TEXT", _) | ("KAFKA", [(_, Type::Text)]) => "text",
        ("CUSTOM", _) | ("KAFKA", [(_, Type::Bytes)]) => "bytes",
        ("KAFKA", [(_, Type::Int)]) => "int",
        ("KAFKA", [(_, Type::BigInt | Type::Timestamp(3))]) => "long",
        ("KAFKA", [(_, Type::Double)]) => "double",
        _ => return None,
    })
}

/// Adds the settings `key-format` and `format`, which depend on the relation's columns.
pub fn set_encodings(relation: &mut Relation, location: &Located<()>) -> SqlResult<()> {
    for (part, format, setting) in [
        (RecordPart::Key, &relation.key_format, "key-format"),
        (RecordPart::Value, &relation.value_format, "format"),
    ] {
        let name = encoding(format, part, &relation.columns_of(part)).ok_or_else(|| {
            location.diagnostic(format!("the format {format} cannot hold the columns of this {part}")).with_help(format!(
                "NONE holds none, and KAFKA one INT, BIGINT, DOUBLE, VARCHAR or BYTES; for more, set {}_FORMAT='JSON'",
                part.to_string().to_uppercase()
            ))
        })?;
        relation.settings.insert(setting.into(), name.into());
    }
    Ok(())
}
