//! Writes a decoded Avro value as JSON, in the shape of the reader's schema.

use anyhow::{Context, Result, bail};
use apache_avro::Schema as Node;
use apache_avro::schema::RecordField;
use apache_avro::types::Value;

use super::write::Builder;
use super::{Count, Schema, count_of, describe, fields_of};
use crate::codec::Budget;
use crate::fields::Name;
use crate::json;
use crate::record::check_size;
use crate::types::decimal;
use crate::types::moment::{self, MILLISECOND, Nanos};

/// A node, with the schema that its names belong to.
#[derive(Clone, Copy)]
struct Place<'a>(&'a Schema, &'a Node);

pub fn to_json(value: &Value, writer: &Schema, reader: &Schema, out: &mut Vec<u8>) -> Result<()> {
    Walk::default().write(value, Place(writer, writer.root()), Place(reader, reader.root()), 0, out)
}

#[derive(Default)]
struct Walk {
    budget: Budget,
}

impl<'a> Place<'a> {
    fn at(self, node: &'a Node) -> Self {
        Self(self.0, self.0.follow(node))
    }

    /// The first of the reader's branches that is most like what was written.
    fn matching(self, written: &Node) -> Result<Self> {
        let branches = self.0.branches(self.1).filter_map(|it| Some((distance(written, it)?, it)));
        match branches.min_by_key(|(distance, _)| *distance) {
            Some((_, node)) => Ok(self.at(node)),
            None => bail!(
                "it was written as {}, which the reader's schema cannot take for {}",
                describe(written),
                Vec::from_iter(self.0.branches(self.1).map(describe)).join(" or ")
            ),
        }
    }
}

/// None if the reader's type cannot hold the writer's.
fn distance(written: &Node, read: &Node) -> Option<u8> {
    use Node::{BigDecimal, Bytes, Date, Decimal, Double, Float, Int, Long, String, Uuid};
    let is_whole = |node| matches!(node, &(Int | Long | Date)) || count_of(node).is_some();
    let short = |node: &Node| node.name().map(|name| name.name().to_owned());
    let is_alias =
        || read.aliases().into_iter().flatten().any(|it| Some(it.name().into()) == short(written));
    match (written, read) {
        _ if std::ptr::eq(written, read) => Some(0),
        _ if std::mem::discriminant(written) == std::mem::discriminant(read) => {
            Some(if short(written) == short(read) || is_alias() { 1 } else { 3 })
        }
        (Int, Long) | (Int | Long, Float | Double) | (Float, Double) => Some(2),
        (String | Bytes, String | Bytes) | (Uuid(_), String) | (String, Uuid(_)) => Some(2),
        (Decimal(_), BigDecimal) | (BigDecimal, Decimal(_)) => Some(2),
        (Long, Int) => None,
        (Int | Long, other) | (other, Int | Long) => is_whole(other).then_some(2),
        _ => {
            let is_of_day = |node| count_of(node).map(|(count, _)| count == Count::TimeOfDay);
            (is_of_day(written)? == is_of_day(read)?).then_some(2)
        }
    }
}

impl Walk {
    fn write(
        &mut self,
        value: &Value,
        written: Place,
        read: Place,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if let (Value::Union(branch, value), Node::Union(union)) = (value, written.1) {
            return self.write(
                value,
                written.at(union.get_variant(*branch as usize)?),
                read,
                depth,
                out,
            );
        }
        self.budget.spend(depth)?;
        let (read, depth) = (read.matching(written.1)?, depth + 1);
        match (value, written.1, read.1) {
            (Value::Record(values), ..) => self.record(values, written, read, depth, out)?,
            (Value::Array(values), Node::Array(from), Node::Array(to)) => {
                let (from, to) = (written.at(&from.items), read.at(&to.items));
                json::write_array(values, out, |value, out| {
                    self.write(value, from, to, depth, out)
                })?;
            }
            (Value::Map(values), Node::Map(from), Node::Map(to)) => {
                let (from, to) = (written.at(&from.types), read.at(&to.types));
                let values = std::collections::BTreeMap::from_iter(values);
                json::write_object(values, out, |value, out| {
                    self.write(value, from, to, depth, out)
                })?;
            }
            _ => plain(value, written.1, read.1, out)?,
        }
        check_size("its JSON", out.len())
    }

