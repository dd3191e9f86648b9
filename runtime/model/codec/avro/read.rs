//! Decodes a record by the writer's schema, and resolves it to the reader's if there is one.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use integer_encoding::VarInt as _;

use super::{AvroSchema, AvroType, DURATION_PARTS, Field, Kind, Logical, TypeId, write};
use crate::codec::FieldFilter;
use crate::identifier::FieldName;
use crate::value::{Budget, Decimal, MAX_DIGITS, Members, Temporal, TemporalKind, Value};

/// A search through this many names of fields counts as one value against the budget.
const NAMES_PER_VALUE: usize = 16;

/// How far the reader's type is from the writer's. Of a union's branches, the closest is taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    Same,
    /// The types are named alike, but in other namespaces or by an alias.
    Namesake,
    /// The writer's type can be promoted or converted to the reader's.
    Convertible,
}

struct Reader<'a> {
    writer: &'a AvroSchema,
    reader: &'a AvroSchema,
    /// What is left of the record.
    bytes: &'a [u8],
    budget: Budget,
}

impl AvroSchema {
    /// Decodes a record that was written with this schema. A field of the record that `wants` refuses is
    /// passed over, and is null.
    pub fn decode<'a>(
        &'a self,
        bytes: &'a [u8],
        reader: Option<&'a Self>,
        wants: FieldFilter,
    ) -> Result<Value<'a>> {
        let mut state = Reader {
            writer: self,
            reader: reader.unwrap_or(self),
            bytes,
            budget: Budget::default(),
        };
        let value = state.read(self.root, reader.map(|reader| reader.root), 0, Some(wants))?;
        ensure!(
            state.bytes.is_empty(),
            damaged(&format!("{} byte(s) are left over", state.bytes.len()))
        );
        Ok(value)
    }

    /// The first of the branches of `id` that is most like what was written.
    fn closest(&self, id: TypeId, written: &AvroType) -> Result<TypeId> {
        let branches = self.branches(id);
        let candidates =
            branches.iter().filter_map(|&branch| Some((distance(written, &self[branch])?, branch)));
        candidates.min_by_key(|(distance, _)| *distance).map(|(_, branch)| branch).with_context(
            || {
                format!(
                    "it was written as {}, which the reader's schema cannot take for {}",
                    written.describe(),
                    Vec::from_iter(branches.iter().map(|&branch| self[branch].describe()))
                        .join(" or ")
                )
            },
        )
    }

    /// Names the branch that a value has, if `id` is a union with a choice.
    #[inline(always)]
    fn in_union<'a>(&'a self, id: TypeId, branch: TypeId, value: Value<'a>) -> Value<'a> {
        if let Kind::Union { branches, has_choice: true } = &self[id].kind
            && !value.is_null()
            && let Some((name, _)) = branches.iter().find(|(_, id)| *id == branch)
        {
            return Value::Union(Box::new((name.into(), value)));
        }
        value
    }
}

#[cold]
fn damaged(why: &str) -> Error {
    anyhow!("it is not Avro of its schema: {why}")
}

/// Returns `None` if the reader's type cannot hold the writer's.
fn distance(written: &AvroType, read: &AvroType) -> Option<Distance> {
    use Kind::{Bytes, Double, Float, Int, Long, String};
    let is_decimal =
        |it: &AvroType| matches!(it.logical, Some(Logical::Decimal { .. } | Logical::BigDecimal));
    let class = |it: &AvroType| {
        it.time().map(|time| (time.kind == TemporalKind::Date, time.kind == TemporalKind::Time))
    };
    match (&written.kind, &read.kind) {
        _ if is_decimal(written) || is_decimal(read) => {
            (is_decimal(written) == is_decimal(read)).then_some(Distance::Same)
        }
        _ if let (Some(one), Some(other)) = (class(written), class(read)) => (one == other)
            .then_some(if written.time() == read.time() {
                Distance::Same
            } else {
                Distance::Convertible
            }),
        (one, other) if one.name() == other.name() => match written.short_name() {
            _ if written.name == read.name => Some(Distance::Same),
            name => {
                let is_alias = read.aliases.iter().any(|alias| Some(alias.as_str()) == name);
                (is_alias || name == read.short_name()).then_some(Distance::Namesake)
            }
        },
        (Int, Long)
        | (Int | Long, Float | Double)
        | (Float, Double)
        | (String, Bytes)
        | (Bytes, String) => Some(Distance::Convertible),
        _ => None,
    }
}

