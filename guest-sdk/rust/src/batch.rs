//! Records in and out of the packed form that `wit/` describes.

use crate::bindings::types::Batch;

/// The parts of a record that cross the sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// Still packed: most processors never look at them.
    pub headers: &'a [u8],
    pub timestamp: i64,
}

/// Reads a batch, which the host has made well formed.
#[inline]
pub fn unpack(batch: &Batch) -> impl Iterator<Item = Fields<'_>> {
    let mut rest = batch.bytes.as_slice();
    let (lengths, _) = batch.lengths.as_chunks();
    lengths.iter().zip(&batch.timestamps).map(move |(&[key, value, headers], &timestamp)| Fields {
        key: take(&mut rest, key),
        value: take(&mut rest, value),
        headers: take(&mut rest, headers).unwrap_or_default(),
        timestamp,
    })
}

#[inline]
pub fn pack(batch: &mut Batch, fields: Fields) {
    let parts = [fields.key, fields.value, Some(fields.headers)];
    for part in parts.into_iter().flatten() {
        // Even an empty `memory.copy` is a call into the runtime.
        if !part.is_empty() {
            batch.bytes.extend_from_slice(part);
        }
    }
    batch.lengths.extend(parts.map(packed_length));
    batch.timestamps.push(fields.timestamp);
}

/// A part's length, or -1 for null. No slice on wasm32 is longer than `i32::MAX`.
#[inline]
pub fn packed_length(part: Option<&[u8]>) -> i32 {
    part.map_or(-1, |bytes| bytes.len() as i32)
}

/// Splits off the part that a packed length describes.
#[inline]
pub fn take<'a>(rest: &mut &'a [u8], length: i32) -> Option<&'a [u8]> {
    let (part, tail) = rest.split_at(usize::try_from(length).ok()?);
    *rest = tail;
    Some(part)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDS: [Fields; 3] = [
        Fields { key: Some(b"k"), value: Some(b"vv"), headers: b"hhh", timestamp: 1 },
        Fields { key: None, value: Some(b""), headers: b"", timestamp: 2 },
        Fields { key: Some(b"last"), value: None, headers: b"", timestamp: 3 },
    ];

    fn packed() -> Batch {
        let mut batch = Batch { bytes: vec![], lengths: vec![], timestamps: vec![] };
        for fields in RECORDS {
            pack(&mut batch, fields);
        }
        batch
    }

    #[test]
    fn packs_null_apart_from_empty() {
        let batch = packed();
        assert_eq!(batch.bytes, b"kvvhhhlast");
        assert_eq!(batch.lengths, [1, 2, 3, -1, 0, 0, 4, -1, 0]);
        assert_eq!(batch.timestamps, [1, 2, 3]);
    }

    #[test]
    fn unpacks_what_was_packed() {
        assert_eq!(unpack(&packed()).collect::<Vec<_>>(), RECORDS);
    }
}
