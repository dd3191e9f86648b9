//! Builds an entry's key part by part, with no allocation unless the key is long.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use integer_encoding::VarInt;

use weir_model::record::wire::MAX_VARINT_BYTES;

/// The two bytes that are special in a terminated key.
pub(crate) const END: u8 = 0;
pub(crate) const ESCAPE: u8 = 1;

const INLINE_BYTES: usize = 64;

/// The builders are always inlined, and never lend the key to a function that is not. The compiler then builds the
/// key in place. With a `SmallVec`, it copies the whole key after each part, which is several times slower.
#[derive(Clone)]
pub struct Key {
    length: usize,
    inline: [u8; INLINE_BYTES],
    /// Holds the whole key, if that is longer than [`INLINE_BYTES`].
    long: Vec<u8>,
}

#[cold]
#[inline(never)]
fn lengthen(mut long: Vec<u8>, inline: [u8; INLINE_BYTES], length: usize, more: &[u8]) -> Vec<u8> {
    long.extend_from_slice(inline.get(..length).unwrap_or_default());
    long.extend_from_slice(more);
    long
}

impl Key {
    /// Begins a key with its kind.
    #[inline(always)]
    pub fn new(kind: [u8; 2]) -> Self {
        Self::from(&kind[..])
    }

    #[inline(always)]
    pub fn byte(self, byte: u8) -> Self {
        self.bytes(&[byte])
    }

    #[inline(always)]
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        match self.inline.get_mut(self.length..self.length + bytes.len()) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.long = lengthen(self.long, self.inline, self.length, bytes),
        }
        self.length += bytes.len();
        self
    }

    /// Appends bytes after their length, so that they cannot be confused with a longer run of bytes.
    #[inline(always)]
    pub fn sized(self, bytes: &[u8]) -> Self {
        if let Ok(length @ ..0x80) = u8::try_from(bytes.len()) {
            return self.byte(length).bytes(bytes);
        }
        let mut length = [0; MAX_VARINT_BYTES];
        let used = bytes.len().encode_var(&mut length);
        self.bytes(&length[..used]).bytes(bytes)
    }

    /// Appends bytes with a terminator. They are as unambiguous as with [`Self::sized`], and also keep their
    /// sort order, whatever follows them.
    #[inline(always)]
    pub fn terminated(mut self, mut bytes: &[u8]) -> Self {
        while let Some(at) = bytes.iter().position(|&byte| matches!(byte, END | ESCAPE)) {
            self = self.bytes(&bytes[..at]).bytes(&[ESCAPE, bytes[at] + 1]);
            bytes = &bytes[at + 1..];
        }
        self.bytes(bytes).byte(END)
    }

    /// Appends a number so that keys sort by it, negative numbers first.
    #[inline(always)]
    pub fn number(self, number: i64) -> Self {
        self.bytes(&(number ^ i64::MIN).to_be_bytes())
    }
}

impl Default for Key {
    #[inline(always)]
    fn default() -> Self {
        Self { length: 0, inline: [0; INLINE_BYTES], long: Vec::new() }
    }
}

impl From<&[u8]> for Key {
    #[inline(always)]
    fn from(bytes: &[u8]) -> Self {
        Self::default().bytes(bytes)
    }
}

impl Deref for Key {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.inline.get(..self.length).unwrap_or(&self.long)
    }
}

impl Borrow<[u8]> for Key {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Key {}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (**self).hash(hasher);
    }
}
