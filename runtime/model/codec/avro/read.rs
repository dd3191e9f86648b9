//! Writes a decoded Avro value as JSON, in the shape of the reader's schema.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use apache_avro::Schema as AvroType;
use apache_avro::schema::RecordField;
use apache_avro::types::Value;

use super::write::ValueBuilder;
use super::{AvroSchema, TimeKind, describe, fields_of, time_kind_and_unit};
use crate::codec::budget::Budget;
use crate::identifier::FieldName;
use crate::json;
use crate::record::check_size;
use crate::types::decimal;
use crate::types::moment::{self, MILLISECOND, Nanos};

/// A type, with the schema in which its references by name are defined.
#[derive(Clone, Copy)]
struct ScopedType<'a> {
    schema: &'a AvroSchema,
    avro_type: &'a AvroType,
}

/// How far the reader's type is from the writer's. Of a union's branches, the closest is taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    Identical,
    /// The types are of one kind, and have the same name or none.
    SameName,
    /// The writer's type can be promoted or converted to the reader's.
    Convertible,
    /// The types are of one kind, but have different names.
    OtherName,
}

pub fn to_json(
    value: &Value,
    writer: &AvroSchema,
    reader: &AvroSchema,
    out: &mut Vec<u8>,
) -> Result<()> {
    Resolver::default().write(value, ScopedType::root(writer), ScopedType::root(reader), 0, out)
}

/// Walks one record's value, along with the writer's and the reader's types for it.
#[derive(Default)]
struct Resolver {
    budget: Budget,
}

impl<'a> ScopedType<'a> {
    fn root(schema: &'a AvroSchema) -> Self {
        Self { schema, avro_type: schema.root() }
    }

    /// Another type of the same schema.
    fn at(self, avro_type: &'a AvroType) -> Self {
        Self { schema: self.schema, avro_type: self.schema.follow(avro_type) }
    }

    /// The first of the reader's branches that is most like what was written.
    fn matching(self, written: &AvroType) -> Result<Self> {
        let branches = || self.schema.branches(self.avro_type);
        let candidates = branches().filter_map(|branch| Some((distance(written, branch)?, branch)));
        match candidates.min_by_key(|(distance, _)| *distance) {
            Some((_, avro_type)) => Ok(self.at(avro_type)),
            None => bail!(
                "it was written as {}, which the reader's schema cannot take for {}",
                describe(written),
                Vec::from_iter(branches().map(describe)).join(" or ")
            ),
        }
    }
}

/// Returns `None` if the reader's type cannot hold the writer's.
fn distance(written: &AvroType, read: &AvroType) -> Option<Distance> {
    use AvroType::{BigDecimal, Bytes, Date, Decimal, Double, Float, Int, Long, String, Uuid};
    let is_integer = |avro_type| {
        matches!(avro_type, &(Int | Long | Date)) || time_kind_and_unit(avro_type).is_some()
    };
    let short_name = |avro_type: &AvroType| avro_type.name().map(|name| name.name().to_owned());
    let is_alias = || {
        read.aliases()
            .into_iter()
            .flatten()
            .any(|alias| Some(alias.name().into()) == short_name(written))
    };
    match (written, read) {
        _ if std::ptr::eq(written, read) => Some(Distance::Identical),
        _ if std::mem::discriminant(written) == std::mem::discriminant(read) => {
            let is_same_name = short_name(written) == short_name(read) || is_alias();
            Some(if is_same_name { Distance::SameName } else { Distance::OtherName })
        }
        (Int, Long)
        | (Int | Long, Float | Double)
        | (Float, Double)
        | (String | Bytes, String | Bytes)
        | (Uuid(_), String)
        | (String, Uuid(_))
        | (Decimal(_), BigDecimal)
        | (BigDecimal, Decimal(_)) => Some(Distance::Convertible),
        (Long, Int) => None,
        (Int | Long, other) | (other, Int | Long) => {
            is_integer(other).then_some(Distance::Convertible)
        }
        _ => {
            let is_of_day = |avro_type| {
                time_kind_and_unit(avro_type).map(|(kind, _)| kind == TimeKind::TimeOfDay)
            };
            (is_of_day(written)? == is_of_day(read)?).then_some(Distance::Convertible)
        }
    }
}

impl Resolver {
    /// Appends a value of the type `written` as JSON of the type `read`.
    fn write(
        &mut self,
        value: &Value,
        written: ScopedType,
        read: ScopedType,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if let (Value::Union(branch, value), AvroType::Union(union)) = (value, written.avro_type) {
            return self.write(
                value,
                written.at(union.get_variant(*branch as usize)?),
                read,
                depth,
                out,
            );
        }
        self.budget.spend(depth)?;
        let read = read.matching(written.avro_type)?;
        let depth = depth + 1;
        match (value, written.avro_type, read.avro_type) {
            (Value::Record(values), ..) => self.write_record(values, written, read, depth, out)?,
            (Value::Array(values), AvroType::Array(from), AvroType::Array(to)) => {
                let (from, to) = (written.at(&from.items), read.at(&to.items));
                json::write_array(values, out, |value, out| {
                    self.write(value, from, to, depth, out)
                })?;
            }
            (Value::Map(values), AvroType::Map(from), AvroType::Map(to)) => {
                let (from, to) = (written.at(&from.types), read.at(&to.types));
                // Sorting the keys makes the JSON the same on every run.
                let values = BTreeMap::from_iter(values);
                json::write_object(values, out, |value, out| {
                    self.write(value, from, to, depth, out)
                })?;
            }
            _ => write_scalar(value, written.avro_type, read.avro_type, out)?,
        }
        check_size("its JSON", out.len())
    }

