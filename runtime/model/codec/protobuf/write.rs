//! Builds a message from JSON. A field that is null or absent is left unset.

use anyhow::{Context, Result, anyhow, bail, ensure};
use prost_reflect::{Cardinality, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};

use super::{DATE, DECIMAL, TIMESTAMP, has_special_json, wrapped_field};
use crate::codec::budget::Budget;
use crate::diagnostic::excerpt;
use crate::identifier::FieldName;
use crate::json;
use crate::types::moment::{self, SECOND};
use crate::types::{decimal, parse_integer};

pub fn message(
    descriptor: &MessageDescriptor,
    json: &str,
    budget: &mut Budget,
    depth: usize,
) -> Result<DynamicMessage> {
    let mut built = DynamicMessage::new(descriptor.clone());
    let mut set = |name, value| built.try_set_field_by_name(name, value);
    match descriptor.full_name() {
        TIMESTAMP => {
            let nanos = moment::instant(json)?;
            set("seconds", Value::I64(nanos.div_euclid(SECOND).try_into()?))?;
            set("nanos", Value::I32(nanos.rem_euclid(SECOND).try_into()?))?;
        }
        DECIMAL => {
            let number = decimal::parse(json)?;
            let (digits, scale) = number.as_bigint_and_exponent();
            set("value", Value::Bytes(digits.to_signed_bytes_be().into()))?;
            set("precision", Value::U32(number.digits().try_into()?))?;
            set("scale", Value::I32(scale.try_into()?))?;
        }
        DATE => {
            let date = moment::date(moment::days(json)?.into())?;
            set("year", Value::I32(date.year().into()))?;
            set("month", Value::I32(date.month().into()))?;
            set("day", Value::I32(date.day().into()))?;
        }
        _ if has_special_json(descriptor) => {
            let mut text = serde_json::Deserializer::from_str(json);
            return Ok(DynamicMessage::deserialize(descriptor.clone(), &mut text)?);
        }
        _ if let Some(only) = wrapped_field(descriptor) => {
            set("value", field(&only, json, budget, depth + 1)?)?
        }
        _ => set_fields(&mut built, descriptor, json, budget, depth + 1)?,
    }
    Ok(built)
}

/// Sets the fields of an ordinary message from the members of an object.
fn set_fields(
    built: &mut DynamicMessage,
    descriptor: &MessageDescriptor,
    json: &str,
    budget: &mut Budget,
    depth: usize,
) -> Result<()> {
    let fields = Vec::from_iter(descriptor.fields());
    let found =
        json::members(json)?.match_names_strictly(fields.iter().map(FieldDescriptor::name))?;
    for (own, json) in fields.iter().zip(found) {
        let mut set = || {
            let Some(json) = json.filter(|&json| json != "null") else {
                ensure!(own.cardinality() != Cardinality::Required, "it is required");
                return budget.spend(depth);
            };
            let alternatives =
                own.containing_oneof().into_iter().flat_map(|oneof| Vec::from_iter(oneof.fields()));
            if let Some(other) = alternatives.into_iter().find(|other| built.has_field(other)) {
                bail!("`{}` is set too, and they are of one `oneof`", other.name());
            }
            Ok(built.try_set_field(own, field(own, json, budget, depth)?)?)
        };
        set().with_context(|| format!("`{}`", FieldName(own.name())))?;
    }
    Ok(())
}

/// Builds the value of a field, which may be a map or a list.
fn field(own: &FieldDescriptor, json: &str, budget: &mut Budget, depth: usize) -> Result<Value> {
    let mut one = |kind: &Kind, json: &str| single_value(kind, json, budget, depth);
    match own.kind() {
        Kind::Message(entry) if own.is_map() => {
            let keys = entry.map_entry_key_field().kind();
            let items = entry.map_entry_value_field().kind();
            let entries = json::members(json)?.0.into_iter().map(|(key, item)| {
                let key = one(&keys, &serde_json::to_string(&key)?)?.into_map_key();
                Ok((key.context("a map cannot have such a key")?, one(&items, item)?))
            });
            entries.collect::<Result<_>>().map(Value::Map)
        }
        kind if own.is_list() => {
            let items = json::elements(json)?.into_iter().map(|item| one(&kind, item));
            items.collect::<Result<_>>().map(Value::List)
        }
        kind => one(&kind, json),
    }
}

/// Builds one value: that of a plain field, an element of a list, or a key or a value of a map.
fn single_value(kind: &Kind, json: &str, budget: &mut Budget, depth: usize) -> Result<Value> {
    budget.spend(depth)?;
    ensure!(json != "null", "Protobuf has no null in a list or a map");
    let text = || json::text(json);
    let value = match kind {
        Kind::Bool => text()?.parse().ok().map(Value::Bool),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => parse_integer(json).map(Value::I32),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => parse_integer(json).map(Value::I64),
        Kind::Uint32 | Kind::Fixed32 => parse_integer(json).map(Value::U32),
        Kind::Uint64 | Kind::Fixed64 => parse_integer(json).map(Value::U64),
        Kind::Float => text()?.parse().ok().map(Value::F32),
        Kind::Double => text()?.parse().ok().map(Value::F64),
        Kind::String => Some(Value::String(text()?.into())),
        Kind::Bytes => Some(Value::Bytes(json::bytes(json)?.into())),
        Kind::Enum(known) => {
            let named = known.get_value_by_name(&text()?).map(|value| value.number());
            named.or_else(|| parse_integer(json)).map(Value::EnumNumber)
        }
        Kind::Message(inner) => Some(Value::Message(message(inner, json, budget, depth)?)),
    };
    value.ok_or_else(|| anyhow!("{} is not of the type {kind:?}", excerpt(json)))
}
