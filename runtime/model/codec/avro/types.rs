//! Between Avro's types and SQL's.

use anyhow::{Context, Result, bail};
use apache_avro::Schema as Node;
use serde_json::{Value, json};

use super::{Count, Schema, count_of};
use crate::fields::Name;
use crate::types::{Columns, MAX_PRECISION, Type, check_room};

/// What ksqlDB calls a record that it has made up.
const DEFAULT_NAME: &str = "io.confluent.ksql.avro_schemas.KsqlDataSourceSchema";

impl Schema {
    pub fn sql_type(&self) -> Result<Type> {
        self.type_of(self.root(), 1, &mut 0)
    }

    fn type_of(&self, node: &Node, depth: usize, parts: &mut usize) -> Result<Type> {
        check_room(depth, parts)?;
        let branches = self.branches(self.follow(node)).filter(|it| !matches!(it, Node::Null));
        let [node] = Vec::from_iter(branches)[..] else {
            bail!("a union of other than one type and null has no SQL type")
        };
        let mut within = |node| self.type_of(node, depth + 1, parts);
        Ok(match node {
            Node::Boolean => Type::Boolean,
            Node::Int => Type::Int,
            Node::Long => Type::BigInt,
            Node::Float | Node::Double => Type::Double,
            Node::Bytes | Node::Fixed(_) => Type::Bytes,
            Node::Decimal(size) if size.precision.get() <= MAX_PRECISION as usize => {
                Type::Decimal(size.precision.get() as u32, size.scale as u32)
            }
            Node::Date => Type::Date,
            Node::Array(array) => Type::Array(within(&array.items)?.into()),
            Node::Map(map) => Type::Map(within(&map.types)?.into()),
            Node::Record(record) => {
                let fields = record.fields.iter().map(|field| {
                    let kind =
                        within(&field.schema).with_context(|| format!("`{}`", Name(&field.name)));
                    Ok((field.name.to_uppercase(), kind?))
                });
                Type::Struct(fields.collect::<Result<_>>()?)
            }
            _ if count_of(node).is_some_and(|(count, _)| count != Count::TimeOfDay) => {
                Type::Timestamp
            }
            _ => Type::Text,
        })
    }
}

/// A schema in which everything may be null, as ksqlDB makes.
pub fn generate(columns: &Columns, name: Option<&str>, is_key: bool) -> String {
    let name = name.unwrap_or(DEFAULT_NAME);
    match &columns[..] {
        [(_, only)] if is_key => node(only, name),
        _ => record(columns, name),
    }
    .to_string()
}

fn record(columns: &Columns, name: &str) -> Value {
    let fields = columns.iter().map(|(field, kind)| {
        json!({"name": field, "type": ["null", node(kind, &format!("{name}_{field}"))], "default": null})
    });
    json!({"type": "record", "name": name, "fields": Value::from_iter(fields)})
}

fn node(kind: &Type, name: &str) -> Value {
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
        Type::Array(item) => json!({"type": "array", "items": ["null", node(item, name)]}),
        Type::Map(item) => json!({"type": "map", "values": ["null", node(item, name)]}),
        Type::Struct(fields) => record(fields, name),
    }
}
