//! Maps Protobuf's types to SQL's, and generates a Protobuf schema from SQL's types.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::{DATE, DECIMAL, TIMESTAMP, has_special_json, wrapped_field};
use crate::diagnostic::excerpt;
use crate::identifier::FieldName;
use crate::types::{Columns, Type, count_part};

/// What ksqlDB calls a message whose schema it has generated.
const DEFAULT_NAME: &str = "ConnectDefault1";

/// How many digits the largest `uint64` has.
const UINT64_DIGITS: u32 = 20;

pub fn sql_type(message: &MessageDescriptor) -> Result<Type> {
    type_of_kind(&Kind::Message(message.clone()), 1, &mut 0)
}

fn type_of_field(field: &FieldDescriptor, depth: usize, parts: &mut usize) -> Result<Type> {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => Ok(Type::Map(
            type_of_kind(&entry.map_entry_value_field().kind(), depth + 1, parts)?.into(),
        )),
        kind if field.is_list() => Ok(Type::Array(type_of_kind(&kind, depth + 1, parts)?.into())),
        kind => type_of_kind(&kind, depth, parts),
    }
}

fn type_of_kind(kind: &Kind, depth: usize, parts: &mut usize) -> Result<Type> {
    count_part(depth, parts)?;
    Ok(match kind {
        Kind::Bool => Type::Boolean,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Type::Int,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Type::BigInt,
        Kind::Uint64 | Kind::Fixed64 => Type::Decimal(UINT64_DIGITS, 0),
        Kind::Float | Kind::Double => Type::Double,
        Kind::String | Kind::Enum(_) => Type::Text,
        Kind::Bytes => Type::Bytes,
        Kind::Message(message) => match message.full_name() {
            TIMESTAMP => Type::Timestamp,
            DATE => Type::Date,
            // Each decimal has a scale of its own, and only text keeps that.
            name if name == DECIMAL || has_special_json(message) => Type::Text,
            _ if let Some(only) = wrapped_field(message) => type_of_field(&only, depth + 1, parts)?,
            _ => {
                let fields = message.fields().map(|field| {
                    let kind = type_of_field(&field, depth + 1, parts)
                        .with_context(|| format!("`{}`", FieldName(field.name())));
                    Ok((field.name().to_uppercase(), kind?))
                });
                Type::Struct(fields.collect::<Result<_>>()?)
            }
        },
    })
}

/// Generates a schema whose fields are numbered in the order of the columns, and can all be null.
pub fn generate(columns: &Columns, name: Option<&str>) -> Result<String> {
    let name = name.unwrap_or(DEFAULT_NAME);
    name.split('.').try_for_each(check_name)?;
    let (package, name) = match name.rsplit_once('.') {
        Some((package, name)) => (Some(package), name),
        None => (None, name),
    };
    let mut imports = BTreeSet::new();
    let body = generate_message(name, columns, &mut imports)?;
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

/// Generates the text of a message, and adds the files that it needs to `imports`.
fn generate_message(
    name: &str,
    columns: &Columns,
    imports: &mut BTreeSet<&'static str>,
) -> Result<String> {
    let mut text = format!("message {name} {{\n");
    for (number, (field, kind)) in (1..).zip(columns) {
        check_name(field)?;
        let (before, item, after) = match kind {
            Type::Array(item) => ("repeated ", &**item, ""),
            Type::Map(item) => ("map<string, ", &**item, ">"),
            plain => ("optional ", plain, ""),
        };
        let mut imported = |name: &str, file| {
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
            Type::Decimal(..) => imported(DECIMAL, "confluent/type/decimal.proto"),
            Type::Timestamp => imported(TIMESTAMP, "google/protobuf/timestamp.proto"),
            Type::Date => imported(DATE, "google/type/date.proto"),
            Type::Struct(fields) => {
                let inner = format!("{field}Struct");
                text += &generate_message(&inner, fields, imports)?;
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
