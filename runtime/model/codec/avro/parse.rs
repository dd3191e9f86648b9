//! Parses a schema as Java's parser does for Confluent's tools: with comments, with any characters in a name,
//! and with a logical type that is not valid taken for the type beneath it.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;

use super::{AvroSchema, AvroType, Field, Kind, Logical, TypeId, short_name};
use crate::codec::connect;
use crate::codec::schema_text::SchemaText;
use crate::diagnostic::excerpt;
use crate::value::{MAX_DIGITS, Temporal, TemporalKind};

#[derive(Default)]
struct Parser {
    types: Vec<AvroType>,
    /// The named types so far, by full name.
    named: HashMap<String, TypeId>,
}

fn read_json(text: &str) -> Result<Json> {
    serde_json::from_reader(json_comments::StripComments::new(text.as_bytes()))
        .context("the Avro schema is not JSON")
}

/// The full name of the type that a schema's text defines.
pub fn name_in(text: &str) -> Result<String> {
    full_name(&read_json(text)?, "").context("the schema has no name to be referred to by")
}

fn full_name(schema: &Json, enclosing: &str) -> Option<String> {
    let name = schema["name"].as_str()?;
    Some(match schema["namespace"].as_str().unwrap_or(enclosing) {
        namespace if namespace.is_empty() || name.contains('.') => {
            name.trim_start_matches('.').into()
        }
        namespace => format!("{namespace}.{name}"),
    })
}

fn strings(list: &Json) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Json::as_str)
}

/// Refuses a name that is there twice.
fn check_distinct<'a>(what: &str, mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.find(|&name| !seen.insert(name)) {
        Some(name) => bail!("it has the {what} {} twice", excerpt(name)),
        None => Ok(()),
    }
}

impl AvroSchema {
    pub fn parse(source: &SchemaText) -> Result<Self> {
        let mut parser = Parser::default();
        let mut parse =
            |text| parser.parse(&read_json(text)?, "").context("the Avro schema is wrong");
        for (_, text) in &source.references {
            parse(text)?;
        }
        let root = parse(&source.text)?;
        Ok(Self { types: parser.types, root })
    }
}

impl Parser {
    fn add(&mut self, kind: Kind) -> TypeId {
        self.types.push(AvroType { kind, name: None, aliases: Vec::new(), logical: None });
        TypeId(self.types.len() - 1)
    }

