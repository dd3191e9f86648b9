//! Many records in a few flat buffers: the same layout in the host and across the sandbox.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::headers::{Headers, NULL_LENGTH, packed_length};
use super::time::Millis;
use super::{Record, check_size};

/// How many lengths are kept for each record: those of its key, its value and its headers.
const PARTS: usize = 3;

/// What a record costs in memory beyond its bytes.
const RECORD_OVERHEAD: usize = PARTS * size_of::<i32>() + size_of::<Millis>() + size_of::<usize>();

/// A growable list of records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// The key, value and headers of each record, end to end.
    bytes: Vec<u8>,
    /// [`PARTS`] lengths for each record.
    lengths: Vec<i32>,
    timestamps: Vec<Millis>,
    /// Where each record begins in `bytes`.
    starts: Vec<usize>,
}

/// A batch as it crosses the sandbox: the buffers of the `batch` type in `wit/`, borrowed.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pub bytes: &'a [u8],
    pub lengths: &'a [i32],
    pub timestamps: &'a [Millis],
}

impl Batch {
    #[inline]
    pub fn with_capacity(records: usize, bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(bytes),
            lengths: Vec::with_capacity(records * PARTS),
            timestamps: Vec::with_capacity(records),
            starts: Vec::with_capacity(records),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// The memory that the records take.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.len() * RECORD_OVERHEAD
    }

    #[inline]
    pub fn push(&mut self, record: Record<'_>) {
        self.starts.push(self.bytes.len());
        self.timestamps.push(record.timestamp);
        let parts = [record.key, record.value, Some(record.headers.packed())];
        self.lengths.extend(parts.map(packed_length));
        for part in parts.into_iter().flatten().filter(|part| !part.is_empty()) {
            self.bytes.extend_from_slice(part);
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Record<'_> {
        let mut rest = &self.bytes[self.starts[index]..];
        let lengths = self.lengths.as_chunks::<PARTS>().0[index];
        debug_assert!(lengths[2] >= 0, "a record's headers are never null");
        // A negative length gives null.
        let mut part = |n: usize| rest.split_off(..usize::try_from(lengths[n]).ok()?);
        Record {
            key: part(0),
            value: part(1),
            headers: Headers(part(2).unwrap_or_default()),
            timestamp: self.timestamps[index],
        }
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> + DoubleEndedIterator + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Returns the records, and leaves room for as many again.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::with_capacity(self.len(), self.bytes.len()))
    }

    /// Keeps the first `len` records.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(self.start(len));
        self.lengths.truncate(len * PARTS);
        self.timestamps.truncate(len);
        self.starts.truncate(len);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// The buffers of some of the records, with no copy.
    #[inline]
    pub fn packed(&self, range: Range<usize>) -> Packed<'_> {
        Packed {
            bytes: &self.bytes[self.start(range.start)..self.start(range.end)],
            lengths: &self.lengths[range.start * PARTS..range.end * PARTS],
            timestamps: &self.timestamps[range],
        }
    }

    /// Appends buffers that a guest wrote, trusting nothing in the buffers. On error nothing is appended.
    pub fn extend_checked(&mut self, packed: Packed<'_>) -> Result<()> {
        let before = self.len();
        let checked = self.check_and_push_starts(packed);
        if checked.is_ok() {
            self.bytes.extend_from_slice(packed.bytes);
            self.lengths.extend_from_slice(packed.lengths);
            self.timestamps.extend_from_slice(packed.timestamps);
        } else {
            self.starts.truncate(before);
        }
        checked
    }

    /// Checks each record in a guest's buffers, and notes where the record will begin in `bytes`.
    fn check_and_push_starts(&mut self, packed: Packed<'_>) -> Result<()> {
        ensure!(
            packed.lengths.len() == packed.timestamps.len() * PARTS,
            "{} lengths do not fit {} timestamps",
            packed.lengths.len(),
            packed.timestamps.len()
        );
        let mut at = 0;
        for (lengths, &timestamp) in packed.lengths.chunks_exact(PARTS).zip(packed.timestamps) {
            let (key, value, headers) = (lengths[0], lengths[1], lengths[2]);
            ensure!(
                key >= NULL_LENGTH && value >= NULL_LENGTH && headers >= 0,
                "a length is negative"
            );
            ensure!(timestamp >= 0, "the timestamp {timestamp} is before 1970");
            let headers_at = key.max(0) as usize + value.max(0) as usize;
            let size = headers_at + headers as usize;
            check_size("a record", size)?;
            let record = packed.bytes.get(at..at + size).context("lengths run past the bytes")?;
            Headers::parse(&record[headers_at..])?;
            self.starts.push(self.bytes.len() + at);
            at += size;
        }
        ensure!(at == packed.bytes.len(), "bytes run past the lengths");
        Ok(())
    }

    /// Where a record begins in `bytes`. Past the last record, this is the end of the bytes.
    #[inline]
    fn start(&self, index: usize) -> usize {
        self.starts.get(index).copied().unwrap_or(self.bytes.len())
    }
}

impl<'a> FromIterator<Record<'a>> for Batch {
    fn from_iter<I: IntoIterator<Item = Record<'a>>>(records: I) -> Self {
        let mut batch = Self::default();
        for record in records {
            batch.push(record);
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::HeadersBuf;

    #[test]
    fn null_and_empty_stay_apart_through_the_packed_form() {
        let mut headers = HeadersBuf::default();
        headers.push(b"\xff", None);
        headers.push(b"", Some(b""));
        let records = [
            Record::default(),
            Record { key: Some(b""), value: Some(b""), ..Record::default() },
            Record { key: Some(b"k"), value: None, headers: headers.headers(), timestamp: 7 },
        ];
        let mut copy = Batch::default();
        let batch = Batch::from_iter(records);
        copy.extend_checked(batch.packed(0..1)).unwrap();
        copy.extend_checked(batch.packed(1..3)).unwrap();
        assert_eq!(copy.iter().collect::<Vec<_>>(), records);
        let read: Vec<_> = copy.get(2).headers.iter().collect();
        assert_eq!(read, [(&b"\xff"[..], None), (&b""[..], Some(&b""[..]))]);
    }

    #[test]
    fn inconsistent_buffers_are_refused_whole() {
        type Case<'a> = (&'a [u8], &'a [i32], &'a [i64], &'a str);
        let cases: [Case; 7] = [
            (b"", &[0, 0], &[0], "do not fit"),
            (b"", &[-2, 0, 0], &[0], "negative"),
            (b"a", &[1, 0, 0, 1, 0, 0], &[0, 0], "past the bytes"),
            (b"ab", &[1, 0, 0], &[0], "past the lengths"),
            (b"", &[i32::MAX, i32::MAX, i32::MAX], &[0], "over the limit"),
            (b"\x09\0\0\0", &[-1, -1, 4], &[0], "header"),
            (b"", &[0, 0, 0], &[-1], "before 1970"),
        ];
        for (bytes, lengths, timestamps, cause) in cases {
            let mut batch = Batch::default();
            let error = batch.extend_checked(Packed { bytes, lengths, timestamps }).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(batch, Batch::default());
        }
    }

    #[test]
    fn keys_go_where_java_clients_put_them() {
        // The hashes that Kafka's `Utils.murmur2` gives.
        for (key, hash) in
            [("21", -973_932_308_i32), ("foobar", -790_332_482), ("abc", 479_470_107)]
        {
            let record = Record { key: Some(key.as_bytes()), ..Record::default() };
            assert_eq!(record.partition(1_000_003, 0), (hash & i32::MAX) as u32 % 1_000_003);
        }
    }
}
