//! Keys made by expressions, spelled as `format::Extractor` spells them so that they meet in joins.

use std::borrow::Cow;

use anyhow::Result;

use super::eval::{Expr, Expression, Row};
use super::{Value, json};
use crate::fields::integer_in_disguise;
use crate::json::compact;
use crate::record::check_size;

/// One expression's text, or a compact JSON array of several. With `needs_all`, a null among several
/// makes no key.
pub fn make<'a>(
    parts: &'a [Expression],
    needs_all: bool,
    row: &mut Row<'a, '_>,
    out: &'a mut Vec<u8>,
    spare: &mut Vec<u8>,
) -> Result<Option<&'a [u8]>> {
    out.clear();
    if let [only] = parts {
        match only.with(|node| write_unless_text(node, row, out, spare))? {
            Some(Cow::Borrowed(text)) => return Ok(Some(text.as_bytes())),
            Some(Cow::Owned(text)) => out.extend_from_slice(text.as_bytes()),
            None if out == b"null" => return Ok(None),
            None => {}
        }
        return Ok(Some(out));
    }
    for part in parts {
        out.push(if out.is_empty() { b'[' } else { b',' });
        let start = out.len();
        // Written anew, since one string has many spellings.
        if let Some(text) = part.with(|node| write_unless_text(node, row, out, spare))? {
            json::write(&text, out);
        } else if needs_all && &out[start..] == b"null" {
            return Ok(None);
        }
        check_size("the key", out.len())?;
    }
    out.push(b']');
    Ok(Some(out))
}

/// Gives a node's value if that is text, or else appends it.
fn write_unless_text<'a>(
    node: &'a Expr,
    row: &mut Row<'a, '_>,
    out: &mut Vec<u8>,
    spare: &mut Vec<u8>,
) -> Result<Option<Cow<'a, str>>> {
    let spelling = match row.spelling(node)? {
        Some(string) if string.starts_with('"') => {
            return crate::json::text(string).map(Some);
        }
        Some(spelling) => spelling,
        None => match row.eval(node)? {
            Value::Text(text) => return Ok(Some(text)),
            value => {
                spare.clear();
                value.write_json(spare);
                str::from_utf8(spare)?
            }
        },
    };
    match integer_in_disguise(spelling) {
        Some(whole) => json::write(&whole, out),
        None => compact(spelling, out),
    }
    Ok(None)
}