fn decimal(unscaled: &[u8], scale: i64) -> Result<Value<'static>> {
    let number = Decimal::from_bytes(unscaled, scale).map(Value::Decimal);
    number.with_context(|| format!("a decimal is over the limit of {MAX_DIGITS} digits"))
}

impl<'a> Reader<'a> {
    /// Reads a value of the type `written`, as the type `wanted` of the reader's schema if there is one.
    #[inline(always)]
    fn read(
        &mut self,
        written: TypeId,
        wanted: Option<TypeId>,
        depth: usize,
        wants: Option<FieldFilter>,
    ) -> Result<Value<'a>> {
        let branch = self.branch(written)?;
        let Some(wanted) = wanted else {
            let value = self.read_branch(&self.writer[branch], None, depth, wants)?;
            return Ok(self.writer.in_union(written, branch, value));
        };
        self.resolve(branch, wanted, depth, wants)
    }

    /// Reads a value of a type that is no union, as the closest branch of a type of the reader's schema.
    #[inline(never)]
    fn resolve(
        &mut self,
        written: TypeId,
        wanted: TypeId,
        depth: usize,
        wants: Option<FieldFilter>,
    ) -> Result<Value<'a>> {
        let written = &self.writer[written];
        let closest = self.reader.closest(wanted, written)?;
        let value = self.read_branch(written, Some(&self.reader[closest]), depth, wants)?;
        Ok(self.reader.in_union(wanted, closest, value))
    }

    /// Reads which branch a union has. Any other type is its own branch.
    #[inline(always)]
    fn branch(&mut self, id: TypeId) -> Result<TypeId> {
        let Kind::Union { branches, .. } = &self.writer[id].kind else { return Ok(id) };
        Ok(self.choice(branches)?.1)
    }

    #[inline(always)]
    fn read_branch(
        &mut self,
        written: &'a AvroType,
        wanted: Option<&'a AvroType>,
        depth: usize,
        wants: Option<FieldFilter>,
    ) -> Result<Value<'a>> {
        self.budget.spend(depth)?;
        let read = wanted.unwrap_or(written);
        Ok(match (&written.kind, &read.kind) {
            (Kind::Null, _) => Value::Null,
            (Kind::Boolean, _) => match self.array()? {
                [byte @ (0 | 1)] => Value::Bool(byte == 1),
                _ => return Err(damaged("a boolean is not 0 or 1")),
            },
            (Kind::Int | Kind::Long, _) => integer(self.long()?, written, read)?,
            (Kind::Float, _) => Value::from_f32(f32::from_le_bytes(self.array()?)),
            (Kind::Double, _) => Value::Float(f64::from_le_bytes(self.array()?)),
            (Kind::String | Kind::Bytes, Kind::String) => Value::Text(self.text()?.into()),
            _ => return self.read_larger(written, wanted, depth, wants),
        })
    }

    /// The rest of [`Self::read_branch`], which is kept small enough to inline for the commonest types.
    #[inline(never)]
    fn read_larger(
        &mut self,
        written: &'a AvroType,
        wanted: Option<&'a AvroType>,
        depth: usize,
        wants: Option<FieldFilter>,
    ) -> Result<Value<'a>> {
        let read = wanted.unwrap_or(written);
        let wanted_item = wanted.and_then(|wanted| match wanted.kind {
            Kind::Array(item) | Kind::Map(item) => Some(item),
            _ => None,
        });
        Ok(match (&written.kind, &read.kind) {
            (Kind::String | Kind::Bytes, _) => bytes(self.sized()?, written)?,
            (&Kind::Fixed(size), _) => bytes(self.take(size)?, written)?,
            (Kind::Enum { symbols, .. }, Kind::Enum { symbols: known, default }) => {
                let symbol = self.choice(symbols)?;
                let found = if wanted.is_none() || known.contains(symbol) {
                    Some(symbol)
                } else {
                    default.as_ref()
                };
                Value::Text(
                    found
                        .with_context(|| {
                            format!(
                                "the reader's {} has no symbol `{symbol}`, and no default",
                                read.describe()
                            )
                        })?
                        .into(),
                )
            }
            (&Kind::Array(item), _) => {
                let mut elements = Vec::new();
                self.blocks(|this| {
                    this.read(item, wanted_item, depth + 1, None).map(|it| elements.push(it))
                })?;
                Value::Array(elements)
            }
            (&Kind::Map(item), _) => {
                let mut members = Vec::new();
                self.blocks(|this| {
                    members.push((
                        this.text()?.into(),
                        this.read(item, wanted_item, depth + 1, None)?,
                    ));
                    Ok(())
                })?;
                Value::Map(members)
            }
            (Kind::Record(fields), Kind::Record(known)) if wanted.is_some() => {
                Value::Object(self.resolve_record(fields, known, depth + 1, wants)?)
            }
            (Kind::Record(fields), _) => Value::Object(self.record(fields, depth + 1, wants)?),
            _ => bail!("{} cannot be read as {}", written.describe(), read.describe()),
        })
    }

    fn record(
        &mut self,
        fields: &'a [(String, Field)],
        depth: usize,
        mut wants: Option<FieldFilter>,
    ) -> Result<Members<'a>> {
        let mut members = Vec::with_capacity(fields.len());
        for (position, (name, field)) in fields.iter().enumerate() {
            let value = if wants.as_mut().is_none_or(|wants| wants(position, name)) {
                self.read(field.of, None, depth, None)
            } else {
                self.skip(field.of, depth).map(|()| Value::Null)
            };
            members.push((name.into(), value.with_context(|| format!("`{}`", FieldName(name)))?));
        }
        Ok(members)
    }

    /// Gives each of the reader's fields the written field of its name or alias, or else its default.
    fn resolve_record(
        &mut self,
        written: &'a [(String, Field)],
        known: &'a [(String, Field)],
        depth: usize,
        mut wants: Option<FieldFilter>,
    ) -> Result<Members<'a>> {
        let mut values = Vec::from_iter(known.iter().enumerate().map(|(position, (name, _))| {
            wants.as_mut().is_some_and(|wants| !wants(position, name)).then_some(Value::Null)
        }));
        let mut next = 0;
        for (name, field) in written {
            // Fields are mostly in the same order, so the search starts after the last match.
            let by_name = (next..known.len()).chain(0..next).find(|&at| known[at].0 == *name);
            let by_alias = || {
                let is_written = |own: &String| written.iter().any(|(name, _)| name == own);
                known
                    .iter()
                    .position(|(own, field)| field.aliases.contains(name) && !is_written(own))
            };
            if by_name != Some(next) {
                self.budget.values += known.len() / NAMES_PER_VALUE;
            }
            let at = by_name.or_else(by_alias).inspect(|at| next = at + 1);
            let outcome = match at.filter(|&at| values[at].is_none()) {
                Some(at) => self
                    .read(field.of, Some(known[at].1.of), depth, None)
                    .map(|it| values[at] = Some(it)),
                None => self.skip(field.of, depth),
            };
            outcome.with_context(|| format!("`{}`", FieldName(name)))?;
        }
        let members = known.iter().zip(values).map(|((name, field), value)| {
            self.budget.spend(depth)?;
            let value = value.map_or_else(|| self.default(field, depth), Ok);
            Ok((name.into(), value.with_context(|| format!("`{}`", FieldName(name)))?))
        });
        members.collect()
    }

    fn default(&mut self, field: &Field, depth: usize) -> Result<Value<'a>> {
        let default = field
            .default
            .as_deref()
            .context("it was not written, and the reader's schema has no default")?;
        let mut bytes = Vec::new();
        write::default(self.reader, default, field.of, depth, &mut self.budget, &mut bytes)?;
        let mut own = Reader {
            writer: self.reader,
            reader: self.reader,
            bytes: &bytes,
            budget: Budget::default(),
        };
        Ok(own.read(field.of, None, depth, None)?.into_owned())
    }

    /// Passes over a value.
    fn skip(&mut self, id: TypeId, depth: usize) -> Result<()> {
        self.budget.spend(depth)?;
        let id = self.branch(id)?;
        match &self.writer[id].kind {
            Kind::Null | Kind::Union { .. } => Ok(()),
            Kind::Boolean | Kind::Int | Kind::Long | Kind::Enum { .. } => self.long().map(drop),
            Kind::Float => self.take(size_of::<f32>()).map(drop),
            Kind::Double => self.take(size_of::<f64>()).map(drop),
            Kind::Bytes | Kind::String => self.sized().map(drop),
            &Kind::Fixed(size) => self.take(size).map(drop),
            &Kind::Array(item) => self.blocks(|this| this.skip(item, depth + 1)),
            &Kind::Map(item) => {
                self.blocks(|this| this.sized().and_then(|_| this.skip(item, depth + 1)))
            }
            Kind::Record(fields) => {
                fields.iter().try_for_each(|(_, field)| self.skip(field.of, depth + 1))
            }
        }
    }

    /// Calls `item` for each item of an array or a map.
    fn blocks(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            // A negative count is followed by the block's size in bytes.
            if count < 0 {
                self.long()?;
            }
            (0..count.unsigned_abs()).try_for_each(|_| item(self))?;
        }
    }

    /// Reads an index into a list.
    #[inline]
    fn choice<'c, T>(&mut self, all: &'c [T]) -> Result<&'c T> {
        let index = usize::try_from(self.long()?).ok();
        index
            .and_then(|index| all.get(index))
            .ok_or_else(|| damaged("it names no branch or symbol of its type"))
    }

    #[inline]
    fn long(&mut self) -> Result<i64> {
        let (number, length) =
            i64::decode_var(self.bytes).ok_or_else(|| damaged("a number is cut short"))?;
        self.bytes = &self.bytes[length..];
        Ok(number)
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.bytes.split_off(..length).ok_or_else(|| damaged("it ends too early"))
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into()?)
    }

    /// Reads a length, and then so many bytes.
    #[inline]
    fn sized(&mut self) -> Result<&'a [u8]> {
        let length = self.long()?.try_into().map_err(|_| damaged("a length is negative"))?;
        self.take(length)
    }

    #[inline]
    fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.sized()?).map_err(|_| damaged("a string is not UTF-8"))
    }
}