    fn record(
        &mut self,
        values: &[(String, Value)],
        written: Place,
        read: Place,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let known = fields_of(written.1);
        let find = |place: usize, field: &RecordField| {
            let named = |name: &String| known.iter().position(|it| it.name == *name);
            let is_in_place = known.get(place).is_some_and(|it| it.name == field.name);
            is_in_place
                .then_some(place)
                .or_else(|| [&field.name].into_iter().chain(&field.aliases).find_map(named))
        };
        let fields = fields_of(read.1).iter().enumerate().map(|it| (&it.1.name, it));
        json::write_object(fields, out, |(place, field), out| {
            let to = read.at(&field.schema);
            let written = match find(place, field) {
                Some(at) => {
                    self.write(&values[at].1, written.at(&known[at].schema), to, depth, out)
                }
                None => Builder::new(read.0)
                    .default(field, depth)
                    .and_then(|value| {
                        value.context("it was not written, and the reader's schema has no default")
                    })
                    .and_then(|value| self.write(&value, to, to, depth, out)),
            };
            written.with_context(|| format!("`{}`", Name(&field.name)))
        })
    }
}

fn plain(value: &Value, written: &Node, read: &Node, out: &mut Vec<u8>) -> Result<()> {
    match (value, written, read) {
        (Value::Null, ..) => out.extend_from_slice(b"null"),
        (Value::Boolean(truth), ..) => json::write(truth, out),
        (Value::Float(number), ..) => json::write_float(*number, out),
        (Value::Double(number), ..) => json::write_float(*number, out),
        (Value::Bytes(bytes), _, Node::String) => json::write(str::from_utf8(bytes)?, out),
        (Value::String(text), _, Node::Bytes) => json::write_bytes(text.as_bytes(), out),
        (Value::Bytes(bytes) | Value::Fixed(_, bytes), ..) => json::write_bytes(bytes, out),
        (Value::String(text), ..) => json::write(text, out),
        (Value::Uuid(id), ..) => json::write(&id.to_string(), out),
        (Value::Enum(_, symbol), _, Node::Enum(known)) => {
            let symbol = known
                .symbols
                .iter()
                .find(|it| *it == symbol)
                .or(known.default.as_ref())
                .with_context(|| {
                format!("the reader's {} has no symbol `{symbol}`, and no default", describe(read))
            })?;
            json::write(symbol, out);
        }
        (Value::Decimal(number), Node::Decimal(size), _) => {
            decimal::write(number.clone().into(), size.scale.try_into()?, out)?;
        }
        (Value::BigDecimal(number), ..) => {
            let (digits, scale) = number.as_bigint_and_exponent();
            decimal::write(digits, scale, out)?;
        }
        (Value::Duration(span), ..) => {
            let [months, days, millis] =
                [span.months().into(), span.days().into(), u32::from(span.millis())];
            json::write(
                &serde_json::json!({"months": months, "days": days, "millis": millis}),
                out,
            );
        }
        (&(Value::Int(number) | Value::Date(number) | Value::TimeMillis(number)), ..) => {
            whole(number.into(), written, read, out)?;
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
        ) => whole(number, written, read, out)?,
        _ => bail!("{} cannot be read as {}", describe(written), describe(read)),
    }
    Ok(())
}

/// The writer's type gives the unit, if it has one, and the reader's the spelling.
fn whole(number: i64, written: &Node, read: &Node, out: &mut Vec<u8>) -> Result<()> {
    let nanos = |unit| Nanos::from(number) * count_of(written).map_or(unit, |(_, unit)| unit);
    match count_of(read) {
        None if matches!(read, Node::Date) => moment::write_date(number, out)?,
        None => json::write(&number, out),
        Some((Count::Instant, MILLISECOND)) => {
            json::write(&moment::millis(nanos(MILLISECOND)), out)
        }
        Some((Count::TimeOfDay, unit)) => moment::write_time_of_day(nanos(unit), out)?,
        Some((count, unit)) => {
            moment::write_instant(nanos(unit), count == Count::LocalInstant, out)?
        }
    }
    Ok(())
}
