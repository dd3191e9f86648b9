//! Encodes values as bytes that sort as the values do. Stores hold these bytes, so the encoding must never
//! change.

use super::{Value, json, number};

const NULL: u8 = 1;
const BOOL: u8 = 2;
/// Times have this class too, since a time comes back from JSON as a number.
const NUMBER: u8 = 3;
const TEXT: u8 = 4;
const JSON: u8 = 5;

impl Value<'_> {
    /// Appends the value's sort key, which starts with the class of its type and is not a prefix of any other
    /// key. Equal numbers have equal keys, whatever their types.
    #[inline]
    pub fn write_sort_key(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(NULL),
            Self::Bool(truth) => out.extend([BOOL, u8::from(*truth)]),
            Self::Int(_) | Self::Decimal(_) | Self::Float(_) | Self::Time(_) => {
                out.push(NUMBER);
                out.extend_from_slice(&number::sort_key(self));
            }
            Self::Text(text) => write_utf8(TEXT, text.bytes(), out),
            Self::Json(text) => write_utf8(JSON, json::compacted(text), out),
        }
    }
}

/// UTF-8 never has the byte 255, so adding 1 to each byte cannot overflow, and frees 0 to mark the end.
fn write_utf8(class: u8, bytes: impl Iterator<Item = u8>, out: &mut Vec<u8>) {
    out.push(class);
    out.extend(bytes.map(|byte| byte + 1));
    out.push(0);
}
