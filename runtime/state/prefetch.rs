//! Brings the entries that a batch will use into the CPU's cache. This changes only speed.
//!
//! A lookup reads an index and then an entry, in each layer, and would wait for memory each time. Here one loop
//! reads the indexes for all the keys, and a second loop reads the entries. The CPU overlaps the reads of a loop.

use std::hint::black_box;

use smallvec::SmallVec;

use crate::segment::Segment;
use crate::segment_id::SegmentId;

/// Smaller segments are soon in the CPU's cache anyway.
const MIN_SEGMENT_BYTES: usize = 16 << 10;

/// The CPU fetches the rest of a longer entry ahead by itself.
const MAX_ENTRY_BYTES: usize = 256;

/// The keys of a batch are mostly in a few segments. Those in any more are left out.
const MAX_SEGMENTS: usize = 8;

/// Prefetches keys of any segments, by their hashes. `layers` gives a segment's layers, newest first.
pub fn by_segment<'a>(
    keys: impl Iterator<Item = (SegmentId, u32)>,
    layers: impl Fn(SegmentId) -> [Option<&'a Segment>; 3],
) {
    let mut groups = SmallVec::<[(SegmentId, Vec<u32>); MAX_SEGMENTS]>::new();
    for (id, hash) in keys {
        if let Some((_, hashes)) = groups.iter_mut().find(|(other, _)| *other == id) {
            hashes.push(hash);
        } else if groups.len() < MAX_SEGMENTS {
            groups.push((id, vec![hash]));
        }
    }
    for (id, mut hashes) in groups {
        for segment in layers(id).into_iter().flatten() {
            touch(segment, &mut hashes, id.list_suffix_bytes() == 0);
        }
    }
}

/// Prefetches keys of one segment in one layer. With `forgets_found`, only the hashes that the layer lacks are
/// left in `hashes`, since a lookup of the others goes no further.
pub fn touch(segment: &Segment, hashes: &mut Vec<u32>, forgets_found: bool) {
    if segment.size() < MIN_SEGMENT_BYTES {
        return;
    }
    let mut read = hashes.iter().fold(0, |read, &hash| read ^ segment.touch_index(hash));
    let bytes = segment.mean_entry_bytes().min(MAX_ENTRY_BYTES);
    hashes.retain(|&hash| {
        let entry = segment.touch_entry(hash, bytes);
        read ^= entry.unwrap_or(0);
        entry.is_none() || !forgets_found
    });
    black_box(read);
}
