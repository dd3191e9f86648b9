//! Encodes a value as a schema directs.

use anyhow::{Context, Result, anyhow, bail, ensure};
use integer_encoding::VarInt as _;

use super::{AvroSchema, AvroType, DURATION_PARTS, Field, Kind, Logical, TypeId};
use crate::codec::scalars::{to_bool, to_decimal, to_f32, to_f64};
use crate::identifier::FieldName;
use crate::record::check_size;
use crate::types::{CastMode, Type, to_days, to_instant, to_time_of_day};
use crate::value::{Budget, Temporal, TemporalKind, Value, eq_ignoring_case, match_names_strictly};

/// This many bytes of a default's JSON count as one value against the budget.
const DEFAULT_BYTES_PER_VALUE: usize = 16;

/// The most bytes of a `fixed` type that holds a decimal.
const MAX_FIXED_DECIMAL_BYTES: usize = 1024;

/// The score of a union's branch that cannot hold a value.
const UNFIT: usize = usize::MAX;

struct Writer<'w> {
    schema: &'w AvroSchema,
    budget: &'w mut Budget,
    /// Whether the value is a default, in which a logical type is spelled as the type beneath it, and a byte
    /// as a character.
    is_default: bool,
}

impl AvroSchema {
    /// Appends a record of this schema.
    pub fn encode(&self, value: Value, out: &mut Vec<u8>) -> Result<()> {
        Writer { schema: self, budget: &mut Budget::default(), is_default: false }
            .write(value, self.root, 0, out)
    }
}

/// Appends a field's default, given as JSON.
pub(super) fn default(
    schema: &AvroSchema,
    json: &str,
    of: TypeId,
    depth: usize,
    budget: &mut Budget,
    out: &mut Vec<u8>,
) -> Result<()> {
    budget.values += json.len() / DEFAULT_BYTES_PER_VALUE;
    Writer { schema, budget, is_default: true }
        .write(Value::Json(json.into()), of, depth, out)
        .context("its default")
}

#[inline]
fn write_long(number: i64, out: &mut Vec<u8>) {
    let mut bytes = [0; 10];
    let length = number.encode_var(&mut bytes);
    out.extend_from_slice(&bytes[..length]);
}

