//! Each state version keeps totals ten times as large as the one before, so that an entry which is
//! migrated twice, or never, shows.

use weir_sdk::{Entry, Result, bail};

/// Deletes the key `stale`, and fails on the key `awkward`.
pub fn to_second(entry: &mut Entry) -> Result {
    match entry.key() {
        b"stale" => entry.delete(),
        b"awkward" => bail!("that is too awkward"),
        _ => scale(entry, 2)?,
    }
    Ok(())
}

pub fn to_third(entry: &mut Entry) -> Result {
    scale(entry, 3)
}

fn scale(entry: &mut Entry, version: u32) -> Result {
    let total: u64 = entry.json()?;
    entry.set_json(&(total * 10_u64.pow(version - entry.version())))
}
