//! Counts the words in lines of text.
//!
//! `split` makes each word a key, so the host sends all of a word's records to one partition, where
//! `count` keeps its total.

use serde::Deserialize;
use weir_sdk::{Context, Record, Result};

weir_sdk::export! {
    "split" => split,
    "count" => count,
}

/// Emits each run of letters, in lower case, as a key.
fn split(line: Record, cx: &Context) -> Result {
    let text = line.text()?.unwrap_or_default();
    let blank = line.with_value("");
    for word in text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()) {
        // Most words are in lower case already, and need no copy.
        if word.bytes().all(|byte| byte.is_ascii_lowercase()) {
            cx.emit(blank.with_key(word));
        } else {
            cx.emit(blank.with_key(&word.to_lowercase()));
        }
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// What each word adds to its count: 1 unless given.
    step: Option<u64>,
}

/// Emits the running count of each key.
fn count(record: Record, cx: &Context<Config>) -> Result {
    let word = record.key().ok_or("the record has no word as its key")?;
    let counts = cx.store::<u64>("counts")?;
    let total = counts.get(word)?.unwrap_or(0) + cx.config().step.unwrap_or(1);
    counts.put(word, &total)?;
    cx.emit(record.with_json(&total)?);
    Ok(())
}
