//! Which field names SQL reads as they stand, and how the others are quoted.

use std::fmt;

/// Words that SQL reads as a value or an operator, unless they are quoted.
const RESERVED: [&str; 14] = [
    "rowkey",
    "rowtime",
    "rowvalue",
    "null",
    "true",
    "false",
    "not",
    "case",
    "select",
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
];

/// Displays a field's name as a user must type it: in double quotes, unless it is a plain identifier.
pub struct FieldName<'a>(pub &'a str);

impl fmt::Display for FieldName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if is_identifier(self.0) {
            f.write_str(self.0)
        } else {
            write!(f, "\"{}\"", self.0.replace('"', "\"\""))
        }
    }
}

/// Whether a name can be written without quotes.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphabetic() || c.is_ascii_digit() || c == '_')
        && !is_reserved(name)
}

pub fn is_reserved(name: &str) -> bool {
    RESERVED.iter().any(|word| word.eq_ignore_ascii_case(name))
}