#[inline]
fn write_sized(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

impl Writer<'_> {
    fn write(
        &mut self,
        mut value: Value,
        id: TypeId,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        self.budget.spend(depth)?;
        let mut wanted = &self.schema[id];
        if let Kind::Union { branches, has_choice } = &wanted.kind {
            let index;
            (index, value) = self.choose_branch(value, branches, *has_choice)?;
            write_long(index as i64, out);
            wanted = &self.schema[branches[index].1];
        }
        match &wanted.kind {
            Kind::Null if value.is_null() => {}
            _ if value.is_null() => bail!("it is null, which the schema does not allow"),
            Kind::Record(fields) if value.is_object() => {
                self.record(value, fields, depth + 1, out)?
            }
            &Kind::Array(item) if value.is_array() => {
                let elements = value.into_elements()?.into_iter().map(|element| (None, element));
                self.block(elements, item, depth + 1, out)?;
            }
            &Kind::Map(item) if value.is_object() => {
                let members =
                    value.into_members()?.into_iter().map(|(key, value)| (Some(key), value));
                self.block(members, item, depth + 1, out)?;
            }
            _ => {
                let is_written = self.scalar(&value, wanted, out)?.is_some();
                ensure!(is_written, "{} is not of the type {}", value.excerpt(), wanted.describe());
            }
        }
        check_size("the encoded record", out.len())
    }

    /// Appends the items of an array, or those of a map with their keys.
    fn block<'v>(
        &mut self,
        items: impl ExactSizeIterator<Item = (Option<std::borrow::Cow<'v, str>>, Value<'v>)>,
        of: TypeId,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if items.len() > 0 {
            write_long(items.len() as i64, out);
        }
        for (key, value) in items {
            if let Some(key) = key {
                write_sized(key.as_bytes(), out);
            }
            self.write(value, of, depth, out)?;
        }
        write_long(0, out);
        Ok(())
    }

    fn record(
        &mut self,
        value: Value,
        fields: &[(String, Field)],
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let values = match_names_strictly(value.into_members()?, fields)?;
        for ((name, field), value) in fields.iter().zip(values) {
            let is_null = |id| matches!(self.schema[id].kind, Kind::Null);
            let written = match (value, &field.default) {
                (Some(value), _) => self.write(value, field.of, depth, out),
                (None, Some(json)) => default(self.schema, json, field.of, depth, self.budget, out),
                _ if self.schema.branches(field.of).into_iter().any(is_null) => {
                    self.write(Value::Null, field.of, depth, out)
                }
                _ => Err(anyhow!("it is missing, and the schema has no default for it")),
            };
            written.with_context(|| format!("`{}`", FieldName(name)))?;
        }
        Ok(())
    }

    /// Returns the index of a union's branch for a value, and the value that the branch is to hold.
    #[inline]
    fn choose_branch<'v>(
        &mut self,
        value: Value<'v>,
        branches: &[(String, TypeId)],
        has_choice: bool,
    ) -> Result<(usize, Value<'v>)> {
        let is_null = |&(_, id): &(String, TypeId)| matches!(self.schema[id].kind, Kind::Null);
        if value.is_null() || !has_choice {
            let index = branches.iter().position(|branch| is_null(branch) == value.is_null());
            return match index {
                Some(index) => Ok((index, value)),
                None if value.is_null() => bail!("it is null, which the schema does not allow"),
                None => {
                    bail!("{} is not null, which is all that the schema allows", value.excerpt())
                }
            };
        }
        let named = |name: &str| {
            let exact = branches.iter().position(|(own, _)| own == name);
            exact.or_else(|| branches.iter().position(|(own, _)| eq_ignoring_case(own, name)))
        };
        let value = match value {
            Value::Union(branch) if let Some(index) = named(&branch.0) => {
                return Ok((index, branch.1));
            }
            Value::Union(branch) => branch.1,
            other => other,
        };
        self.budget.values += branches.len();
        let value = if value.is_object() && !matches!(value, Value::Map(_)) {
            Value::Object(value.into_members()?)
        } else {
            value
        };
        let scores =
            Vec::from_iter(branches.iter().map(|&(_, id)| self.mismatch(&value, &self.schema[id])));
        let lowest = scores.iter().copied().min().unwrap_or(UNFIT);

        // An object may name the branch, as in Avro's JSON encoding and in SQL, where the others are null.
        if let Value::Object(members) = &value
            && lowest > 0
            && !members.is_empty()
            && members.iter().all(|(name, _)| named(name).is_some())
        {
            let mut set = value.into_members()?.into_iter().filter(|(_, value)| !value.is_null());
            return match (set.next(), set.next()) {
                (Some((one, _)), Some((other, _))) => {
                    bail!("`{one}` and `{other}` are both set, but are of one union")
                }
                (Some((name, value)), None) => Ok((named(&name).unwrap_or_default(), value)),
                (None, _) => self.choose_branch(Value::Null, branches, has_choice),
            };
        }
        let mut best =
            (0..branches.len()).filter(|&index| scores[index] == lowest && lowest != UNFIT);
        match (best.next(), best.next()) {
            (Some(one), Some(other)) if value.is_object() && !self.is_default => bail!(
                "{} suits the branches `{one}` and `{other}` equally; name one, as in {{\"{one}\": …}}",
                value.excerpt(),
                one = branches[one].0,
                other = branches[other].0
            ),
            (Some(index), _) => Ok((index, value)),
            (None, _) => {
                let names = Vec::from_iter(branches.iter().map(|(name, _)| name.as_str()));
                bail!("{} is not of the type {}", value.excerpt(), names.join(" or "))
            }
        }
    }

    /// How badly a union's branch suits a value, as far as the value's top level shows. The lowest score wins.
    fn mismatch(&self, value: &Value, branch: &AvroType) -> usize {
        match (value, &branch.kind) {
            (Value::Map(_), Kind::Map(_)) => 0,
            (Value::Object(_), Kind::Map(_)) => 1,
            (Value::Object(given) | Value::Map(given), Kind::Record(fields)) => {
                let is_given =
                    |name: &String| given.iter().any(|(own, _)| eq_ignoring_case(own, name));
                let matched = fields.iter().filter(|(name, _)| is_given(name)).count();
                // Each member or field that has no partner costs more than taking the object as a map.
                2 * (given.len().saturating_sub(matched) + fields.len() - matched)
            }
            (_, Kind::Array(_)) if value.is_array() => 0,
            _ if !matches!(self.scalar(value, branch, &mut Vec::new()), Ok(Some(()))) => UNFIT,
            _ if value.is_object() || value.is_array() => UNFIT - 1,
            (Value::Bytes(_), Kind::Bytes | Kind::Fixed(_)) | (Value::Float(_), Kind::Double) => 0,
            (Value::Temporal(_) | Value::Timestamp(_), _) if branch.time().is_some() => 0,
            (Value::Bytes(_) | Value::Float(_), Kind::Int | Kind::Long | Kind::String) => 3,
            _ => {
                // Quoting that does not suit the type costs most. Float and bytes yield to double and string.
                let is_quoted = matches!(value.borrowed().plain(), Ok(Value::Text(_)));
                let is_text = matches!(
                    branch.kind,
                    Kind::String | Kind::Enum { .. } | Kind::Bytes | Kind::Fixed(_)
                ) && matches!(branch.logical, None | Some(Logical::Uuid));
                let yields =
                    matches!(branch.kind, Kind::Float | Kind::Bytes) && branch.logical.is_none();
                2 * usize::from(is_text != is_quoted) + usize::from(yields)
            }
        }
    }

    /// Appends a value of a type that holds no others. Returns `None` if the value is of another type altogether.
    #[inline]
    fn scalar(&self, value: &Value, wanted: &AvroType, out: &mut Vec<u8>) -> Result<Option<()>> {
        let logical = wanted.logical.filter(|_| !self.is_default);
        Ok(match &wanted.kind {
            Kind::Boolean => to_bool(value).map(|truth| out.push(truth.into())),
            Kind::Int | Kind::Long => {
                let number = match logical {
                    Some(Logical::Time(unit)) => count(value, unit)?,
                    Some(Logical::ConnectTime(unit))
                        if matches!(value, Value::Temporal(_) | Value::Timestamp(_)) =>
                    {
                        count(value, unit)?
                    }
                    _ => value.as_integer(),
                };
                let fits = |number: &i64| {
                    matches!(wanted.kind, Kind::Long) || i32::try_from(*number).is_ok()
                };
                number.filter(fits).map(|number| write_long(number, out))
            }
            Kind::Float => to_f32(value).map(|number| out.extend(number.to_le_bytes())),
            Kind::Double => to_f64(value).map(|number| out.extend(number.to_le_bytes())),
            Kind::String => {
                write_sized(value.borrowed().into_spelling()?.as_bytes(), out);
                Some(())
            }
            Kind::Enum { symbols, .. } => {
                let text = value.borrowed().into_spelling()?;
                symbols
                    .iter()
                    .position(|symbol| *symbol == text)
                    .map(|index| write_long(index as i64, out))
            }
            Kind::Bytes => self.bytes(value, logical, None)?.map(|bytes| write_sized(&bytes, out)),
            &Kind::Fixed(size) => {
                let bytes = self.bytes(value, logical, Some(size))?;
                bytes.filter(|bytes| bytes.len() == size).map(|bytes| out.extend(bytes))
            }
            _ => None,
        })
    }

    /// The contents of `bytes`, or of a `fixed` of this size.
    fn bytes(
        &self,
        value: &Value,
        logical: Option<Logical>,
        size: Option<usize>,
    ) -> Result<Option<Vec<u8>>> {
        Ok(match logical {
            Some(Logical::Decimal { precision, scale }) => {
                let kind = Type::Decimal(precision, scale);
                let unscaled =
                    kind.cast(value.borrowed(), CastMode::Read)?.finite_decimal()?.to_bytes();
                let size = size.unwrap_or(unscaled.len());
                ensure!(
                    size <= MAX_FIXED_DECIMAL_BYTES,
                    "a decimal is over the limit of {MAX_FIXED_DECIMAL_BYTES} bytes"
                );
                let sign = if unscaled[0].cast_signed() < 0 { u8::MAX } else { 0 };
                Some(
                    std::iter::repeat_n(sign, size.saturating_sub(unscaled.len()))
                        .chain(unscaled)
                        .collect(),
                )
            }
            Some(Logical::BigDecimal) => to_decimal(value).map(|number| {
                let mut bytes = Vec::new();
                write_sized(&number.to_bytes(), &mut bytes);
                write_long(number.scale().into(), &mut bytes);
                bytes
            }),
            Some(Logical::Uuid) => {
                value.borrowed().into_spelling()?.parse::<uuid::Uuid>().ok().map(Into::into)
            }
            Some(Logical::Duration) => {
                let names = DURATION_PARTS.map(|name| (name.to_owned(), ()));
                let parts = match_names_strictly(value.borrowed().into_members()?, &names)?;
                let numbers = parts
                    .iter()
                    .map(|part| part.as_ref().map_or(Some(0), Value::as_integer::<u32>));
                numbers
                    .map(|number| number.map(u32::to_le_bytes))
                    .collect::<Option<Vec<_>>>()
                    .map(|parts| parts.concat())
            }
            _ if self.is_default => {
                value.borrowed().into_spelling()?.chars().map(|it| u8::try_from(it).ok()).collect()
            }
            _ => Some(value.borrowed().into_bytes()?.into()),
        })
    }
}

/// A date or a time, counted in the unit of a logical type.
fn count(value: &Value, unit: Temporal) -> Result<Option<i64>> {
    let value = value.borrowed().scalar()?;
    let nanos = match unit.kind {
        TemporalKind::Date => return Ok(Some(to_days(&value)?.into())),
        TemporalKind::Time => to_time_of_day(&value)?,
        TemporalKind::Instant | TemporalKind::LocalInstant => to_instant(&value)?.as_nanos(),
    };
    let time = Temporal { nanos, ..unit };
    ensure!(
        time.is_whole(),
        "{} has more than the schema's {} digits of a second; CAST it to fewer",
        value.excerpt(),
        unit.digits
    );
    Ok(time.count().try_into().ok())
}
