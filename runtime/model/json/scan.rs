//! Finds where each JSON value ends, and checks it on the way, without decoding anything.
//!
//! Most of a record is passed over on the way to the few fields that a step reads, so this is the hottest loop of
//! an application on JSON. It says only whether the text is valid. serde_json explains what is not.

use wide::u8x16;

/// Each method takes a position, and returns the position after what it has read, or `None` if the text there is
/// not JSON. `levels` is how deep a value may nest, which for an object or an array must be at least 1.
#[derive(Clone, Copy)]
pub struct Scanner<'a>(pub &'a [u8]);

impl Scanner<'_> {
    #[inline(always)]
    fn byte(self, at: usize) -> Option<u8> {
        self.0.get(at).copied()
    }

    /// Passes over white space, if there is any.
    #[inline(always)]
    pub fn space(self, mut at: usize) -> usize {
        while matches!(self.byte(at), Some(b' ' | b'\n' | b'\r' | b'\t')) {
            at += 1;
        }
        at
    }

    /// Reads `expected`, which white space may precede.
    #[inline(always)]
    fn token(self, at: usize, expected: u8) -> Option<usize> {
        let at = if self.byte(at) == Some(expected) { at } else { self.space(at) };
        (self.byte(at)? == expected).then_some(at + 1)
    }

    /// Reads a value.
    #[inline(always)]
    pub fn value(self, at: usize, levels: usize) -> Option<usize> {
        match self.byte(at)? {
            b'"' => self.rest_of_string(at + 1).map(|(end, _)| end),
            b'0'..=b'9' => self.number(at),
            _ => self.other_value(at, levels),
        }
    }

    fn other_value(self, at: usize, levels: usize) -> Option<usize> {
        let word = |word: &[u8]| self.0[at..].starts_with(word).then_some(at + word.len());
        match self.byte(at)? {
            b'-' => self.number(at + 1),
            b'n' => word(b"null"),
            b't' => word(b"true"),
            b'f' => word(b"false"),
            _ if levels == 0 => None,
            b'[' => self.array(at, levels, |_, _| {}),
            _ => self.object(at, levels, |_, _, _| Some(())),
        }
    }

    /// Reads an object. For each member, `visit` gets the start and the end of its quoted name, whether that has
    /// escapes, and the start and the end of its value.
    #[inline(always)]
    pub fn object(
        self,
        at: usize,
        levels: usize,
        mut visit: impl FnMut((usize, usize), bool, (usize, usize)) -> Option<()>,
    ) -> Option<usize> {
        let mut at = self.token(at, b'{')?;
        if let Some(end) = self.token(at, b'}') {
            return Some(end);
        }
        loop {
            let name = self.token(at, b'"')?;
            let (name_end, has_escapes) = self.rest_of_string(name)?;
            let value = self.space(self.token(name_end, b':')?);
            let end = self.value(value, levels - 1)?;
            visit((name - 1, name_end), has_escapes, (value, end))?;
            let Some(next) = self.token(end, b',') else { return self.token(end, b'}') };
            at = next;
        }
    }

    /// Reads an array. `visit` gets the start and the end of each element.
    #[inline]
    pub fn array(
        self,
        at: usize,
        levels: usize,
        mut visit: impl FnMut(usize, usize),
    ) -> Option<usize> {
        let mut at = self.token(at, b'[')?;
        if let Some(end) = self.token(at, b']') {
            return Some(end);
        }
        loop {
            let element = self.space(at);
            let end = self.value(element, levels - 1)?;
            visit(element, end);
            let Some(next) = self.token(end, b',') else { return self.token(end, b']') };
            at = next;
        }
    }

    /// Reads a string from after its opening quote. Also returns whether it has escapes.
    #[inline(always)]
    fn rest_of_string(self, mut at: usize) -> Option<(usize, bool)> {
        let mut has_escapes = false;
        loop {
            at = self.plain_text(at);
            match (self.byte(at)?, self.byte(at + 1)) {
                (b'"', _) => return Some((at + 1, has_escapes)),
                (b'\\', Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't')) => at += 2,
                (b'\\', Some(b'u'))
                    if self.0.get(at + 2..at + 6)?.iter().all(u8::is_ascii_hexdigit) =>
                {
                    at += 6
                }
                _ => return None,
            }
            has_escapes = true;
        }
    }

    /// Passes over all but quotes, backslashes and control characters, sixteen bytes at a time.
    #[inline(always)]
    fn plain_text(self, mut at: usize) -> usize {
        while let Some(&chunk) = self.0.get(at..).and_then(<[u8]>::first_chunk) {
            let bytes = u8x16::from_array(chunk);
            let equals = |byte| bytes.simd_eq(u8x16::splat(byte));
            let is_control = bytes.min(u8x16::splat(0x1f)).simd_eq(bytes);
            let found = (equals(b'"') | equals(b'\\') | is_control).to_bitmask();
            if found != 0 {
                return at + found.trailing_zeros() as usize;
            }
            at += 16;
        }
        while self.byte(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)) {
            at += 1;
        }
        at
    }

    /// Reads a number from after its sign.
    #[inline(always)]
    fn number(self, at: usize) -> Option<usize> {
        let mut at = if self.byte(at)? == b'0' { at + 1 } else { self.digits(at)? };
        if self.byte(at) == Some(b'.') {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), Some(b'e' | b'E')) {
            let has_sign = matches!(self.byte(at + 1), Some(b'+' | b'-'));
            at = self.digits(at + 1 + usize::from(has_sign))?;
        }
        Some(at)
    }

    /// Reads at least one digit.
    #[inline(always)]
    fn digits(self, start: usize) -> Option<usize> {
        let mut at = start;
        while self.byte(at).is_some_and(|byte| byte.is_ascii_digit()) {
            at += 1;
        }
        (at > start).then_some(at)
    }

    /// Whether nothing but white space follows what has been read.
    #[inline]
    pub fn is_whole(self, end: Option<usize>) -> bool {
        end.is_some_and(|end| self.space(end) == self.0.len())
    }
}
