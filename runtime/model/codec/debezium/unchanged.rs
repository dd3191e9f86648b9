//! PostgreSQL leaves a large value out of an update that does not change it. Its connector sends a placeholder
//! instead, in a form that fits the column's type.

use anyhow::{Error, Result, anyhow};

use crate::identifier::FieldName;
use crate::value::{Encoded, Value, row};

const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// The placeholder as text, in base64, as the UUID that is named after it, and as an `hstore` in JSON.
const SPELLINGS: [&str; 4] = [
    PLACEHOLDER,
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
];

/// No placeholder's JSON is this long, even with white space.
const MAX_JSON_BYTES: usize = 1024;

pub fn is_placeholder(value: &Value) -> bool {
    match value {
        Value::Text(text) => SPELLINGS.contains(&&**text),
        Value::Bytes(bytes) => **bytes == *PLACEHOLDER.as_bytes(),
        // An array of numbers has one for each byte.
        Value::Array(elements) => match &elements[..] {
            [only] => is_placeholder(only),
            _ => elements.iter().map(Value::as_integer).eq(PLACEHOLDER.bytes().map(Some)),
        },
        Value::Object(members) | Value::Map(members) => {
            matches!(&members[..], [(name, _)] if name == PLACEHOLDER)
        }
        Value::Json(text) if (PLACEHOLDER.len()..MAX_JSON_BYTES).contains(&text.len()) => {
            let opened = match text.as_bytes()[0] {
                b'[' => value.borrowed().into_elements().map(Value::Array),
                b'{' => value.borrowed().into_members().map(Value::Object),
                _ => value.borrowed().scalar(),
            };
            opened.is_ok_and(|opened| is_placeholder(&opened))
        }
        _ => false,
    }
}

/// Replaces `out` with a row whose unchanged columns are taken from the row `before`.
pub fn fill_in_unchanged(update: &[u8], before: Option<&[u8]>, out: &mut Vec<u8>) -> Result<()> {
    let open = |row| Encoded::new(row)?.value()?.into_members();
    let mut before = before.map(open).transpose()?.unwrap_or_default();
    let mut columns = open(update)?;
    for (name, value) in columns.iter_mut().filter(|(_, value)| matches!(value, Value::Unchanged)) {
        *value = before
            .iter_mut()
            .find(|(own, _)| own == name)
            .ok_or_else(|| lacks_value(name))?
            .1
            .take();
    }
    row::write(&Value::Object(columns), out);
    Ok(())
}

/// The error for a column that is unchanged, when there is no row before to take it from.
pub fn lacks_value(column: &str) -> Error {
    anyhow!(
        "the change event lacks the value of `{}`; give the table REPLICA IDENTITY FULL",
        FieldName(column)
    )
}
