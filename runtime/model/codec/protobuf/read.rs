//! Decodes a message into an object of all its fields.

use anyhow::{Context, Result, anyhow, bail, ensure};
use prost_reflect::prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, key_len, skip_field,
};
use prost_reflect::{DynamicMessage, Kind};
use smallvec::SmallVec;

use super::ProtobufSchema;
use super::messages::{Field, FieldKind, FieldShape, Meaning, MessageId, MessageType, UNSET};
use crate::codec::FieldFilter;
use crate::identifier::FieldName;
use crate::value::time::{Civil, Nanos, SECOND};
use crate::value::{Budget, Decimal, MAX_DIGITS, Members, Temporal, TemporalKind, Value};

/// The encoded pieces of one message. A message that is written several times is the merger of them all.
type Pieces<'a> = SmallVec<[&'a [u8]; 1]>;

struct Reader<'a> {
    messages: &'a [MessageType],
    budget: Budget,
}

/// A message whose fields are still being read.
struct Partial<'a> {
    members: Members<'a>,
    /// For each field that is a single message, its pieces so far. It is empty until there is one.
    pieces: Vec<Pieces<'a>>,
    /// Each `oneof` that is set, with the index of its field.
    oneofs: SmallVec<[(i32, usize); 2]>,
}

impl ProtobufSchema {
    /// Decodes a message. A field that `wants` refuses is passed over, and is null.
    pub fn decode<'a>(
        &'a self,
        message: MessageId,
        bytes: &'a [u8],
        wants: FieldFilter,
    ) -> Result<Value<'a>> {
        Reader { messages: &self.messages, budget: Budget::default() }
            .message(message, &[bytes], 0, Some(wants))
            .with_context(|| {
                format!("it is not a `{}`", self.messages[message].descriptor.full_name())
            })
    }
}

#[inline]
fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    bytes.split_off(..length).context("it ends too early")
}

#[inline]
fn take_sized<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = decode_varint(bytes)?.try_into()?;
    take(bytes, length)
}

#[inline]
fn take_array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    Ok(take(bytes, N)?.try_into()?)
}

/// Takes the fields of an inner message.
fn take_message<'a>(field: &Field, wire_type: WireType, bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    if wire_type != WireType::StartGroup {
        return take_sized(bytes);
    }
    let start = *bytes;
    skip_field(wire_type, field.number, bytes, DecodeContext::default())?;
    Ok(&start[..start.len() - bytes.len() - key_len(field.number)])
}

impl<'a> Reader<'a> {
    fn message(
        &mut self,
        id: MessageId,
        pieces: &[&'a [u8]],
        depth: usize,
        wants: Option<FieldFilter>,
    ) -> Result<Value<'a>> {
        let message = &self.messages[id];
        match message.meaning {
            Meaning::Object | Meaning::TimeOfDay => {
                self.fields(message, pieces, depth + 1, wants).map(Value::Object)
            }
            Meaning::Json => {
                let decoded =
                    DynamicMessage::decode(message.descriptor.clone(), &pieces.concat()[..])?;
                Ok(Value::Json(serde_json::to_string(&decoded)?.into()))
            }
            meaning => well_known(meaning, self.fields(message, pieces, depth + 1, None)?),
        }
    }

    fn fields(
        &mut self,
        message: &'a MessageType,
        pieces: &[&'a [u8]],
        depth: usize,
        mut wants: Option<FieldFilter>,
    ) -> Result<Members<'a>> {
        let fields = &message.fields;
        self.budget.values += fields.len();
        self.budget.spend(depth)?;
        let is_wanted = SmallVec::<[bool; 32]>::from_iter(
            fields
                .iter()
                .enumerate()
                .map(|(index, (name, _))| wants.as_mut().is_none_or(|wants| wants(index, name))),
        );
        let members = fields.iter().map(|(name, _)| (name.into(), Value::Null)).collect();
        let mut partial = Partial { members, pieces: Vec::new(), oneofs: SmallVec::new() };
        for mut bytes in pieces.iter().copied() {
            // Fields are nearly always written in the order of their numbers.
            let mut next = 0;
            while !bytes.is_empty() {
                let (number, wire_type) = decode_key(&mut bytes)?;
                let index = match fields.get(next) {
                    Some((_, field)) if field.number == number => Some(next),
                    _ => fields.binary_search_by_key(&number, |(_, field)| field.number).ok(),
                };
                if let Some(index) = index {
                    next = index + 1;
                    partial.choose(fields[index].1.oneof, index);
                }
                match index.filter(|&index| is_wanted[index]) {
                    Some(index) => self
                        .field(&fields[index].1, index, wire_type, &mut bytes, depth, &mut partial)
                        .with_context(|| format!("`{}`", FieldName(&fields[index].0)))?,
                    None => skip_field(wire_type, number, &mut bytes, DecodeContext::default())?,
                }
            }
        }
        for (index, (name, field)) in
            fields.iter().enumerate().filter(|&(index, _)| is_wanted[index])
        {
            let value = &mut partial.members[index].1;
            match (&field.kind, partial.pieces.get(index)) {
                (&FieldKind::Message(id), Some(pieces)) if !pieces.is_empty() => {
                    *value = self
                        .message(id, pieces, depth, None)
                        .with_context(|| format!("`{}`", FieldName(name)))?;
                }
                _ => finish(field, value),
            }
        }
        Ok(partial.members)
    }

