//! Builds an Avro value from JSON, as a schema directs.

use anyhow::{Context, Result, anyhow, bail, ensure};
use apache_avro::schema::{InnerDecimalSchema, RecordField};
use apache_avro::types::Value;
use apache_avro::{Days, Decimal, Duration, Millis, Months, Schema as Node};

use super::{Count, DEFAULT, Schema, count_of, describe, fields_of};
use crate::codec::Budget;
use crate::diagnostic::excerpt;
use crate::fields::Name;
use crate::json;
use crate::types::{decimal, moment, whole};

pub struct Builder<'a> {
    schema: &'a Schema,
    budget: Budget,
    /// The JSON is a default, in which a logical type is spelled as the type beneath it, and a byte
    /// as a character.
    is_default: bool,
}

impl<'a> Builder<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, budget: Budget::default(), is_default: false }
    }

    pub fn default(&mut self, field: &RecordField, depth: usize) -> Result<Option<Value>> {
        let was_default = std::mem::replace(&mut self.is_default, true);
        let default = field.custom_attributes.get(DEFAULT).map(ToString::to_string);
        self.budget.values += default.as_ref().map_or(0, |text| text.len() / 16);
        let value = default.map(|json| self.value(&json, &field.schema, depth)).transpose();
        self.is_default = was_default;
        value.context("its default")
    }

    pub fn value(&mut self, json: &str, node: &Node, depth: usize) -> Result<Value> {
        self.budget.spend(depth)?;
        let (node, within) = (self.schema.follow(node), depth + 1);
        let is_not = || anyhow!("{} is not of the type {}", excerpt(json), describe(node));
        Ok(match node {
            Node::Union(_) => {
                let branches = (0..).zip(self.schema.branches(node));
                let best = branches.min_by_key(|(_, branch)| self.misfit(json, branch));
                let (number, branch) = best.ok_or_else(is_not)?;
                Value::Union(number, self.value(json, branch, depth)?.into())
            }
            Node::Null if json == "null" => Value::Null,
            _ if json == "null" => bail!("it is null, which the schema does not allow"),
            Node::Record(_) => self.record(json, node, within)?,
            Node::Array(array) => {
                let items = json::elements(json).map_err(|_| is_not())?.into_iter();
                Value::Array(
                    items.map(|it| self.value(it, &array.items, within)).collect::<Result<_>>()?,
                )
            }
            Node::Map(map) => {
                let members = json::members(json).map_err(|_| is_not())?.0.into_iter();
                let members = members
                    .map(|(name, it)| Ok((name.into(), self.value(it, &map.types, within)?)));
                Value::Map(members.collect::<Result<_>>()?)
            }
            _ => self.plain(json, node)?.ok_or_else(is_not)?,
        })
    }

    /// How ill a union's branch suits a value, as far as its top level shows.
    fn misfit(&self, json: &str, branch: &Node) -> usize {
        const UNFIT: usize = 1 << 30;
        let is_text = matches!(
            branch,
            Node::String | Node::Enum(_) | Node::Uuid(_) | Node::Bytes | Node::Fixed(_)
        );
        match (json.as_bytes().first(), branch) {
            (Some(b'n'), Node::Null) | (Some(b'['), Node::Array(_)) => 0,
            (Some(b'n'), _) | (_, Node::Null) => UNFIT + 1,
            (Some(b'{'), Node::Map(_)) => 1,
            (Some(b'{'), Node::Record(record)) => json::members(json).map_or(UNFIT, |given| {
                let found = given.assign(record.fields.iter().map(|field| &*field.name));
                2 * (given.0.len() + found.len() - 2 * found.iter().flatten().count())
            }),
            (first, _) if matches!(self.plain(json, branch), Ok(Some(_))) => {
                let is_rounded = matches!(branch, Node::Float | Node::Bytes);
                2 * usize::from(is_text != (first == Some(&b'"'))) + usize::from(is_rounded)
            }
            _ => UNFIT,
        }
    }

    fn record(&mut self, json: &str, node: &Node, depth: usize) -> Result<Value> {
        let (fields, given) = (fields_of(node), json::members(json)?);
        let found = given.assign_all(fields.iter().map(|field| &*field.name))?;
        let values = fields.iter().zip(found).map(|(field, json)| {
            let mut value = || match json {
                Some(json) => self.value(json, &field.schema, depth),
                None if let Some(default) = self.default(field, depth)? => Ok(default),
                None if field.is_nullable() => self.value("null", &field.schema, depth),
                None => bail!("it is missing, and the schema has no default for it"),
            };
            Ok((field.name.clone(), value().with_context(|| format!("`{}`", Name(&field.name)))?))
        });
        values.collect::<Result<_>>().map(Value::Record)
    }

    fn bytes(&self, json: &str) -> Result<Vec<u8>> {
        match self.is_default {
            true => Ok(json::text(json)?.chars().map(u8::try_from).collect::<Result<_, _>>()?),
            false => json::bytes(json),
        }
    }

    /// None if the JSON is of another type altogether.
    fn plain(&self, json: &str, node: &Node) -> Result<Option<Value>> {
        let text = json::text(json)?;
        Ok(match node {
            Node::Boolean => text.parse().ok().map(Value::Boolean),
            Node::Int => whole(json).map(Value::Int),
            Node::Long => whole(json).map(Value::Long),
            Node::Float => text.parse().ok().map(Value::Float),
            Node::Double => text.parse().ok().map(Value::Double),
            Node::String => Some(Value::String(text.into())),
            Node::Uuid(_) => text.parse().ok().map(Value::Uuid),
            Node::Bytes => Some(Value::Bytes(self.bytes(json)?)),
            Node::Fixed(fixed) => {
                let bytes = Some(self.bytes(json)?).filter(|bytes| bytes.len() == fixed.size);
                bytes.map(|bytes| Value::Fixed(fixed.size, bytes))
            }
            Node::Enum(known) => {
                let place = known.symbols.iter().position(|symbol| *symbol == text);
                place.map(|place| Value::Enum(place as u32, text.into()))
            }
            Node::Decimal(_) if self.is_default => {
                Some(Value::Decimal(Decimal::new(self.bytes(json)?)?))
            }
            Node::Decimal(size) => {
                if let InnerDecimalSchema::Fixed(fixed) = &size.inner {
                    ensure!(fixed.size <= 1024, "a decimal is over the limit of 1024 bytes");
                }
                let (precision, scale) = (size.precision.get() as u64, size.scale as u64);
                let digits = decimal::unscaled(&decimal::parse(json)?, precision, scale)?;
                Some(Value::Decimal(Decimal::new(digits.to_signed_bytes_be())?))
            }
            Node::BigDecimal => Some(Value::BigDecimal(decimal::parse(json)?)),
            Node::Date => Some(Value::Date(moment::days(json)?)),
            Node::Duration(_) => {
                let parts =
                    json::members(json)?.assign_all(["months", "days", "millis"].into_iter())?;
                let part = |at: usize| parts[at].map_or(Some(0), whole);
                let span = || {
                    Some(Duration::new(
                        Months::new(part(0)?),
                        Days::new(part(1)?),
                        Millis::new(part(2)?),
                    ))
                };
                span().map(Value::Duration)
            }
            _ => match count_of(node) {
                None => None,
                Some(_) if self.is_default => whole(json).map(Value::Long),
                Some((count, unit)) => {
                    let read = if count == Count::TimeOfDay {
                        moment::time_of_day
                    } else {
                        moment::instant
                    };
                    read(json)?.div_euclid(unit).try_into().ok().map(Value::Long)
                }
            },
        })
    }
}
