//! Maps Protobuf's types to SQL's, and generates a Protobuf schema from SQL's types.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use prost_reflect::Kind;

use super::ProtobufSchema;
use super::messages::{
    DATE, DECIMAL, Field, FieldKind, FieldShape, Meaning, MessageId, TIME_OF_DAY, TIMESTAMP,
};
use crate::diagnostic::excerpt;
use crate::identifier::FieldName;
use crate::types::{Columns, Type, count_part};

/// What ksqlDB calls a message whose schema it has generated.
const DEFAULT_NAME: &str = "ConnectDefault1";

/// How many digits the largest `uint64` has.
const UINT64_DIGITS: u32 = 20;

impl ProtobufSchema {
    pub fn sql_type(&self, message: MessageId) -> Result<Type> {
        self.type_of_kind(&FieldKind::Message(message), 1, &[], &mut 0)
    }

    /// `outer` has the messages that the field is inside.
    fn type_of_field(
        &self,
        field: &Field,
        depth: usize,
        outer: &[MessageId],
        parts: &mut usize,
    ) -> Result<Type> {
        match (&field.shape, &field.kind) {
            (FieldShape::Map, &FieldKind::Message(entry)) => {
                let (_, values) =
                    self.messages[entry].fields.get(1).context("a map has no values")?;
                Ok(Type::Map(self.type_of_kind(&values.kind, depth + 1, outer, parts)?.into()))
            }
            (FieldShape::List { .. }, kind) => {
                Ok(Type::Array(self.type_of_kind(kind, depth + 1, outer, parts)?.into()))
            }
            (_, kind) => self.type_of_kind(kind, depth, outer, parts),
        }
    }

    fn type_of_kind(
        &self,
        kind: &FieldKind,
        depth: usize,
        outer: &[MessageId],
        parts: &mut usize,
    ) -> Result<Type> {
        count_part(depth, parts)?;
        let id = match kind {
            FieldKind::Scalar(kind) => return Ok(type_of_scalar(kind)),
            FieldKind::Enum(..) => return Ok(Type::Text),
            FieldKind::Message(id) if outer.contains(id) => return Ok(Type::Any),
            FieldKind::Message(id) => *id,
        };
        let message = &self.messages[id];
        let path = [outer, &[id]].concat();
        Ok(match message.meaning {
            Meaning::Timestamp => Type::Timestamp(9),
            Meaning::Date => Type::Date,
            // Each decimal has a scale of its own, and only text keeps that.
            Meaning::Decimal | Meaning::Json => Type::Text,
            Meaning::Wrapper => {
                self.type_of_field(&message.fields[0].1, depth + 1, &path, parts)?
            }
            Meaning::Object | Meaning::TimeOfDay => {
                let fields = message.fields.iter().map(|(name, field)| {
                    let kind = self.type_of_field(field, depth + 1, &path, parts);
                    Ok((
                        name.to_uppercase(),
                        kind.with_context(|| format!("`{}`", FieldName(name)))?,
                    ))
                });
                Type::of_fields(fields.collect::<Result<_>>()?)
            }
        })
    }
}

fn type_of_scalar(kind: &Kind) -> Type {
    match kind {
        Kind::Bool => Type::Boolean,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Type::Int,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Type::BigInt,
        Kind::Uint64 | Kind::Fixed64 => Type::Decimal(UINT64_DIGITS, 0),
        Kind::Float | Kind::Double => Type::Double,
        Kind::Bytes => Type::Bytes,
        Kind::String | Kind::Enum(_) | Kind::Message(_) => Type::Text,
    }
}

/// Generates a schema whose fields are numbered in the order of the columns. With `has_nulls`, a field that is
/// unset is null. Otherwise it is zero, as is usual in proto3.
pub fn generate(columns: &Columns, name: Option<&str>, has_nulls: bool) -> Result<String> {
    let name = name.unwrap_or(DEFAULT_NAME);
    name.split('.').try_for_each(check_name)?;
    let (package, name) = match name.rsplit_once('.') {
        Some((package, name)) => (Some(package), name),
        None => (None, name),
    };
    let mut imports = BTreeSet::new();
    let body = generate_message(name, columns, has_nulls, &mut imports)?;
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
    has_nulls: bool,
    imports: &mut BTreeSet<&'static str>,
) -> Result<String> {
    let mut text = format!("message {name} {{\n");
    for (number, (field, kind)) in (1..).zip(columns) {
        check_name(field)?;
        let (before, item, after) = match kind {
            Type::Array(item) => ("repeated ", &**item, ""),
            Type::Map(item) => ("map<string, ", &**item, ">"),
            plain => (if has_nulls { "optional " } else { "" }, plain, ""),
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
            Type::Text | Type::Any => "string".into(),
            Type::Bytes => "bytes".into(),
            Type::Decimal(..) => imported(DECIMAL, "confluent/type/decimal.proto"),
            Type::Time(_) => imported(TIME_OF_DAY, "google/type/timeofday.proto"),
            Type::Timestamp(_) => imported(TIMESTAMP, "google/protobuf/timestamp.proto"),
            Type::Date => imported(DATE, "google/type/date.proto"),
            Type::Struct(fields) => {
                let inner = format!("{field}Struct");
                text += &generate_message(&inner, fields, has_nulls, imports)?;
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