    /// Reads one occurrence of a field.
    #[inline]
    fn field(
        &mut self,
        field: &'a Field,
        index: usize,
        wire_type: WireType,
        bytes: &mut &'a [u8],
        depth: usize,
        partial: &mut Partial<'a>,
    ) -> Result<()> {
        let own_wire_type =
            if field.is_group { WireType::StartGroup } else { field.kind.wire_type() };
        let is_packed = matches!(field.shape, FieldShape::List { .. })
            && wire_type == WireType::LengthDelimited
            && !matches!(own_wire_type, WireType::LengthDelimited | WireType::StartGroup);
        ensure!(is_packed || wire_type == own_wire_type, "it was written as another type");
        let count = partial.members.len();
        let value = &mut partial.members[index].1;
        match (&field.shape, &field.kind) {
            (FieldShape::List { .. }, kind) => {
                let mut elements =
                    if let Value::Array(elements) = value.take() { elements } else { Vec::new() };
                if is_packed {
                    let mut packed = take_sized(bytes)?;
                    while !packed.is_empty() {
                        self.budget.spend(depth)?;
                        elements.push(scalar(kind, &mut packed)?);
                    }
                } else if let &FieldKind::Message(id) = kind {
                    elements.push(self.message(
                        id,
                        &[take_message(field, wire_type, bytes)?],
                        depth,
                        None,
                    )?);
                } else {
                    self.budget.spend(depth)?;
                    elements.push(scalar(kind, bytes)?);
                }
                *value = Value::Array(elements);
            }
            (FieldShape::Map, &FieldKind::Message(id)) => {
                let mut entries =
                    if let Value::Map(entries) = value.take() { entries } else { Vec::new() };
                entries.push(self.entry(&self.messages[id], take_sized(bytes)?, depth)?);
                *value = Value::Map(entries);
            }
            (_, FieldKind::Message(_)) => {
                partial.pieces.resize(count, Pieces::new());
                partial.pieces[index].push(take_message(field, wire_type, bytes)?);
            }
            (_, kind) => *value = scalar(kind, bytes)?,
        }
        Ok(())
    }

    fn entry(
        &mut self,
        entry: &'a MessageType,
        bytes: &'a [u8],
        depth: usize,
    ) -> Result<(std::borrow::Cow<'a, str>, Value<'a>)> {
        let mut parts =
            self.fields(entry, &[bytes], depth, None)?.into_iter().map(|(_, value)| value);
        let (Some(key), Some(value)) = (parts.next(), parts.next()) else {
            bail!("a map has no entries")
        };
        let value = match entry.fields[1].1.kind {
            FieldKind::Message(id) if matches!(value, Value::Null) => {
                self.message(id, &[], depth, None)?
            }
            _ => value,
        };
        Ok((key.into_spelling()?, value))
    }
}

impl Partial<'_> {
    /// Notes that a field is set, which clears any other of its `oneof`.
    #[inline]
    fn choose(&mut self, oneof: Option<i32>, index: usize) {
        let Some(oneof) = oneof else { return };
        match self.oneofs.iter_mut().find(|(own, _)| *own == oneof) {
            Some((_, chosen)) if *chosen != index => {
                self.members[*chosen].1 = Value::Null;
                if let Some(pieces) = self.pieces.get_mut(*chosen) {
                    pieces.clear();
                }
                *chosen = index;
            }
            Some(_) => {}
            None => self.oneofs.push((oneof, index)),
        }
    }
}

