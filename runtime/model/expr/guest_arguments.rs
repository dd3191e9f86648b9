//! Encodes the arguments of a call to a guest's function, as `wit/` describes.

use std::borrow::Cow;

use crate::value::Value;

/// The first byte of each typed form.
mod tag {
    pub const NULL: u8 = 0;
    pub const FALSE: u8 = 1;
    pub const TRUE: u8 = 2;
    pub const INTEGER: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const TEXT: u8 = 5;
    pub const JSON: u8 = 6;
    pub const ARGUMENTS: u8 = 7;
}

/// Enough room for the arguments of most calls.
const USUAL_BYTES: usize = 64;

/// Encodes the only argument of a call. One that is JSON already is sent as it is.
pub fn one(value: Value<'_>, is_typed: bool) -> Cow<'_, [u8]> {
    let mut out = match value {
        Value::Json(Cow::Borrowed(json)) => return json.as_bytes().into(),
        _ => Vec::with_capacity(USUAL_BYTES),
    };
    if is_typed {
        write_typed(&value, &mut out);
    } else {
        value.write_json(&mut out);
    }
    out.into()
}

/// Encodes the arguments of a call that has none, or several.
pub fn several(values: Vec<Value<'_>>, is_typed: bool) -> Vec<u8> {
    let mut out = Vec::with_capacity(USUAL_BYTES);
    if is_typed {
        out.push(tag::ARGUMENTS);
        values.iter().for_each(|value| write_typed(value, &mut out));
    } else {
        Value::Array(values).write_json(&mut out);
    }
    out
}

fn write_typed(value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(tag::NULL),
        Value::Bool(truth) => out.push(if *truth { tag::TRUE } else { tag::FALSE }),
        Value::Int(number) => {
            out.push(tag::INTEGER);
            out.extend(number.to_le_bytes());
        }
        Value::Float(number) if number.is_finite() => {
            out.push(tag::FLOAT);
            out.extend(number.to_le_bytes());
        }
        Value::Text(text) => write_sized(tag::TEXT, out, |out| out.extend(text.as_bytes())),
        Value::Union(branch) => write_typed(&branch.1, out),
        other => write_sized(tag::JSON, out, |out| other.write_json(out)),
    }
}

/// Writes the tag, the length of what `write` appends, and then those bytes.
fn write_sized(tag: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend([tag, 0, 0, 0, 0]);
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u32;
    out[start - size_of::<u32>()..start].copy_from_slice(&length.to_le_bytes());
}
