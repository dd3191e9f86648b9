//! Records as stored bytes: the part that repartition messages and the embedded log share.
//!
//! Numbers are varints, zigzagged if signed. A record is its timestamp, then its key, value and
//! headers, each as its length plus one (0 for null) and its bytes. This encoding is released with
//! those formats, so it never changes.

use anyhow::{Error, Result, anyhow};
use integer_encoding::VarInt;

use super::{Headers, Record};

/// The most bytes that a varint of 64 bits takes.
pub const MAX_VARINT_BYTES: usize = 10;

/// A varint. Most that are stored take one byte, and those are converted without a call.
pub trait Number: VarInt {
    /// The unsigned number that is stored for this one.
    fn stored(self) -> u64;

    fn from_stored_byte(byte: u8) -> Self;
}

macro_rules! numbers {
    ($($kind:ty),*: |$number:ident| $stored:expr, |$byte:ident| $read:expr) => {$(
        impl Number for $kind {
            #[inline]
            fn stored(self) -> u64 {
                let $number = self;
                $stored
            }

            #[inline]
            fn from_stored_byte($byte: u8) -> Self {
                $read
            }
        }
    )*};
}

numbers!(u32, u64, usize: |number| number as u64, |byte| byte.into());
numbers!(i32, i64: |number| zigzag(number as i64), |byte| Self::from(byte >> 1) ^ -Self::from(byte & 1));

#[inline]
fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)).cast_unsigned()
}

#[inline]
pub fn put_number(out: &mut Vec<u8>, number: impl Number) {
    let number = number.stored();
    if number < 0x80 {
        return out.push(number as u8);
    }
    let start = out.len();
    out.extend_from_slice(&[0; MAX_VARINT_BYTES]);
    let length = number.encode_var(&mut out[start..]);
    out.truncate(start + length);
}

/// As [`put_bytes`], for the bytes that `write` appends.
#[inline]
pub fn put_bytes_with(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.push(0);
    write(out);
    match out.len() - start {
        length @ ..0x80 => out[start] = length as u8,
        length => drop(out.splice(start..=start, length.encode_var_vec())),
    }
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_number(out, bytes.map_or(0, |bytes| bytes.len() + 1));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[inline]
pub fn put_record(out: &mut Vec<u8>, record: Record<'_>) {
    put_number(out, record.timestamp);
    for part in [record.key, record.value, Some(record.headers.packed())] {
        put_bytes(out, part);
    }
}

/// Reads what the `put_` functions wrote. It holds the bytes that are still unread.
pub struct Reader<'a>(pub &'a [u8]);

#[cold]
#[inline(never)]
fn cut_short() -> Error {
    anyhow!("the stored bytes are cut short")
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or_else(cut_short)
    }

    #[inline]
    pub fn number<N: Number>(&mut self) -> Result<N> {
        if let [byte @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok(N::from_stored_byte(*byte));
        }
        let (number, length) = N::decode_var(self.0).ok_or_else(cut_short)?;
        self.0 = &self.0[length..];
        Ok(number)
    }

    #[inline]
    pub fn record(&mut self) -> Result<Record<'a>> {
        Ok(Record {
            timestamp: self.number()?,
            key: self.bytes()?,
            value: self.bytes()?,
            headers: Headers::parse(self.bytes()?.unwrap_or_default())?,
        })
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>> {
        let Some(length) = self.number::<usize>()?.checked_sub(1) else { return Ok(None) };
        self.0.split_off(..length).map(Some).ok_or_else(cut_short)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_long_values_have_the_same_encoding_by_either_path() {
        for number in (-200..200).chain([i64::MIN, i64::MAX]) {
            let mut out = Vec::new();
            put_number(&mut out, number);
            assert_eq!(out, number.encode_var_vec());
            assert_eq!(Reader(&out).number::<i64>().unwrap(), number);
        }
        for length in 0..300 {
            let (bytes, mut given, mut written) = (vec![7; length], vec![1], vec![1]);
            put_bytes(&mut given, Some(&bytes));
            put_bytes_with(&mut written, |out| out.extend(&bytes));
            assert_eq!(written, given);
        }
    }
}
