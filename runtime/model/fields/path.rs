//! Paths of fields, spelled as SQL spells a column, so that each is also an expression with the same
//! meaning: `fare`, `"total fare"`, `card."issued by"`. Case always matters.

use std::fmt;

use anyhow::{Result, bail};

use crate::diagnostic::excerpt;
use crate::identifier::{FieldName, is_identifier, is_reserved};

/// A path of one or more names into a JSON object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldPath {
    pub(crate) first: String,
    pub(crate) rest: Vec<String>,
}

impl FieldPath {
    /// Reads an identifier, a name in double quotes, or a dotted path of them.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        if let Some(field) = Self::parse_path(text) {
            return Ok(field);
        }
        let shown = excerpt(text);
        let name = text.trim_matches(['"', '\'', '`']);
        if name.is_empty() {
            bail!("the field name is empty; name a field of the value, such as `user_id`");
        }
        if is_reserved(text) {
            bail!("{shown} is a word of SQL; for a field of that name, write `\"{text}\"`");
        }
        bail!(
            "{shown} is not a field name; write a name such as `user_id` or a path such as \
             `user.id`, and put any other name in double quotes: `{}`",
            FieldName(name)
        )
    }

    /// Like [`Self::parse`], but takes text that is not a path as a single name, since a shell drops the quotes.
    pub fn named(text: &str) -> Self {
        Self::parse_path(text).unwrap_or_else(|| Self { first: text.into(), rest: Vec::new() })
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        [&self.first].into_iter().chain(&self.rest).map(String::as_str)
    }

    fn parse_path(mut text: &str) -> Option<Self> {
        let mut field = Self { first: take_name(&mut text)?, rest: Vec::new() };
        while !text.is_empty() {
            text = text.strip_prefix('.')?;
            field.rest.push(take_name(&mut text)?);
        }
        Some(field)
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", FieldName(&self.first))?;
        for name in &self.rest {
            write!(f, ".{}", FieldName(name))?;
        }
        Ok(())
    }
}

/// Takes an identifier, or a name in double quotes, from the start of `text`.
fn take_name(text: &mut &str) -> Option<String> {
    let Some(mut rest) = text.strip_prefix('"') else {
        let (name, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
        *text = rest;
        return is_identifier(name).then(|| name.into());
    };
    let mut name = String::new();
    loop {
        let (part, after) = rest.split_once('"')?;
        name.push_str(part);
        let Some(more) = after.strip_prefix('"') else {
            *text = after;
            return (!name.is_empty()).then_some(name);
        };
        name.push('"');
        rest = more;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::assert_refused;

    #[test]
    fn names_and_paths_read_and_print_as_in_sql() {
        let cases: [(&str, &[&str]); 6] = [
            ("PULocationID", &["PULocationID"]),
            ("größe_2", &["größe_2"]),
            ("\"a.b\"", &["a.b"]),
            ("\"null\"", &["null"]),
            ("\"say \"\"hi\"\"\"", &["say \"hi\""]),
            ("card.\"issued by\".id", &["card", "issued by", "id"]),
        ];
        for (text, names) in cases {
            let field = FieldPath::parse(text).unwrap();
            assert_eq!(field.first, names[0]);
            assert_eq!(field.rest, names[1..]);
            assert_eq!(field.to_string(), text);
        }
    }

    #[test]
    fn text_that_sql_reads_otherwise_is_refused() {
        for text in ["user-id", "a + b", "7", "a.", ".a", "a..b", "\"a", "\"a\"b", "f(x)", "a[0]"] {
            assert_refused(FieldPath::parse(text), &["not a field name", "double quotes"]);
        }
        assert_refused(FieldPath::parse("'user id'"), &["`\"user id\"`"]);
        assert_refused(FieldPath::parse("NULL"), &["`\"NULL\"`"]);
        assert_refused(FieldPath::parse(" "), &["empty"]);
    }

    #[test]
    fn the_command_line_needs_no_quotes() {
        assert_eq!(FieldPath::named("user id"), FieldPath::parse("\"user id\"").unwrap());
        assert_eq!(FieldPath::named("user.id"), FieldPath::parse("user.id").unwrap());
    }
}
