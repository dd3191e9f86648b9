//! Kafka Connect's schemas, and the logical types that it and Debezium name in them.

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::identifier::FieldName;
use crate::value::{Decimal, MAX_DIGITS, Temporal, TemporalKind, Timestamp, Value};

/// What is needed of a schema to read the JSON that `JsonConverter` writes with it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConnectSchema {
    /// The name of the field that has this schema.
    field: String,
    /// The name of a logical type.
    name: Option<String>,
    parameters: Option<Parameters>,
    fields: Vec<ConnectSchema>,
    items: Option<Box<ConnectSchema>>,
}

#[derive(Default, Deserialize)]
struct Parameters {
    scale: Option<serde_json::Value>,
}

/// How many of a struct's fields are searched for a field that is not at its usual index.
const MAX_FIELDS_SEARCHED: usize = 2000;

/// The kind and unit of the logical type for time that has this name.
pub fn time_type(name: &str) -> Option<Temporal> {
    use TemporalKind::{Date, Instant, LocalInstant, Time};
    let name = name
        .strip_prefix("io.debezium.time.")
        .or(name.strip_prefix("org.apache.kafka.connect.data."))?;
    Some(match name {
        "Date" => Temporal::new(Date, 0, 0),
        "Time" => Temporal::new(Time, 3, 0),
        "MicroTime" => Temporal::new(Time, 6, 0),
        "NanoTime" => Temporal::new(Time, 9, 0),
        "Timestamp" => Temporal { is_number: true, ..Temporal::new(Instant, 3, 0) },
        "MicroTimestamp" => Temporal::new(LocalInstant, 6, 0),
        "NanoTimestamp" => Temporal::new(LocalInstant, 9, 0),
        _ => return None,
    })
}

/// The time that a connector means by a count. It has several counts for PostgreSQL's `infinity` and `-infinity`.
pub fn time(unit: Temporal, count: i64) -> Value<'static> {
    /// What the infinite dates overflow to, give or take a day for the connector's time zone.
    const INFINITE_DAYS: [i64; 2] = [2_146_033_979, -2_147_472_691];

    let is_infinite = match unit.kind {
        TemporalKind::Date => INFINITE_DAYS.iter().any(|days| days.abs_diff(count) <= 1),
        _ => unit.is_instant() && [i64::MAX, i64::MIN].contains(&count),
    };
    let infinity = if count < 0 { Timestamp::NEGATIVE_INFINITY } else { Timestamp::INFINITY };
    Value::Temporal(if is_infinite {
        Temporal { nanos: infinity.as_nanos(), ..unit }
    } else {
        unit.with_count(count)
    })
}

/// Reads a decimal from its unscaled bytes, which JSON has in base64.
pub fn decimal(unscaled: Value, scale: Option<i64>) -> Result<Value<'static>> {
    let number = Decimal::from_bytes(&unscaled.into_bytes()?, scale.context("it has no scale")?);
    number
        .map(Value::Decimal)
        .with_context(|| format!("a decimal is over the limit of {MAX_DIGITS} digits"))
}

/// Reads Debezium's `VariableScaleDecimal`, which is an object of a `scale` and a `value`.
pub fn variable_scale_decimal(object: Value) -> Result<Value<'static>> {
    let mut members = object.into_members()?;
    let mut take =
        |wanted| members.iter_mut().find(|(name, _)| name == wanted).map(|(_, value)| value.take());
    decimal(
        take("value").context("it is not a decimal")?,
        take("scale").and_then(|scale| scale.as_integer()),
    )
}

impl ConnectSchema {
    /// Finds a field's schema by name. It is nearly always at the same index as the field is in the payload.
    pub fn field(&self, index: usize, name: &str) -> Option<&Self> {
        let usual = self.fields.get(index).into_iter();
        usual.chain(self.fields.iter().take(MAX_FIELDS_SEARCHED)).find(|field| field.field == name)
    }

    /// Gives JSON of this schema its logical types.
    pub fn read<'a>(&self, value: Value<'a>) -> Result<Value<'a>> {
        let name = self.name.as_deref().unwrap_or_default();
        Ok(match name {
            _ if value.is_null() || matches!(value, Value::Unchanged) => value,
            "io.debezium.data.VariableScaleDecimal" => variable_scale_decimal(value)?,
            "org.apache.kafka.connect.data.Decimal" => match value.scalar()? {
                unscaled @ Value::Text(_) => {
                    let scale =
                        self.parameters.as_ref().and_then(|parameters| parameters.scale.as_ref());
                    decimal(
                        unscaled,
                        scale.and_then(|scale| scale.as_i64().or(scale.as_str()?.parse().ok())),
                    )?
                }
                number => number,
            },
            _ if let Some(unit) = time_type(name) => {
                time(unit, value.as_integer().context("it is no whole number")?)
            }
            _ if value.is_object() && !self.fields.is_empty() => {
                let mut members = value.into_members()?;
                for (index, (name, value)) in members.iter_mut().enumerate() {
                    if let Some(field) = self.field(index, name) {
                        *value = field
                            .read(value.take())
                            .with_context(|| format!("`{}`", FieldName(name)))?;
                    }
                }
                Value::Object(members)
            }
            _ if let Some(items) = self.items.as_ref().filter(|_| value.is_array()) => {
                Value::Array(
                    value
                        .into_elements()?
                        .into_iter()
                        .map(|item| items.read(item))
                        .collect::<Result<_>>()?,
                )
            }
            _ => value,
        })
    }
}
