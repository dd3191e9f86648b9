//! Appends JSON to a buffer.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

/// Appends a string, a number or a truth, none of which can fail.
pub fn write(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    let _ = serde_json::to_writer(out, value);
}

/// As a string of base64.
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write(&BASE64_STANDARD.encode(bytes), out);
}

/// One that is not finite is a string, as Java and Protobuf spell it.
pub fn write_float(number: impl Into<f64> + Serialize + Copy, out: &mut Vec<u8>) {
    match number.into() {
        f64::INFINITY => write("Infinity", out),
        f64::NEG_INFINITY => write("-Infinity", out),
        wide if wide.is_nan() => write("NaN", out),
        _ => write(&number, out),
    }
}

pub fn write_array<T>(
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut each: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(b'[');
    for (place, item) in items.into_iter().enumerate() {
        out.extend((place > 0).then_some(b','));
        each(item, out)?;
    }
    out.push(b']');
    Ok(())
}

pub fn write_object<T>(
    members: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    out: &mut Vec<u8>,
    mut each: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(b'{');
    for (place, (name, item)) in members.into_iter().enumerate() {
        out.extend((place > 0).then_some(b','));
        write(name.as_ref(), out);
        out.push(b':');
        each(item, out)?;
    }
    out.push(b'}');
    Ok(())
}
