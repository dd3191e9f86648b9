//! Maps JSON Schema's types to SQL's, and generates a JSON Schema from SQL's types. Records are not checked against
//! their schema, which Confluent's serializers do not do by default either.

use anyhow::{Context, Result};
use serde_json::{Map, Value as Json, json};

use super::connect;
use super::schema_text::SchemaText;
use crate::identifier::FieldName;
use crate::types::{Columns, MAX_PRECISION, Type, count_part};
use crate::value::TemporalKind;

const CONNECT: &str = "org.apache.kafka.connect.data";

/// A schema, and each that it refers to with its name.
pub struct JsonSchema {
    root: Json,
    references: Vec<(String, Json)>,
}

impl JsonSchema {
    pub fn parse(source: &SchemaText) -> Result<Self> {
        let parse = |text: &str| serde_json::from_str(text).context("the JSON schema is not JSON");
        let references =
            source.references.iter().map(|(name, text)| Ok((name.clone(), parse(text)?)));
        Ok(Self { root: parse(&source.text)?, references: references.collect::<Result<_>>()? })
    }

    pub fn name(&self) -> Option<String> {
        self.root["title"].as_str().map(Into::into)
    }

    pub fn field_names(&self) -> Option<Vec<String>> {
        Some(self.root["properties"].as_object()?.keys().cloned().collect())
    }

    pub fn sql_type(&self) -> Result<Type> {
        self.type_of(&self.root, &self.root, &[], &mut 0)
    }

    /// `document` is what a `#` in a reference stands for, and `outer` has the schemas that this one is inside.
    fn type_of(
        &self,
        schema: &Json,
        document: &Json,
        outer: &[&Json],
        parts: &mut usize,
    ) -> Result<Type> {
        if outer.iter().any(|&own| std::ptr::eq(own, schema)) {
            return Ok(Type::Any);
        }
        // References and choices are in `outer` too, but are no levels of the type.
        count_part(
            1 + outer.iter().filter(|own| own.get("type").is_some()).count().max(outer.len() / 4),
            parts,
        )?;
        let path = [outer, &[schema]].concat();
        if let Some(reference) = schema["$ref"].as_str() {
            let (file, pointer) = reference.split_once('#').unwrap_or((reference, ""));
            let named =
                self.references.iter().find(|(name, _)| name == file).map(|(_, document)| document);
            let document = named.or(Some(document).filter(|_| file.is_empty()));
            let found = document.and_then(|document| Some((document.pointer(pointer)?, document)));
            return found.map_or(Ok(Type::Any), |(schema, document)| {
                self.type_of(schema, document, &path, parts)
            });
        }
        let mut inner = |schema| self.type_of(schema, document, &path, parts);
        if let Some(choices) =
            ["oneOf", "anyOf", "allOf"].iter().find_map(|word| schema[word].as_array())
        {
            match Vec::from_iter(choices.iter().filter(|choice| choice["type"] != "null"))[..] {
                [only] => return inner(only),
                _ if schema.get("properties").is_none() => return Ok(Type::Any),
                _ => {}
            }
        }
        let names =
            schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let [name] = Vec::from_iter(names.iter().filter(|&name| name != "null"))[..] else {
            return Ok(Type::Any);
        };
        Ok(match name.as_str().unwrap_or_default() {
            "boolean" => Type::Boolean,
            "string" if schema["connect.type"] == "bytes" => Type::Bytes,
            "string" => Type::Text,
            "integer" | "number" => number_type(schema, name == "integer"),
            "array" => Type::Array(inner(&schema["items"])?.into()),
            _ if let Some(properties) = schema["properties"].as_object() => {
                let mut properties = Vec::from_iter(properties);
                properties.sort_by_key(|(_, schema)| schema["connect.index"].as_u64());
                let fields = properties.into_iter().map(|(name, schema)| {
                    Ok((
                        name.to_uppercase(),
                        inner(schema).with_context(|| format!("`{}`", FieldName(name)))?,
                    ))
                });
                Type::of_fields(fields.collect::<Result<_>>()?)
            }
            "object" if schema["additionalProperties"].is_object() => {
                Type::Map(inner(&schema["additionalProperties"])?.into())
            }
            _ => Type::Any,
        })
    }
}

fn number_type(schema: &Json, is_integer: bool) -> Type {
    let title = schema["title"].as_str().unwrap_or_default();
    let parameter = |name: &str| {
        schema["connect.parameters"][name].as_str().and_then(|text| text.parse::<u32>().ok())
    };
    let precision =
        parameter("connect.decimal.precision").unwrap_or(MAX_PRECISION).clamp(1, MAX_PRECISION);
    match connect::time_type(title).filter(|_| title.starts_with(CONNECT)).map(|time| time.kind) {
        Some(TemporalKind::Date) => Type::Date,
        Some(TemporalKind::Time) => Type::TIME,
        Some(_) => Type::TIMESTAMP,
        None if let Some(scale) = parameter("scale").filter(|&scale| scale <= precision) => {
            Type::Decimal(precision, scale)
        }
        None if !is_integer => Type::Double,
        None if ["int8", "int16", "int32"].iter().any(|&small| schema["connect.type"] == small) => {
            Type::Int
        }
        None => Type::BigInt,
    }
}

/// Generates a schema in which everything may be null, with the attributes that Kafka Connect reads types from.
pub fn generate(columns: &Columns, name: Option<&str>, is_key: bool) -> String {
    let mut schema = match &columns[..] {
        [(_, only)] if is_key => generate_type(only),
        _ => generate_object(columns),
    };
    if let Some(name) = name {
        schema["title"] = name.into();
    }
    schema.to_string()
}

fn nullable(kind: &Type) -> Json {
    if *kind == Type::Any {
        json!({})
    } else {
        json!({"oneOf": [{"type": "null"}, generate_type(kind)]})
    }
}

fn generate_object(columns: &Columns) -> Json {
    let properties = columns.iter().enumerate().map(|(index, (name, kind))| {
        let mut schema = nullable(kind);
        schema["connect.index"] = index.into();
        (name.clone(), schema)
    });
    json!({"type": "object", "properties": Map::from_iter(properties)})
}

fn generate_type(kind: &Type) -> Json {
    let time = |name, size| json!({"type": "integer", "title": format!("{CONNECT}.{name}"), "connect.type": size, "connect.version": 1});
    match kind {
        Type::Any => json!({}),
        Type::Boolean => json!({"type": "boolean"}),
        Type::Int => json!({"type": "integer", "connect.type": "int32"}),
        Type::BigInt => json!({"type": "integer", "connect.type": "int64"}),
        Type::Timestamp(3) => time("Timestamp", "int64"),
        Type::Time(3) => time("Time", "int32"),
        Type::Date => time("Date", "int32"),
        Type::Double | Type::Timestamp(_) | Type::Time(_) => {
            json!({"type": "number", "connect.type": "float64"})
        }
        Type::Decimal(precision, scale) => json!({
            "type": "number", "title": format!("{CONNECT}.Decimal"), "connect.type": "bytes", "connect.version": 1,
            "connect.parameters": {"scale": scale.to_string(), "connect.decimal.precision": precision.to_string()},
        }),
        Type::Text => json!({"type": "string"}),
        Type::Bytes => json!({"type": "string", "connect.type": "bytes"}),
        Type::Array(item) => json!({"type": "array", "items": nullable(item)}),
        Type::Map(item) => {
            json!({"type": "object", "connect.type": "map", "additionalProperties": nullable(item)})
        }
        Type::Struct(fields) => generate_object(fields),
    }
}
