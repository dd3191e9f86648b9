//! Encodes a value as a message. A field that is null or absent is left unset.

use anyhow::{Context, Result, anyhow, bail, ensure};
use prost_reflect::prost::Message as _;
use prost_reflect::prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{DynamicMessage, Kind};
use smallvec::SmallVec;

use super::ProtobufSchema;
use super::messages::{Field, FieldKind, FieldShape, Meaning, MessageId, MessageType, UNSET};
use crate::codec::scalars::{to_bool, to_decimal, to_f32, to_f64};
use crate::identifier::FieldName;
use crate::record::check_size;
use crate::types::{to_days, to_instant, to_time_of_day};
use crate::value::time::{Civil, DAY, Nanos, SECOND};
use crate::value::{Budget, Value, match_names_strictly};

struct Writer<'w> {
    messages: &'w [MessageType],
    budget: Budget,
}

impl ProtobufSchema {
    /// Appends a message.
    pub fn encode(&self, message: MessageId, value: Value, out: &mut Vec<u8>) -> Result<()> {
        Writer { messages: &self.messages, budget: Budget::default() }
            .message(message, value, 0, out)
    }
}

/// Appends what `write` does, with its length before it.
fn write_sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let start = out.len();
    write(out)?;
    let end = out.len();
    encode_varint((end - start) as u64, out);
    let length_bytes = out.len() - end;
    out[start..].rotate_right(length_bytes);
    Ok(())
}

impl Writer<'_> {
    fn message(
        &mut self,
        id: MessageId,
        value: Value,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let message = &self.messages[id];
        let values = match message.meaning {
            Meaning::Json => {
                let json = value.to_json();
                let mut text = serde_json::Deserializer::from_str(&json);
                return Ok(DynamicMessage::deserialize(message.descriptor.clone(), &mut text)?
                    .encode(out)?);
            }
            Meaning::TimeOfDay if !value.is_object() => well_known(Meaning::TimeOfDay, value)?,
            Meaning::Object | Meaning::TimeOfDay => {
                match_names_strictly(value.into_members()?, &message.fields)?
            }
            meaning => well_known(meaning, value)?,
        };
        let mut set_oneofs = SmallVec::<[(i32, &str); 2]>::new();
        for ((name, field), value) in message.fields.iter().zip(values) {
            let write = || {
                self.budget.spend(depth + 1)?;
                let Some(value) = value.filter(|value| !value.is_null() && !is_unset(field, value))
                else {
                    ensure!(!field.is_required, "it is required");
                    return Ok(());
                };
                if let Some(oneof) = field.oneof {
                    if let Some((_, other)) = set_oneofs.iter().find(|(own, _)| *own == oneof) {
                        bail!("`{other}` is set too, and they are of one `oneof`");
                    }
                    set_oneofs.push((oneof, name));
                }
                self.field(field, value, depth + 1, out)
            };
            write().with_context(|| format!("`{}`", FieldName(name)))?;
        }
        Ok(())
    }

    fn field(
        &mut self,
        field: &Field,
        value: Value,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match (&field.shape, &field.kind) {
            (FieldShape::Map, &FieldKind::Message(id)) => {
                let [(_, keys), (_, values)] = &self.messages[id].fields[..] else {
                    bail!("a map has no entries")
                };
                for (key, value) in value.into_members()? {
                    encode_key(field.number, WireType::LengthDelimited, out);
                    write_sized(out, |out| {
                        self.keyed(keys, Value::Text(key), depth, out)?;
                        self.keyed(values, value, depth, out)
                    })?;
                }
            }
            (&FieldShape::List { is_packed }, kind) => {
                let elements = value.into_elements()?;
                if is_packed && !elements.is_empty() {
                    encode_key(field.number, WireType::LengthDelimited, out);
                    write_sized(out, |out| {
                        elements.into_iter().try_for_each(|it| self.bare(kind, it, depth, out))
                    })?;
                } else {
                    elements
                        .into_iter()
                        .try_for_each(|element| self.keyed(field, element, depth, out))?;
                }
            }
            (FieldShape::Implicit(_), kind) => {
                let before = out.len();
                encode_key(field.number, kind.wire_type(), out);
                let start = out.len();
                self.bare(kind, value, depth, out)?;
                // The zero of every type is all zero bytes.
                if out[start..].iter().all(|&byte| byte == 0) {
                    out.truncate(before);
                }
            }
            _ => self.keyed(field, value, depth, out)?,
        }
        Ok(())
    }

    /// Appends one value, after its field's number.
    fn keyed(
        &mut self,
        field: &Field,
        value: Value,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if let (&FieldKind::Message(id), true) = (&field.kind, field.is_group) {
            encode_key(field.number, WireType::StartGroup, out);
            self.message(id, value, depth, out)?;
            encode_key(field.number, WireType::EndGroup, out);
            return Ok(());
        }
        encode_key(field.number, field.kind.wire_type(), out);
        self.bare(&field.kind, value, depth, out)
    }

    fn bare(
        &mut self,
        kind: &FieldKind,
        value: Value,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        self.budget.spend(depth)?;
        let holds_null =
            matches!(kind, &FieldKind::Message(id) if self.messages[id].meaning == Meaning::Json);
        ensure!(holds_null || !value.is_null(), "Protobuf has no null in a list or a map");
        match kind {
            &FieldKind::Message(id) => write_sized(out, |out| self.message(id, value, depth, out))?,
            FieldKind::Enum(known, _) => {
                let named = known
                    .get_value_by_name(&value.borrowed().into_spelling()?)
                    .map(|it| it.number());
                let number = named.or_else(|| value.as_integer());
                let number = number.ok_or_else(|| {
                    anyhow!("{} is not of the type {}", value.excerpt(), known.full_name())
                })?;
                encode_varint(i64::from(number).cast_unsigned(), out);
            }
            FieldKind::Scalar(Kind::String) => write_bytes(value.into_spelling()?.as_bytes(), out),
            FieldKind::Scalar(Kind::Bytes) => write_bytes(&value.into_bytes()?, out),
            FieldKind::Scalar(kind) => {
                write_number(kind, &value, out)
                    .ok_or_else(|| anyhow!("{} is not of the type {kind:?}", value.excerpt()))?;
            }
        }
        check_size("the encoded record", out.len())
    }
}

