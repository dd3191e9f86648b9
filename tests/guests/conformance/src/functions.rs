//! Migration, aggregators and scalar functions.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_sdk::{Aggregator, Context, Entry, Merge, Record, Result, Retract, bail};

/// Keeps and emits a number for each key.
pub fn count(record: Record, cx: &Context) -> Result {
    let (key, counts) = (record.key().unwrap_or_default(), cx.store::<u64>("counts")?);
    let total = counts.get(key)?.unwrap_or(0) + 1;
    counts.put(key, &total)?;
    cx.emit(record.with_json(&total)?);
    Ok(())
}

#[derive(Default, Serialize, Deserialize)]
struct Counted {
    origin: String,
    total: u64,
}

/// Keeps and emits an object for each key.
pub fn count_v2(record: Record, cx: &Context) -> Result {
    let (key, counts) = (record.key().unwrap_or_default(), cx.store::<Counted>("counts")?);
    let mut counted = counts.get(key)?.unwrap_or_default();
    counted.total += 1;
    counts.put(key, &counted)?;
    cx.emit(record.with_json(&counted)?);
    Ok(())
}

/// Deletes the key `stale`, and notes in each other entry where it was found.
pub fn to_v2(entry: &mut Entry) -> Result {
    if entry.key() == b"stale" {
        entry.delete();
        return Ok(());
    }
    let origin = format!("{}/{}", entry.store(), entry.version());
    entry.set_json(&Counted { origin, total: entry.json()? })
}

/// Spells out its history, such as `+a+b-a`. Fails on the value `fail`.
#[derive(Default, Serialize, Deserialize)]
pub struct Concat {
    text: String,
}

impl Aggregator for Concat {
    type Value = String;

    fn add(&mut self, word: String) -> Result {
        if word == "fail" {
            bail!("told to fail: é");
        }
        self.text += &format!("+{word}");
        Ok(())
    }

    fn finish(&self) -> Result<impl Serialize> {
        Ok(&self.text)
    }
}

impl Retract for Concat {
    fn retract(&mut self, word: String) -> Result {
        self.text += &format!("-{word}");
        Ok(())
    }
}

impl Merge for Concat {
    fn merge(&mut self, later: Self) -> Result {
        self.text += &format!("({})", later.text);
        Ok(())
    }
}

/// Takes two arguments. It can neither merge nor retract.
#[derive(Default, Serialize, Deserialize)]
pub struct DotProduct {
    sum: f64,
}

impl Aggregator for DotProduct {
    type Value = (f64, f64);

    fn add(&mut self, (a, b): (f64, f64)) -> Result {
        self.sum += a * b;
        Ok(())
    }

    fn finish(&self) -> Result<impl Serialize> {
        Ok(self.sum)
    }
}

/// Decodes its one argument, which may be an array, and encodes it again.
pub fn same(value: Value) -> Result<Value> {
    Ok(value)
}

#[derive(Deserialize)]
struct Config {
    greeting: String,
}

/// Takes two arguments and the step's config. A null name gives null, and the name `fail` fails.
pub fn greet((name, times): (Option<String>, usize)) -> Result<Option<String>> {
    if name.as_deref() == Some("fail") {
        bail!("told to fail: é");
    }
    let greeting = &weir_sdk::config::<Config>()?.greeting;
    Ok(name.map(|name| format!("{greeting} {name}{}", "!".repeat(times))))
}
