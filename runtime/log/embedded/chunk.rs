//! A chunk: some consecutive records of a partition, which the embedded log stores as one value.
//!
//! A chunk is a run of records, each after its offset, as in [`wire`]. A large chunk is stored compressed: the
//! byte 1, which is how the offset -1 would be written, then its length (4 bytes, little-endian) and an LZ4 block.

use std::borrow::Cow;

use anyhow::{Context, Result};

use weir_model::record::{Record, wire};

/// A chunk ends once it has this many bytes.
pub const CHUNK_BYTES: usize = 64 << 10;

/// Smaller chunks compress better in RocksDB's blocks, together with their neighbours.
const MIN_COMPRESSED_BYTES: usize = 4 << 10;

const COMPRESSED: u8 = 1;

/// One record of a chunk.
pub struct StoredRecord<'a> {
    pub offset: i64,
    pub record: Record<'a>,
    /// The bytes of the chunk that hold the offset and the record.
    pub bytes: &'a [u8],
}

/// Reads each record of a chunk.
pub fn records(chunk: &[u8]) -> impl Iterator<Item = Result<StoredRecord<'_>>> {
    let mut reader = wire::Reader(chunk);
    std::iter::from_fn(move || {
        let rest = Some(reader.0).filter(|rest| !rest.is_empty())?;
        let entry = reader.number().and_then(|offset| Ok((offset, reader.record()?)));
        let bytes = &rest[..rest.len() - reader.0.len()];
        Some(entry.map(|(offset, record)| StoredRecord { offset, record, bytes }))
    })
}

/// A chunk as it is stored. RocksDB could compress it, but would first write it whole to its write-ahead log.
pub fn compress(chunk: &[u8]) -> Result<Cow<'_, [u8]>> {
    if chunk.len() < MIN_COMPRESSED_BYTES {
        return Ok(chunk.into());
    }
    Ok([&[COMPRESSED], &lz4::block::compress(chunk, None, true)?[..]].concat().into())
}

pub fn decompress(stored: &[u8]) -> Result<Cow<'_, [u8]>> {
    Ok(match stored {
        [COMPRESSED, block @ ..] => {
            lz4::block::decompress(block, None).context("the embedded log is damaged")?.into()
        }
        chunk => chunk.into(),
    })
}
