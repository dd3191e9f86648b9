//! Records as stored bytes: the part that repartition messages and the embedded log share.
//!
//! Numbers are varints, zigzagged if signed. A record is its timestamp, then its key, value and
//! headers, each as its length plus one (0 for null) and its bytes. This encoding is released with
//! those formats, so it never changes.

use anyhow::{Error, Result, anyhow};
use integer_encoding::VarInt;

use super::{Headers, Record};

/// The most bytes that a varint of 64 bits takes.
const MAX_VARINT_BYTES: usize = 10;

#[inline]
pub fn put_number(out: &mut Vec<u8>, number: impl VarInt) {
    let start = out.len();
    out.extend_from_slice(&[0; MAX_VARINT_BYTES]);
    let length = number.encode_var(&mut out[start..]);
    out.truncate(start + length);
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
    pub fn number<N: VarInt>(&mut self) -> Result<N> {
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
