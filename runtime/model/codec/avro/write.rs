//! Builds an Avro value from JSON, as a schema directs.

use anyhow::{Context, Result, anyhow, bail, ensure};
use apache_avro::schema::{InnerDecimalSchema, RecordField};
use apache_avro::types::Value;
use apache_avro::{Days, Decimal, Duration, Millis, Months, Schema as AvroType};

use super::{AvroSchema, DEFAULT_ATTRIBUTE, TimeKind, describe, fields_of, time_kind_and_unit};
use crate::codec::budget::Budget;
use crate::diagnostic::excerpt;
use crate::identifier::FieldName;
use crate::json;
use crate::types::{decimal, moment, parse_integer};

/// This many bytes of a default's JSON count as one value against the budget.
const DEFAULT_BYTES_PER_VALUE: usize = 16;

/// The most bytes of a `fixed` type that holds a decimal.
const MAX_FIXED_DECIMAL_BYTES: usize = 1024;

/// Builds the value of one record.
pub struct ValueBuilder<'a> {
    schema: &'a AvroSchema,
    budget: Budget,
    /// Whether the JSON is a default, in which a logical type is spelled as the type beneath it, and a byte
    /// as a character.
    is_default: bool,
}

impl<'a> ValueBuilder<'a> {
    pub fn new(schema: &'a AvroSchema) -> Self {
        Self { schema, budget: Budget::default(), is_default: false }
    }

    /// The value of a field's default, if the field has one.
    pub fn default_value(&mut self, field: &RecordField, depth: usize) -> Result<Option<Value>> {
        let was_default = std::mem::replace(&mut self.is_default, true);
        let default = field.custom_attributes.get(DEFAULT_ATTRIBUTE).map(ToString::to_string);
        self.budget.values +=
            default.as_ref().map_or(0, |text| text.len() / DEFAULT_BYTES_PER_VALUE);
        let value = default.map(|json| self.value(&json, &field.schema, depth)).transpose();
        self.is_default = was_default;
        value.context("its default")
    }

    pub fn value(&mut self, json: &str, avro_type: &AvroType, depth: usize) -> Result<Value> {
        self.budget.spend(depth)?;
        let avro_type = self.schema.follow(avro_type);
        let inner_depth = depth + 1;
        let wrong_type = || anyhow!("{} is not of the type {}", excerpt(json), describe(avro_type));
        Ok(match avro_type {
            AvroType::Union(_) => {
                let branches = (0..).zip(self.schema.branches(avro_type));
                let best = branches.min_by_key(|(_, branch)| self.mismatch(json, branch));
                let (number, branch) = best.ok_or_else(wrong_type)?;
                Value::Union(number, self.value(json, branch, depth)?.into())
            }
            AvroType::Null if json == "null" => Value::Null,
            _ if json == "null" => bail!("it is null, which the schema does not allow"),
            AvroType::Record(_) => self.record(json, avro_type, inner_depth)?,
            AvroType::Array(array) => {
                let items = json::elements(json).map_err(|_| wrong_type())?.into_iter();
                Value::Array(
                    items
                        .map(|item| self.value(item, &array.items, inner_depth))
                        .collect::<Result<_>>()?,
                )
            }
            AvroType::Map(map) => {
                let members = json::members(json).map_err(|_| wrong_type())?.0.into_iter();
                let members = members.map(|(name, item)| {
                    Ok((name.into(), self.value(item, &map.types, inner_depth)?))
                });
                Value::Map(members.collect::<Result<_>>()?)
            }
            _ => self.scalar(json, avro_type)?.ok_or_else(wrong_type)?,
        })
    }

    /// How badly a union's branch suits a value, as far as the value's top level shows. The lowest score wins.
    fn mismatch(&self, json: &str, branch: &AvroType) -> usize {
        const UNFIT: usize = 1 << 30;
        let is_text = matches!(
            branch,
            AvroType::String
                | AvroType::Enum(_)
                | AvroType::Uuid(_)
                | AvroType::Bytes
                | AvroType::Fixed(_)
        );
        match (json.as_bytes().first(), branch) {
            (Some(b'n'), AvroType::Null) | (Some(b'['), AvroType::Array(_)) => 0,
            (Some(b'n'), _) | (_, AvroType::Null) => UNFIT + 1,
            (Some(b'{'), AvroType::Map(_)) => 1,
            (Some(b'{'), AvroType::Record(record)) => json::members(json).map_or(UNFIT, |given| {
                let found = given.match_names(record.fields.iter().map(|field| &*field.name));
                let matched = found.iter().flatten().count();
                // Each member or field that has no partner costs more than taking the object as a map. One member
                // can match several fields that differ only in case.
                2 * (given.0.len().saturating_sub(matched) + found.len() - matched)
            }),
            (first, _) if matches!(self.scalar(json, branch), Ok(Some(_))) => {
                // Quoting that does not suit the type costs most. Float and bytes yield to double and string.
                let quoting_cost = if is_text == (first == Some(&b'"')) { 0 } else { 2 };
                let type_cost =
                    if matches!(branch, AvroType::Float | AvroType::Bytes) { 1 } else { 0 };
                quoting_cost + type_cost
            }
            _ => UNFIT,
        }
    }

