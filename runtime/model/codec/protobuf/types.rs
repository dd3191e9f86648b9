//! Between Protobuf's types and SQL's.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::{DATE, DECIMAL, TIMESTAMP, has_own_json, wrapped};
use crate::diagnostic::excerpt;
use crate::fields::Name;
use crate::types::{Columns, Type, check_room};

/// What ksqlDB calls a message that it has made up.
const DEFAULT_NAME: &str = "ConnectDefault1";

pub fn sql_type(message: &MessageDescriptor) -> Result<Type> {
    of_kind(&Kind::Message(message.clone()), 1, &mut 0)
}

fn of_field(field: &FieldDescriptor, depth: usize, parts: &mut usize) -> Result<Type> {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            Ok(Type::Map(of_kind(&entry.map_entry_value_field().kind(), depth + 1, parts)?.into()))
        }
        kind if field.is_list() => Ok(Type::Array(of_kind(&kind, depth + 1, parts)?.into())),
        kind => of_kind(&kind, depth, parts),
    }
}

fn of_kind(kind: &Kind, depth: usize, parts: &mut usize) -> Result<Type> {
    check_room(depth, parts)?;
    Ok(match kind {
        Kind::Bool => Type::Boolean,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Type::Int,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Type::BigInt,
        Kind::Uint64 | Kind::Fixed64 => Type::Decimal(20, 0),
        Kind::Float | Kind::Double => Type::Double,
        Kind::String | Kind::Enum(_) => Type::Text,
        Kind::Bytes => Type::Bytes,
        Kind::Message(message) => match message.full_name() {
            TIMESTAMP => Type::Timestamp,
            DATE => Type::Date,
            // Each decimal has a scale of its own, and only text keeps that.
            name if name == DECIMAL || has_own_json(message) => Type::Text,
            _ if let Some(only) = wrapped(message) => of_field(&only, depth + 1, parts)?,
            _ => {
                let fields = message.fields().map(|field| {
                    let kind = of_field(&field, depth + 1, parts)
                        .with_context(|| format!("`{}`", Name(field.name())));
                    Ok((field.name().to_uppercase(), kind?))
                });
                Type::Struct(fields.collect::<Result<_>>()?)
            }
        },
    })
}

/// A schema whose fields are numbered in the order of the columns, and can all be null.
pub fn generate(columns: &Columns, name: Option<&str>) -> Result<String> {
    let name = name.unwrap_or(DEFAULT_NAME);
    name.split('.').try_for_each(check_name)?;
    let (package, name) = name.rsplit_once('.').map_or((None, name), |it| (Some(it.0), it.1));
    let mut imports = BTreeSet::new();
    let body = message(name, columns, &mut imports)?;
    let package = package.map(|name| format!("package {name};\n")).unwrap_or_default();
    let imports = String::from_iter(imports.iter().map(|file| format!("import \"{file}\";\n")));
    Ok(format!("syntax = \"proto3\";\n{package}{imports}\n{body}"))
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    ensure!(
        is_plain,
        "{} cannot be a name in Protobuf; use ASCII letters, digits and `_`",
        excerpt(name)
    );
    Ok(())
}

fn message(name: &str, columns: &Columns, imports: &mut BTreeSet<&'static str>) -> Result<String> {
    let mut text = format!("message {name} {{\n");
    for (number, (field, kind)) in (1..).zip(columns) {
        check_name(field)?;
        let (before, item, after) = match kind {
            Type::Array(item) => ("repeated ", &**item, ""),
            Type::Map(item) => ("map<string, ", &**item, ">"),
            plain => ("optional ", plain, ""),
        };
        let mut known = |name: &str, file| {
            imports.insert(file);
            format!(".{name}")
        };
        let item = match item {
            Type::Boolean => "bool".into(),
            Type::Int => "int32".into(),
            Type::BigInt => "int64".into(),
            Type::Double => "double".into(),
            Type::Text => "string".into(),
            Type::Bytes => "bytes".into(),
            Type::Decimal(..) => known(DECIMAL, "confluent/type/decimal.proto"),
            Type::Timestamp => known(TIMESTAMP, "google/protobuf/timestamp.proto"),
            Type::Date => known(DATE, "google/type/date.proto"),
            Type::Struct(fields) => {
                let inner = format!("{field}Struct");
                text += &message(&inner, fields, imports)?;
                inner
            }
            Type::Array(_) | Type::Map(_) => {
                anyhow::bail!(
                    "Protobuf cannot hold `{field}`, which is {kind}; put the inner one in a STRUCT"
                )
            }
        };
        writeln!(text, "  {before}{item}{after} {field} = {number};")?;
    }
    Ok(text + "}\n")
}
