//! A record's headers, in the packed form that `wit/` describes.

use bumpalo::Bump;
use bumpalo::collections::Vec;

use crate::batch::{packed_length, take};

/// A name and a value, which may be null.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

pub fn unpack(mut packed: &[u8]) -> impl Iterator<Item = Header<'_>> {
    std::iter::from_fn(move || {
        let mut next_part = || {
            let length;
            (length, packed) = packed.split_first_chunk()?;
            Some(take(&mut packed, i32::from_le_bytes(*length)))
        };
        Some((next_part()??, next_part()?))
    })
}

pub fn pack<'a, 'h>(headers: impl Iterator<Item = Header<'h>>, arena: &'a Bump) -> &'a [u8] {
    let mut packed = Vec::new_in(arena);
    for part in headers.flat_map(|(name, value)| [Some(name), value]) {
        packed.extend_from_slice_copy(&packed_length(part).to_le_bytes());
        packed.extend_from_slice_copy(part.unwrap_or_default());
    }
    packed.into_bump_slice()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADERS: [Header; 3] = [(b"a", Some(b"xy")), (b"\xff", None), (b"", Some(b""))];
    const PACKED: &[u8] = b"\x01\0\0\0a\x02\0\0\0xy\x01\0\0\0\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\0";

    #[test]
    fn packs_null_apart_from_empty() {
        assert_eq!(pack(HEADERS.into_iter(), &Bump::new()), PACKED);
    }

    #[test]
    fn unpacks_names_that_are_not_text() {
        assert!(unpack(PACKED).eq(HEADERS));
    }
}