    fn record(&mut self, json: &str, avro_type: &AvroType, depth: usize) -> Result<Value> {
        let fields = fields_of(avro_type);
        let given = json::members(json)?;
        let found = given.match_names_strictly(fields.iter().map(|field| &*field.name))?;
        let values = fields.iter().zip(found).map(|(field, json)| {
            let mut value = || match json {
                Some(json) => self.value(json, &field.schema, depth),
                None if let Some(default) = self.default_value(field, depth)? => Ok(default),
                None if field.is_nullable() => self.value("null", &field.schema, depth),
                None => bail!("it is missing, and the schema has no default for it"),
            };
            Ok((
                field.name.clone(),
                value().with_context(|| format!("`{}`", FieldName(&field.name)))?,
            ))
        });
        values.collect::<Result<_>>().map(Value::Record)
    }

    fn bytes(&self, json: &str) -> Result<Vec<u8>> {
        if self.is_default {
            Ok(json::text(json)?.chars().map(u8::try_from).collect::<Result<_, _>>()?)
        } else {
            json::bytes(json)
        }
    }

    /// Builds a value that holds no other values. Returns `None` if the JSON is of another type altogether.
    fn scalar(&self, json: &str, avro_type: &AvroType) -> Result<Option<Value>> {
        let text = json::text(json)?;
        Ok(match avro_type {
            AvroType::Boolean => text.parse().ok().map(Value::Boolean),
            AvroType::Int => parse_integer(json).map(Value::Int),
            AvroType::Long => parse_integer(json).map(Value::Long),
            AvroType::Float => text.parse().ok().map(Value::Float),
            AvroType::Double => text.parse().ok().map(Value::Double),
            AvroType::String => Some(Value::String(text.into())),
            AvroType::Uuid(_) => text.parse().ok().map(Value::Uuid),
            AvroType::Bytes => Some(Value::Bytes(self.bytes(json)?)),
            AvroType::Fixed(fixed) => {
                let bytes = Some(self.bytes(json)?).filter(|bytes| bytes.len() == fixed.size);
                bytes.map(|bytes| Value::Fixed(fixed.size, bytes))
            }
            AvroType::Enum(known) => {
                let index = known.symbols.iter().position(|symbol| *symbol == text);
                index.map(|index| Value::Enum(index as u32, text.into()))
            }
            AvroType::Decimal(_) if self.is_default => {
                Some(Value::Decimal(Decimal::new(self.bytes(json)?)?))
            }
            AvroType::Decimal(size) => {
                if let InnerDecimalSchema::Fixed(fixed) = &size.inner {
                    ensure!(
                        fixed.size <= MAX_FIXED_DECIMAL_BYTES,
                        "a decimal is over the limit of {MAX_FIXED_DECIMAL_BYTES} bytes"
                    );
                }
                let (precision, scale) = (size.precision.get() as u64, size.scale as u64);
                let digits = decimal::unscaled(&decimal::parse(json)?, precision, scale)?;
                Some(Value::Decimal(Decimal::new(digits.to_signed_bytes_be())?))
            }
            AvroType::BigDecimal => Some(Value::BigDecimal(decimal::parse(json)?)),
            AvroType::Date => Some(Value::Date(moment::days(json)?)),
            AvroType::Duration(_) => {
                let parts = json::members(json)?
                    .match_names_strictly(["months", "days", "millis"].into_iter())?;
                let part = |at: usize| parts[at].map_or(Some(0), parse_integer);
                let span = || {
                    Some(Duration::new(
                        Months::new(part(0)?),
                        Days::new(part(1)?),
                        Millis::new(part(2)?),
                    ))
                };
                span().map(Value::Duration)
            }
            _ => match time_kind_and_unit(avro_type) {
                None => None,
                Some(_) if self.is_default => parse_integer(json).map(Value::Long),
                Some((kind, unit)) => {
                    let nanos = match kind {
                        TimeKind::TimeOfDay => moment::time_of_day(json)?,
                        TimeKind::Instant | TimeKind::LocalInstant => moment::instant(json)?,
                    };
                    nanos.div_euclid(unit).try_into().ok().map(Value::Long)
                }
            },
        })
    }
}