/// An integer, a date or a time. The writer's type gives the unit, if it has one, and the reader's type gives
/// the spelling.
#[inline]
fn integer(number: i64, written: &AvroType, read: &AvroType) -> Result<Value<'static>> {
    ensure!(
        matches!(written.kind, Kind::Long) || i32::try_from(number).is_ok(),
        damaged("an int is too large")
    );
    Ok(match (read.time(), &read.kind) {
        (Some(wanted), _) => {
            let time = Temporal {
                nanos: written.time().unwrap_or(wanted).with_count(number).nanos,
                ..wanted
            };
            let count =
                time.count().try_into().ok().context("the time does not fit the reader's unit")?;
            Value::Temporal(wanted.with_count(count))
        }
        (None, Kind::Float | Kind::Double) => Value::Float(number as f64),
        (None, _) => Value::Int(number),
    })
}

/// The value of `bytes` or a `fixed`.
#[inline]
fn bytes<'a>(bytes: &'a [u8], written: &AvroType) -> Result<Value<'a>> {
    match written.logical {
        Some(Logical::Decimal { scale, .. }) => decimal(bytes, scale.into()),
        Some(Logical::BigDecimal) => {
            let parts = usize::decode_var(bytes)
                .and_then(|(length, used)| bytes[used..].split_at_checked(length / 2));
            let parts =
                parts.and_then(|(unscaled, rest)| Some((unscaled, i64::decode_var(rest)?.0)));
            let (unscaled, scale) = parts.ok_or_else(|| damaged("a decimal is cut short"))?;
            decimal(unscaled, scale)
        }
        Some(Logical::Uuid) => Ok(Value::Text(uuid::Uuid::from_slice(bytes)?.to_string().into())),
        Some(Logical::Duration) => {
            let numbers =
                bytes.as_chunks().0.iter().map(|&part| Value::Int(u32::from_le_bytes(part).into()));
            Ok(Value::Object(DURATION_PARTS.into_iter().map(Into::into).zip(numbers).collect()))
        }
        _ => Ok(Value::Bytes(bytes.into())),
    }
}
