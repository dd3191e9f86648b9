//! Sets of types: those that an expression may return, or that an operation accepts. Null is in every set.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kinds(u8);

pub const BOOL: Kinds = Kinds(1);
pub const NUMBER: Kinds = Kinds(2);
pub const TIME: Kinds = Kinds(4);
pub const TEXT: Kinds = Kinds(8);
pub const JSON: Kinds = Kinds(16);
pub const ANY: Kinds = Kinds(31);

/// The kinds that can be converted to a time.
pub const TIME_LIKE: Kinds = TIME.or(NUMBER).or(TEXT);

impl Kinds {
    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether a value of these kinds may be comparable with a value of the `other` kinds.
    pub fn compares_with(self, other: Self) -> bool {
        let as_times = |a: Self, b: Self| a.intersects(TIME) && b.intersects(TIME_LIKE);
        self.intersects(other) || as_times(self, other) || as_times(other, self)
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [
            (BOOL, "true or false"),
            (NUMBER, "a number"),
            (TIME, "a time"),
            (TEXT, "text"),
            (JSON, "an array or object"),
        ];
        let names: Vec<_> =
            all.iter().filter(|(kind, _)| self.intersects(*kind)).map(|(_, name)| *name).collect();
        f.write_str(&names.join(" or "))
    }
}
