//! Record keys that expressions compute. They are spelled as `fields::Extractor` spells keys, so that keys
//! from either origin match in a join.

use std::borrow::Cow;

use anyhow::Result;

use super::eval::{Evaluator, Expr, LabeledExpr};
use super::{Value, json};
use crate::fields::parse_integral_float;
use crate::json::compact;
use crate::record::check_size;

/// Computes a record's key: the text of a single expression, or a compact JSON array of several. Returns
/// `None` if a single expression is null, or if `needs_all` is set and any of several is null.
pub fn compute<'a>(
    parts: &'a [LabeledExpr],
    needs_all: bool,
    evaluator: &mut Evaluator<'a, '_>,
    out: &'a mut Vec<u8>,
    temp: &mut Vec<u8>,
) -> Result<Option<&'a [u8]>> {
    out.clear();
    if let [only] = parts {
        match only.eval_with(|expr| write_unless_text(expr, evaluator, out, temp))? {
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
        // Text is encoded again, since JSON can escape one string in many ways.
        if let Some(text) = part.eval_with(|expr| write_unless_text(expr, evaluator, out, temp))? {
            json::write(&text, out);
        } else if needs_all && &out[start..] == b"null" {
            return Ok(None);
        }
        check_size("the key", out.len())?;
    }
    out.push(b']');
    Ok(Some(out))
}

/// Returns the value of `expr` if it is text. Appends any other value to `out` as compact JSON.
fn write_unless_text<'a>(
    expr: &'a Expr,
    evaluator: &mut Evaluator<'a, '_>,
    out: &mut Vec<u8>,
    temp: &mut Vec<u8>,
) -> Result<Option<Cow<'a, str>>> {
    let json_text = match evaluator.raw_json(expr)? {
        Some(string) if string.starts_with('"') => {
            return crate::json::text(string).map(Some);
        }
        Some(json_text) => json_text,
        None => match evaluator.eval(expr)? {
            Value::Text(text) => return Ok(Some(text)),
            value => {
                temp.clear();
                value.write_json(temp);
                str::from_utf8(temp)?
            }
        },
    };
    match parse_integral_float(json_text) {
        Some(integer) => json::write(&integer, out),
        None => compact(json_text, out),
    }
    Ok(None)
}