/// Gives a field that was not written its default, and puts a map whose keys are numbers in their order.
#[inline]
fn finish<'a>(field: &'a Field, value: &mut Value<'a>) {
    *value = match (&field.shape, value.take()) {
        (FieldShape::Implicit(zero), Value::Null) => zero.borrowed(),
        (FieldShape::Explicit(Some(default)), Value::Null) if field.oneof.is_none() => {
            Value::Union(Box::new((UNSET.into(), default.borrowed())))
        }
        (FieldShape::List { .. }, Value::Null) => Value::Array(Vec::new()),
        (FieldShape::Map, Value::Null) => Value::Map(Vec::new()),
        (FieldShape::Map, Value::Map(entries)) if field.has_numbered_keys => {
            let numbered = entries.into_iter().map(|entry| (entry.0.parse::<i128>().ok(), entry));
            Value::Object(std::collections::BTreeMap::from_iter(numbered).into_values().collect())
        }
        (_, value) => value,
    };
}

#[inline]
fn scalar<'a>(kind: &'a FieldKind, bytes: &mut &'a [u8]) -> Result<Value<'a>> {
    let FieldKind::Scalar(kind) = kind else {
        return Ok(kind.symbol(decode_varint(bytes)? as i32));
    };
    let unzigzag = |number: u64| (number >> 1).cast_signed() ^ -(number & 1).cast_signed();
    Ok(match kind {
        Kind::Bool => Value::Bool(decode_varint(bytes)? != 0),
        Kind::Int32 => Value::Int((decode_varint(bytes)? as i32).into()),
        Kind::Int64 => Value::Int(decode_varint(bytes)?.cast_signed()),
        Kind::Uint32 => Value::Int((decode_varint(bytes)? as u32).into()),
        Kind::Uint64 => Value::integer(decode_varint(bytes)?.into()),
        Kind::Sint32 => Value::Int(unzigzag((decode_varint(bytes)? as u32).into())),
        Kind::Sint64 => Value::Int(unzigzag(decode_varint(bytes)?)),
        Kind::Fixed32 => Value::Int(u32::from_le_bytes(take_array(bytes)?).into()),
        Kind::Fixed64 => Value::integer(u64::from_le_bytes(take_array(bytes)?).into()),
        Kind::Sfixed32 => Value::Int(i32::from_le_bytes(take_array(bytes)?).into()),
        Kind::Sfixed64 => Value::Int(i64::from_le_bytes(take_array(bytes)?)),
        Kind::Float => Value::from_f32(f32::from_le_bytes(take_array(bytes)?)),
        Kind::Double => Value::Float(f64::from_le_bytes(take_array(bytes)?)),
        Kind::String => {
            Value::Text(str::from_utf8(take_sized(bytes)?).context("a string is not UTF-8")?.into())
        }
        Kind::Bytes | Kind::Message(_) | Kind::Enum(_) => Value::Bytes(take_sized(bytes)?.into()),
    })
}

/// The value that the fields of a well-known message stand for.
fn well_known(meaning: Meaning, mut fields: Members<'_>) -> Result<Value<'_>> {
    let number = |index: usize| fields[index].1.as_integer::<i64>().unwrap_or(0);
    Ok(match meaning {
        Meaning::Timestamp => {
            let nanos = Nanos::from(number(0)) * SECOND + Nanos::from(number(1));
            Value::Temporal(Temporal::new(TemporalKind::Instant, 9, nanos))
        }
        Meaning::Decimal => {
            let scale = number(2);
            let decimal = Decimal::from_bytes(&fields[0].1.take().into_bytes()?, scale);
            Value::Decimal(
                decimal
                    .ok_or_else(|| anyhow!("a decimal is over the limit of {MAX_DIGITS} digits"))?,
            )
        }
        Meaning::Date => {
            let [year, month, day] = [0, 1, 2].map(number);
            let small = |number: i64| number.try_into().unwrap_or(0);
            match Civil::from_date(year, small(month), small(day)) {
                Some(date) => {
                    Value::Temporal(Temporal::new(TemporalKind::Date, 0, date.as_nanos()))
                }
                // A date may leave out its month or its day.
                None => Value::Text(format!("{year:04}-{month:02}-{day:02}").into()),
            }
        }
        _ => fields[0].1.take(),
    })
}
