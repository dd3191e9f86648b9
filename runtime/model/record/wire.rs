//! Records as stored bytes: the part that repartition messages and the embedded log share.
//!
//! Numbers are varints, zigzagged if signed. A record is its timestamp, then its key, value and
//! headers, each as its length plus one (0 for null) and its bytes. This encoding is released with
//! those formats, so it never changes.

use anyhow::{Context, Result, bail};
use integer_encoding::VarInt;

use super::{Headers, Record};

#[inline]
pub fn put_number(out: &mut Vec<u8>, number: impl VarInt) {
    let start = out.len();
    out.extend_from_slice(&[0; 10]);
    let length = number.encode_var(&mut out[start..]);
    out.truncate(start + length);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_number(out, bytes.map_or(0, |bytes| bytes.len() + 1));
    out.extend_from_slice(bytes.unwrap_or_default());
}

pub fn put_record(out: &mut Vec<u8>, record: Record<'_>) {
    put_number(out, record.timestamp);
    for part in [record.key, record.value, Some(record.headers.packed())] {
        put_bytes(out, part);
    }
}

/// Reads what the `put_` functions wrote.
pub struct Reader<'a>(pub &'a [u8]);

const CUT_SHORT: &str = "the stored bytes are cut short";

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().context(CUT_SHORT)
    }

    #[inline]
    pub fn number<N: VarInt>(&mut self) -> Result<N> {
        let Some((number, length)) = N::decode_var(self.0) else { bail!(CUT_SHORT) };
        self.0 = &self.0[length..];
        Ok(number)
    }

    pub fn record(&mut self) -> Result<Record<'a>> {
        Ok(Record {
            timestamp: self.number()?,
            key: self.bytes()?,
            value: self.bytes()?,
            headers: Headers::parse(self.bytes()?.unwrap_or_default())?,
        })
    }

    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>> {
        let length = self.number::<usize>()?.checked_sub(1);
        length.map(|length| self.0.split_off(..length).context(CUT_SHORT)).transpose()
    }
}