    /// The JSON parser bounds how deep this recurses.
    fn parse(&mut self, schema: &Json, namespace: &str) -> Result<TypeId> {
        let name = match (schema, &schema["type"]) {
            (Json::String(name), _) | (_, Json::String(name)) => name.as_str(),
            (Json::Array(branches), _) => return self.union(branches, namespace),
            (_, inner @ (Json::Object(_) | Json::Array(_))) => return self.parse(inner, namespace),
            _ => bail!("{} is not a type", excerpt(&schema.to_string())),
        };
        let kind = match name {
            "null" => Kind::Null,
            "boolean" => Kind::Boolean,
            "int" => Kind::Int,
            "long" => Kind::Long,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "bytes" => Kind::Bytes,
            "string" => Kind::String,
            "array" if schema.is_object() => Kind::Array(self.parse(&schema["items"], namespace)?),
            "map" if schema.is_object() => Kind::Map(self.parse(&schema["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" if schema.is_object() => {
                return self.define(name, schema, namespace);
            }
            _ => {
                let found =
                    self.named.get(&format!("{namespace}.{name}")).filter(|_| !name.contains('.'));
                let found = found.or_else(|| self.named.get(name.trim_start_matches('.'))).copied();
                return found.with_context(|| format!("there is no type {}", excerpt(name)));
            }
        };
        let logical = logical_type(schema, &kind);
        let id = self.add(kind);
        self.types[id.0].logical = logical;
        Ok(id)
    }

    /// Parses a record, an enum or a fixed.
    fn define(&mut self, kind: &str, schema: &Json, enclosing: &str) -> Result<TypeId> {
        let name = full_name(schema, enclosing).with_context(|| format!("a {kind} has no name"))?;
        let id = self.add(Kind::Record(Vec::new()));
        self.types[id.0].name = Some(name.clone());
        // Two references may both define a type that they share.
        self.named.entry(name.clone()).or_insert(id);
        let kind = match kind {
            "fixed" => {
                let size = schema["size"].as_u64().and_then(|size| u32::try_from(size).ok());
                size.map(|size| Kind::Fixed(size as usize)).context("it has no size")
            }
            "enum" => {
                let default = schema["default"].as_str().map(Into::into);
                let symbols = strings(&schema["symbols"]).map(Into::into).collect();
                check_distinct("symbol", strings(&schema["symbols"]))
                    .map(|()| Kind::Enum { symbols, default })
            }
            _ => self.record(schema, name.rsplit_once('.').map_or("", |(namespace, _)| namespace)),
        };
        let kind = kind.with_context(|| excerpt(&name))?;
        let aliases = strings(&schema["aliases"]).map(|alias| short_name(alias).into()).collect();
        self.types[id.0] =
            AvroType { logical: logical_type(schema, &kind), kind, name: Some(name), aliases };
        Ok(id)
    }

    fn record(&mut self, schema: &Json, namespace: &str) -> Result<Kind> {
        let mut fields = Vec::<(String, Field)>::new();
        for field in schema["fields"].as_array().context("it has no list of fields")? {
            let name = field["name"].as_str().context("a field has no name")?;
            let of = self.parse(&field["type"], namespace).with_context(|| excerpt(name))?;
            let aliases = strings(&field["aliases"]).map(Into::into).collect();
            fields.push((
                name.into(),
                Field { of, aliases, default: field.get("default").map(Json::to_string) },
            ));
        }
        check_distinct("field", fields.iter().map(|(name, _)| name.as_str()))?;
        Ok(Kind::Record(fields))
    }

    fn union(&mut self, schemas: &[Json], namespace: &str) -> Result<TypeId> {
        let ids = schemas
            .iter()
            .map(|schema| self.parse(schema, namespace))
            .collect::<Result<Vec<_>>>()?;
        let full = Vec::from_iter(ids.iter().map(|id| {
            let AvroType { name, kind, .. } = &self.types[id.0];
            name.as_deref().unwrap_or(kind.name())
        }));
        ensure!(!full.contains(&"union"), "a union holds a union");
        check_distinct("branch", full.iter().copied())?;
        let is_short_enough =
            check_distinct("branch", full.iter().map(|name| short_name(name))).is_ok();
        let has_choice = full.iter().filter(|&&name| name != "null").count() > 1;
        let names = full
            .iter()
            .map(|&name| if is_short_enough { short_name(name) } else { name }.to_owned());
        let branches = names.zip(ids.iter().copied()).collect();
        Ok(self.add(Kind::Union { branches, has_choice }))
    }
}

fn logical_type(schema: &Json, kind: &Kind) -> Option<Logical> {
    use TemporalKind::{Date, Instant, LocalInstant, Time};
    let time = |kind, digits| Logical::Time(Temporal::new(kind, digits, 0));
    Some(match (schema["logicalType"].as_str().unwrap_or_default(), kind) {
        ("decimal", Kind::Bytes | Kind::Fixed(_)) => {
            let precision =
                schema["precision"].as_u64()?.try_into().ok().filter(|&precision| precision > 0)?;
            let scale = schema.get("scale").map_or(Some(0), Json::as_u64)?.try_into().ok()?;
            (scale <= MAX_DIGITS.min(precision)).then_some(Logical::Decimal { precision, scale })?
        }
        ("big-decimal", Kind::Bytes) => Logical::BigDecimal,
        ("uuid", Kind::Fixed(16)) => Logical::Uuid,
        ("duration", Kind::Fixed(12)) => Logical::Duration,
        ("date", Kind::Int) => time(Date, 0),
        ("time-millis", Kind::Int) => time(Time, 3),
        ("time-micros", Kind::Long) => time(Time, 6),
        ("timestamp-millis", Kind::Long) => {
            Logical::Time(Temporal { is_number: true, ..Temporal::new(Instant, 3, 0) })
        }
        ("timestamp-micros", Kind::Long) => time(Instant, 6),
        ("timestamp-nanos", Kind::Long) => time(Instant, 9),
        ("local-timestamp-millis", Kind::Long) => time(LocalInstant, 3),
        ("local-timestamp-micros", Kind::Long) => time(LocalInstant, 6),
        ("local-timestamp-nanos", Kind::Long) => time(LocalInstant, 9),
        (_, Kind::Int | Kind::Long) => {
            let time = connect::time_type(schema["connect.name"].as_str()?)?;
            Logical::ConnectTime(Temporal { is_number: true, ..time })
        }
        _ => return None,
    })
}
