//! Appends JSON to a buffer.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

/// Appends a string, a number or a boolean, none of which can fail to serialize.
pub fn write(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    let written = serde_json::to_writer(out, value);
    debug_assert!(written.is_ok(), "a value cannot be written as JSON: {written:?}");
}

/// Appends bytes as a string of base64.
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write(&BASE64_STANDARD.encode(bytes), out);
}

/// Appends a float. A float that is not finite becomes a string, as Java and Protobuf spell it.
pub fn write_float(number: f64, out: &mut Vec<u8>) {
    match number {
        f64::INFINITY => write("Infinity", out),
        f64::NEG_INFINITY => write("-Infinity", out),
        _ if number.is_nan() => write("NaN", out),
        _ => write(&number, out),
    }
}

/// Appends an array, calling `write_item` to append each element.
pub fn write_array<T>(
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write_item: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_item(item, out)?;
    }
    out.push(b']');
    Ok(())
}

/// Appends an object, calling `write_item` to append each member's value.
pub fn write_object<T>(
    members: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    out: &mut Vec<u8>,
    mut write_item: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(b'{');
    for (index, (name, item)) in members.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(name.as_ref(), out);
        out.push(b':');
        write_item(item, out)?;
    }
    out.push(b'}');
    Ok(())
}
