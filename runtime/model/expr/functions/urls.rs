//! Functions of URLs. Text that is not a URL gives null, and is not an error.

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::builtin::Builtin;
use super::parameters::TEXT;
use super::returns;
use super::text::checked_text;
use crate::expr::Value;

/// The characters that are percent-encoded in the fields of an HTML form. A space becomes `+` instead.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*').remove(b' ');

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["url_extract_protocol"], &[TEXT], returns::TEXT, |args| {
        extract(args, |url| Some(url.scheme().into()))
    }),
    Builtin::new(&["url_extract_host"], &[TEXT], returns::TEXT, |args| {
        extract(args, |url| url.host_str().map(Into::into))
    }),
    Builtin::new(&["url_extract_path"], &[TEXT], returns::TEXT, |args| {
        extract(args, |url| Some(percent_decode(url.path())))
    }),
    Builtin::new(&["url_extract_query"], &[TEXT], returns::TEXT, |args| {
        extract(args, |url| url.query().map(percent_decode))
    }),
    Builtin::new(&["url_extract_fragment"], &[TEXT], returns::TEXT, |args| {
        extract(args, |url| url.fragment().map(percent_decode))
    }),
    Builtin::new(&["url_extract_parameter"], &[TEXT, TEXT], returns::TEXT, |args| {
        let wanted = args[1].as_str()?;
        extract(args, |url| {
            let (_, value) = url.query_pairs().find(|(name, _)| name == wanted)?;
            Some(value.into())
        })
    }),
    Builtin::new(&["url_extract_port"], &[TEXT], returns::INT, |args| {
        let port = Url::parse(args[0].as_str()?).ok().and_then(|url| url.port());
        Ok(port.map_or(Value::Null, |port| Value::Int(port.into())))
    }),
    Builtin::new(&["url_encode_param"], &[TEXT], returns::TEXT, |args| {
        checked_text(utf8_percent_encode(args[0].as_str()?, ESCAPED).to_string().replace(' ', "+"))
    }),
    Builtin::new(&["url_decode_param"], &[TEXT], returns::TEXT, |args| {
        checked_text(percent_decode(&args[0].as_str()?.replace('+', " ")))
    }),
];

/// Parses the first argument as a URL, and returns the part that `read` picks.
fn extract(args: &[Value], read: impl FnOnce(&Url) -> Option<String>) -> Result<Value<'static>> {
    let part = Url::parse(args[0].as_str()?).ok().and_then(|url| read(&url));
    part.map_or(Ok(Value::Null), checked_text)
}

fn percent_decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}