/// Whether a value was read from a field that was unset, and this field would read the same.
fn is_unset(field: &Field, value: &Value) -> bool {
    matches!((&field.shape, value), (FieldShape::Explicit(Some(default)), Value::Union(branch))
        if branch.0 == UNSET && !field.is_required && branch.1.to_json() == default.to_json())
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

fn write_number(kind: &Kind, value: &Value, out: &mut Vec<u8>) -> Option<()> {
    let zigzag = |number: i64| ((number << 1) ^ (number >> 63)).cast_unsigned();
    match kind {
        Kind::Bool => out.push(to_bool(value)?.into()),
        Kind::Int32 => encode_varint(i64::from(value.as_integer::<i32>()?).cast_unsigned(), out),
        Kind::Int64 => encode_varint(value.as_integer::<i64>()?.cast_unsigned(), out),
        Kind::Uint32 => encode_varint(value.as_integer::<u32>()?.into(), out),
        Kind::Uint64 => encode_varint(value.as_integer()?, out),
        Kind::Sint32 => encode_varint(zigzag(value.as_integer::<i32>()?.into()), out),
        Kind::Sint64 => encode_varint(zigzag(value.as_integer()?), out),
        Kind::Fixed32 => out.extend(value.as_integer::<u32>()?.to_le_bytes()),
        Kind::Fixed64 => out.extend(value.as_integer::<u64>()?.to_le_bytes()),
        Kind::Sfixed32 => out.extend(value.as_integer::<i32>()?.to_le_bytes()),
        Kind::Sfixed64 => out.extend(value.as_integer::<i64>()?.to_le_bytes()),
        Kind::Float => out.extend(to_f32(value)?.to_le_bytes()),
        Kind::Double => out.extend(to_f64(value)?.to_le_bytes()),
        Kind::String | Kind::Bytes | Kind::Message(_) | Kind::Enum(_) => return None,
    }
    Some(())
}

/// The fields of the well-known message that stands for a value.
fn well_known(meaning: Meaning, value: Value<'_>) -> Result<Vec<Option<Value<'_>>>> {
    let numbers = |numbers: &[Nanos]| {
        Vec::from_iter(numbers.iter().map(|&number| Some(Value::integer(number))))
    };
    Ok(match meaning {
        Meaning::Timestamp => {
            let nanos = to_instant(&value.scalar()?)?.as_nanos();
            numbers(&[nanos.div_euclid(SECOND), nanos.rem_euclid(SECOND)])
        }
        Meaning::Decimal => {
            let number = to_decimal(&value)
                .with_context(|| format!("{} is not a decimal number", value.excerpt()))?;
            let unscaled = Some(Value::Bytes(number.to_bytes().to_vec().into()));
            [vec![unscaled], numbers(&[number.digits().into(), number.scale().into()])].concat()
        }
        Meaning::Date => match value.scalar()? {
            // A date may leave out its month or its day.
            Value::Text(text) if text.ends_with("-00") => {
                let parts = text.rsplitn(3, '-').map(str::parse).collect::<Result<Vec<Nanos>, _>>();
                numbers(&Vec::from_iter(parts.context("it is not a date")?.into_iter().rev()))
            }
            whole => {
                let date = Civil::from_nanos(Nanos::from(to_days(&whole)?) * DAY);
                numbers(&[date.year().into(), date.within.month().into(), date.within.day().into()])
            }
        },
        Meaning::TimeOfDay => {
            let nanos = to_time_of_day(&value.scalar()?)?;
            let seconds = nanos / SECOND;
            numbers(&[seconds / 3600, seconds / 60 % 60, seconds % 60, nanos % SECOND])
        }
        _ => vec![Some(value)],
    })
}