    /// Appends the reader's fields. Each takes the written field of its name or alias, or else its default.
    fn write_record(
        &mut self,
        values: &[(String, Value)],
        written: ScopedType,
        read: ScopedType,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let known = fields_of(written.avro_type);
        let find = |index: usize, field: &RecordField| {
            let named = |name: &String| known.iter().position(|own| own.name == *name);
            if known.get(index).is_some_and(|own| own.name == field.name) {
                return Some(index);
            }
            [&field.name].into_iter().chain(&field.aliases).find_map(named)
        };
        let fields = fields_of(read.avro_type).iter().enumerate();
        let fields = fields.map(|(index, field)| (&field.name, (index, field)));
        json::write_object(fields, out, |(index, field), out| {
            let to = read.at(&field.schema);
            let outcome = match find(index, field) {
                Some(at) => {
                    self.write(&values[at].1, written.at(&known[at].schema), to, depth, out)
                }
                None => ValueBuilder::new(read.schema)
                    .default_value(field, depth)
                    .and_then(|value| {
                        value.context("it was not written, and the reader's schema has no default")
                    })
                    .and_then(|value| self.write(&value, to, to, depth, out)),
            };
            outcome.with_context(|| format!("`{}`", FieldName(&field.name)))
        })
    }
}

/// Appends a value that holds no other values.
fn write_scalar(
    value: &Value,
    written: &AvroType,
    read: &AvroType,
    out: &mut Vec<u8>,
) -> Result<()> {
    match (value, written, read) {
        (Value::Null, ..) => out.extend_from_slice(b"null"),
        (Value::Boolean(truth), ..) => json::write(truth, out),
        (Value::Float(number), ..) => json::write_float(*number, out),
        (Value::Double(number), ..) => json::write_float(*number, out),
        (Value::Bytes(bytes), _, AvroType::String) => json::write(str::from_utf8(bytes)?, out),
        (Value::String(text), _, AvroType::Bytes) => json::write_bytes(text.as_bytes(), out),
        (Value::Bytes(bytes) | Value::Fixed(_, bytes), ..) => json::write_bytes(bytes, out),
        (Value::String(text), ..) => json::write(text, out),
        (Value::Uuid(id), ..) => json::write(&id.to_string(), out),
        (Value::Enum(_, symbol), _, AvroType::Enum(known)) => {
            let found = known.symbols.iter().find(|own| *own == symbol).or(known.default.as_ref());
            let symbol = found.with_context(|| {
                format!("the reader's {} has no symbol `{symbol}`, and no default", describe(read))
            })?;
            json::write(symbol, out);
        }
        (Value::Decimal(number), AvroType::Decimal(size), _) => {
            decimal::write(number.clone().into(), size.scale.try_into()?, out)?;
        }
        (Value::BigDecimal(number), ..) => {
            let (digits, scale) = number.as_bigint_and_exponent();
            decimal::write(digits, scale, out)?;
        }
        (Value::Duration(span), ..) => {
            let months = u32::from(span.months());
            let days = u32::from(span.days());
            let millis = u32::from(span.millis());
            json::write(
                &serde_json::json!({"months": months, "days": days, "millis": millis}),
                out,
            );
        }
        (&(Value::Int(number) | Value::Date(number) | Value::TimeMillis(number)), ..) => {
            write_integer(number.into(), written, read, out)?;
        }
        (
            &(Value::Long(number)
            | Value::TimeMicros(number)
            | Value::TimestampMillis(number)
            | Value::TimestampMicros(number)
            | Value::TimestampNanos(number)
            | Value::LocalTimestampMillis(number)
            | Value::LocalTimestampMicros(number)
            | Value::LocalTimestampNanos(number)),
            ..,
        ) => write_integer(number, written, read, out)?,
        _ => bail!("{} cannot be read as {}", describe(written), describe(read)),
    }
    Ok(())
}

/// Appends an integer, a date or a time. The writer's type gives the unit, if it has one, and the reader's type
/// gives the spelling.
fn write_integer(
    number: i64,
    written: &AvroType,
    read: &AvroType,
    out: &mut Vec<u8>,
) -> Result<()> {
    let nanos =
        |unit| Nanos::from(number) * time_kind_and_unit(written).map_or(unit, |(_, unit)| unit);
    match time_kind_and_unit(read) {
        None if matches!(read, AvroType::Date) => moment::write_date(number, out)?,
        None => json::write(&number, out),
        Some((TimeKind::Instant, MILLISECOND)) => {
            json::write(&moment::millis(nanos(MILLISECOND)), out)
        }
        Some((TimeKind::TimeOfDay, unit)) => moment::write_time_of_day(nanos(unit), out)?,
        Some((kind, unit)) => {
            moment::write_instant(nanos(unit), kind == TimeKind::LocalInstant, out)?
        }
    }
    Ok(())
}
