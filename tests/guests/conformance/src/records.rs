//! Reading records, and deriving others from them.

use serde::Serialize;
use weir_sdk::{Context, Record, Result};

#[derive(Serialize)]
struct Description<'a> {
    key: Option<String>,
    value: Option<String>,
    headers: Vec<(String, Option<String>)>,
    timestamp: i64,
    source: &'a str,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Emits all that it sees of a record, in hex, and sends the record itself to `echo`.
pub fn describe(record: Record, cx: &Context) -> Result {
    let description = Description {
        key: record.key().map(hex),
        value: record.value().map(hex),
        headers: record.headers().map(|(name, value)| (hex(name), value.map(hex))).collect(),
        timestamp: record.timestamp(),
        source: record.source(),
    };
    cx.emit(record.without_key().without_headers().with_json(&description)?);
    cx.emit_to("echo", record)
}

/// Emits a record changed in each way. Fails, after all but the last, if its value is not text.
pub fn reshape(record: Record, cx: &Context) -> Result {
    cx.emit(record.without_key());
    cx.emit(record.with_key(""));
    cx.emit(record.with_key("ключ"));
    cx.emit(record.without_value());
    cx.emit(record.with_value(""));
    cx.emit(record.with_value(b"\xff\x00"));
    cx.emit(record.with_timestamp(record.timestamp() + 1));
    cx.emit(record.with_header("a", "set"));
    cx.emit(record.with_added_header("a", None));
    cx.emit(record.without_header("a"));
    cx.emit(record.with_value(record.header("a").unwrap_or(b"none")));
    cx.emit(record.with_json(&(record.key_text()?, record.text()?))?);
    Ok(())
}
