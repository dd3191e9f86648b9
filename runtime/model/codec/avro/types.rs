//! Maps Avro's types to SQL's, and generates an Avro schema from SQL's types.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{AvroSchema, Kind, Logical, TypeId};
use crate::identifier::FieldName;
use crate::types::{Columns, MAX_PRECISION, Type, count_part};
use crate::value::TemporalKind;

/// What ksqlDB calls a record whose schema it has generated.
const DEFAULT_NAME: &str = "io.confluent.ksql.avro_schemas.KsqlDataSourceSchema";

impl AvroSchema {
    pub fn sql_type(&self) -> Result<Type> {
        self.type_of(self.root, &[], &mut 0)
    }

    /// `outer` has the types that this one is inside.
    fn type_of(&self, id: TypeId, outer: &[TypeId], parts: &mut usize) -> Result<Type> {
        let is_null = |id| matches!(self[id].kind, Kind::Null);
        if let Kind::Union { branches, has_choice: false } = &self[id].kind
            && let Some(&(_, only)) = branches.iter().find(|&&(_, id)| !is_null(id))
        {
            return self.type_of(only, outer, parts);
        }
        count_part(outer.len() + 1, parts)?;
        let path = [outer, &[id]].concat();
        let mut structure = |members: &mut dyn Iterator<Item = (&String, TypeId)>| {
            let fields = members.map(|(name, id)| {
                let kind = self
                    .type_of(id, &path, parts)
                    .with_context(|| format!("`{}`", FieldName(name)));
                Ok((name.to_uppercase(), kind?))
            });
            fields.collect::<Result<_>>().map(Type::of_fields)
        };
        Ok(match (self[id].logical, &self[id].kind) {
            _ if outer.contains(&id) => Type::Any,
            (Some(Logical::Decimal { precision, scale }), _) if precision <= MAX_PRECISION => {
                Type::Decimal(precision, scale)
            }
            (Some(Logical::Time(time)), _) => match time.kind {
                TemporalKind::Date => Type::Date,
                TemporalKind::Time => Type::Time(time.digits),
                TemporalKind::Instant | TemporalKind::LocalInstant => Type::Timestamp(time.digits),
            },
            (
                Some(
                    Logical::Decimal { .. }
                    | Logical::BigDecimal
                    | Logical::Uuid
                    | Logical::Duration,
                ),
                _,
            )
            | (_, Kind::Null | Kind::String | Kind::Enum { .. }) => Type::Text,
            (_, Kind::Boolean) => Type::Boolean,
            (_, Kind::Int) => Type::Int,
            (_, Kind::Long) => Type::BigInt,
            (_, Kind::Float | Kind::Double) => Type::Double,
            (_, Kind::Bytes | Kind::Fixed(_)) => Type::Bytes,
            (_, &Kind::Array(item)) => Type::Array(self.type_of(item, &path, parts)?.into()),
            (_, &Kind::Map(item)) => Type::Map(self.type_of(item, &path, parts)?.into()),
            (_, Kind::Record(fields)) => {
                structure(&mut fields.iter().map(|(name, field)| (name, field.of)))?
            }
            (_, Kind::Union { branches, .. }) => structure(
                &mut branches.iter().map(|(name, id)| (name, *id)).filter(|&(_, id)| !is_null(id)),
            )?,
        })
    }
}

/// Generates a schema in which everything may be null, as ksqlDB does.
pub fn generate(columns: &Columns, name: Option<&str>, is_key: bool) -> String {
    let name = name.unwrap_or(DEFAULT_NAME);
    let schema = match &columns[..] {
        [(_, only)] if is_key => generate_type(only, name),
        _ => generate_record(columns, name),
    };
    schema.to_string()
}

fn generate_record(columns: &Columns, name: &str) -> Value {
    let fields = columns.iter().map(|(field, kind)| {
        json!({"name": field, "type": ["null", generate_type(kind, &format!("{name}_{field}"))], "default": null})
    });
    json!({"type": "record", "name": name, "fields": Value::from_iter(fields)})
}

fn generate_type(kind: &Type, name: &str) -> Value {
    match kind {
        Type::Boolean => json!("boolean"),
        Type::Int => json!("int"),
        Type::BigInt => json!("long"),
        Type::Double => json!("double"),
        Type::Decimal(precision, scale) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Type::Text | Type::Any => json!("string"),
        Type::Bytes => json!("bytes"),
        Type::Timestamp(3) => json!({"type": "long", "logicalType": "timestamp-millis"}),
        Type::Timestamp(6) => json!({"type": "long", "logicalType": "timestamp-micros"}),
        Type::Timestamp(_) => json!({"type": "long", "logicalType": "timestamp-nanos"}),
        Type::Time(3) => json!({"type": "int", "logicalType": "time-millis"}),
        // Avro has no finer time of day.
        Type::Time(_) => json!({"type": "long", "logicalType": "time-micros"}),
        Type::Date => json!({"type": "int", "logicalType": "date"}),
        Type::Array(item) => json!({"type": "array", "items": ["null", generate_type(item, name)]}),
        Type::Map(item) => json!({"type": "map", "values": ["null", generate_type(item, name)]}),
        Type::Struct(fields) => generate_record(fields, name),
    }
}
