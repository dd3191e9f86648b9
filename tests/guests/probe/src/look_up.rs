//! A processor that reads a table.

use serde::Deserialize;
use serde_json::{Value, json};
use weir_sdk::{Context, Record, Result};

#[derive(Deserialize)]
pub struct Config {
    table: String,
}

/// Emits the record with the value `{"row": ROW, "keys": [...]}`: its key's row or null, and every
/// key of the table. On the value `"write"` it first writes to the table, which must trap.
pub fn look_up(record: Record, cx: &Context<Config>) -> Result {
    let name = &cx.config().table;
    if record.json::<Value>().is_ok_and(|value| value == "write") {
        cx.store(name)?.put(record.key().unwrap_or_default(), &"written")?;
    }
    let table = cx.table::<Value>(name)?;
    let row = record.key().map_or(Ok(None), |key| table.get(key))?;
    let keys = table.range_from("").map(|entry| Ok(crate::text(entry?.0)));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    cx.emit(record.with_json(&json!({ "row": row, "keys": keys }))?);
    Ok(())
}
