//! Maps Avro's types to SQL's, and generates an Avro schema from SQL's types.

use anyhow::{Context, Result, bail};
use apache_avro::Schema as AvroType;
use serde_json::{Value, json};

use super::{AvroSchema, TimeKind, time_kind_and_unit};
use crate::identifier::FieldName;
use crate::types::{Columns, MAX_PRECISION, Type, count_part};

/// What ksqlDB calls a record whose schema it has generated.
const DEFAULT_NAME: &str = "io.confluent.ksql.avro_schemas.KsqlDataSourceSchema";

impl AvroSchema {
    pub fn sql_type(&self) -> Result<Type> {
        self.type_of(self.root(), 1, &mut 0)
    }

    fn type_of(&self, avro_type: &AvroType, depth: usize, parts: &mut usize) -> Result<Type> {
        count_part(depth, parts)?;
        let branches = self
            .branches(self.follow(avro_type))
            .filter(|branch| !matches!(branch, AvroType::Null));
        let [avro_type] = Vec::from_iter(branches)[..] else {
            bail!("a union of other than one type and null has no SQL type")
        };
        let mut inner_type = |avro_type| self.type_of(avro_type, depth + 1, parts);
        Ok(match avro_type {
            AvroType::Boolean => Type::Boolean,
            AvroType::Int => Type::Int,
            AvroType::Long => Type::BigInt,
            AvroType::Float | AvroType::Double => Type::Double,
            AvroType::Bytes | AvroType::Fixed(_) => Type::Bytes,
            AvroType::Decimal(size) if size.precision.get() <= MAX_PRECISION as usize => {
                Type::Decimal(size.precision.get() as u32, size.scale as u32)
            }
            AvroType::Date => Type::Date,
            AvroType::Array(array) => Type::Array(inner_type(&array.items)?.into()),
            AvroType::Map(map) => Type::Map(inner_type(&map.types)?.into()),
            AvroType::Record(record) => {
                let fields = record.fields.iter().map(|field| {
                    let kind = inner_type(&field.schema)
                        .with_context(|| format!("`{}`", FieldName(&field.name)));
                    Ok((field.name.to_uppercase(), kind?))
                });
                Type::Struct(fields.collect::<Result<_>>()?)
            }
            _ if time_kind_and_unit(avro_type)
                .is_some_and(|(kind, _)| kind != TimeKind::TimeOfDay) =>
            {
                Type::Timestamp
            }
            _ => Type::Text,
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
        Type::Text => json!("string"),
        Type::Bytes => json!("bytes"),
        Type::Timestamp => json!({"type": "long", "logicalType": "timestamp-millis"}),
        Type::Date => json!({"type": "int", "logicalType": "date"}),
        Type::Array(item) => json!({"type": "array", "items": ["null", generate_type(item, name)]}),
        Type::Map(item) => json!({"type": "map", "values": ["null", generate_type(item, name)]}),
        Type::Struct(fields) => generate_record(fields, name),
    }
}
