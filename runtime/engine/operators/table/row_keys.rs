//! The store keys of a table's rows.

use anyhow::Result;

use weir_model::record::Record;
use weir_model::record::time::Millis;
use weir_plan::Window;
use weir_state::keys::{self, Key, Kind};

/// The store key of a record's row: the record's key and, if the table is `windowed`, the bounds of the
/// record's window, or zeros if it has none.
#[inline(always)]
pub fn row_key(kind: Kind, record: Record<'_>, windowed: bool) -> Key {
    let key = record.key.unwrap_or_default();
    if !windowed {
        return Key::new(kind).bytes(key);
    }
    windowed_key(kind, key, Window::from_headers(record.headers).unwrap_or_default())
}

#[inline(always)]
pub fn windowed_key(kind: Kind, key: &[u8], window: Window) -> Key {
    Key::new(kind).terminated(key).number(window.start).number(window.end)
}

pub fn window_of(windowed_key: &[u8]) -> Result<Window> {
    let (rest, end) = keys::split_last_number(windowed_key)?;
    Ok(Window { start: keys::split_last_number(rest)?.1, end })
}

/// The store key of an earlier version of a row. A key's versions sort from the latest to the earliest.
pub fn version_key(key: &[u8], timestamp: Millis) -> Key {
    Key::new(keys::ROW_VERSIONS).sized(key).number(!timestamp)
}
