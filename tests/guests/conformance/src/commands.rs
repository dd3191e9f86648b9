//! A processor that does what each record's words say, and answers in JSON.

use std::hint::black_box;

use serde::Deserialize;
use serde_json::{Value, json};
use weir_sdk::{Context, Level, Record, Result, Timer, TimerKind, bail};

#[derive(Deserialize)]
pub struct Config {
    greeting: String,
    limits: Vec<i64>,
}

fn text(bytes: Vec<u8>) -> Result<String> {
    Ok(String::from_utf8(bytes)?)
}

fn listing(entries: impl Iterator<Item = Result<(Vec<u8>, Value)>>) -> Result<Value> {
    entries.map(|entry| entry.and_then(|(key, value)| Ok(json!([text(key)?, value])))).collect()
}

pub fn obey(record: Record, cx: &Context<Config>) -> Result {
    let words = Vec::from_iter(record.text()?.unwrap_or_default().split(' '));
    let (store, raw) = (cx.store::<Value>("json")?, cx.raw_store("raw")?);
    let answer = |value: Value| record.with_json(&value).map(|record| cx.emit(record));
    match words[..] {
        ["put", key, value] => store.put(key, &serde_json::from_str(value)?)?,
        ["get", key] => answer(json!([store.get(key)?]))?,
        ["delete", key] => store.delete(key),
        ["range", start, end] => answer(listing(store.range(start, end))?)?,
        ["from", start] => answer(listing(store.range_from(start))?)?,
        ["prefix", prefix] => answer(listing(store.prefix(prefix))?)?,
        ["fill", count] => {
            for number in 0..count.parse()? {
                store.put(format!("n/{number}"), &json!(number))?;
            }
        }
        ["sum"] => {
            let mut sum = 0;
            for entry in store.prefix("n/") {
                sum += entry?.1.as_i64().ok_or("that is no number")?;
            }
            answer(json!(sum))?;
        }
        // These take the record's key, which need not be text, as the key or value to store.
        ["raw-put", key] => raw.put(key, record.key().unwrap_or_default()),
        ["raw-put-at", value] => raw.put(record.key().unwrap_or_default(), value),
        ["raw-get", key] => match raw.get(key) {
            Some(value) => cx.emit(record.with_value(&value)),
            None => cx.emit(record.without_value()),
        },
        ["raw-scan"] => {
            for (key, value) in raw.range_from("") {
                cx.emit(record.with_key(&key).with_value(&value));
            }
        }
        ["row", key] => answer(json!([cx.table::<Value>("rows")?.get(key)?]))?,
        ["rows", prefix] => answer(listing(cx.table("rows")?.prefix(prefix))?)?,
        ["timer", time] => cx.event_timers().set(time.parse()?),
        ["timer-for", key, time] => cx.event_timers().for_key(key).set(time.parse()?),
        ["cancel", time] => cx.event_timers().cancel(time.parse()?),
        ["wall-timer", after] => {
            cx.processing_timers().set(cx.wall_clock() + after.parse::<i64>()?);
        }
        ["clock"] => answer(json!(cx.clock()))?,
        ["where"] => answer(json!([cx.step(), cx.partition()]))?,
        ["config"] => answer(json!([cx.config().greeting, cx.config().limits]))?,
        ["log", word] => {
            for level in [Level::Debug, Level::Info, Level::Warn, Level::Error] {
                cx.log(level, format_args!("logged {word}"));
            }
        }
        // The other languages use their own `print`, which this target lacks.
        ["print", word] => cx.log(Level::Info, format_args!("printed {word}")),
        ["measure"] => {
            cx.count("apples", 3);
            cx.gauge("depth", 1.5);
        }
        ["flood", count] => {
            let value = "x".repeat(1000);
            for _ in 0..count.parse::<u32>()? {
                cx.emit_to("flood", record.with_value(&value))?;
            }
        }
        ["fail"] => {
            store.put("spoilt", &json!(true))?;
            answer(json!("spoilt"))?;
            bail!("told to fail: é");
        }
        // A mistake that nobody checks for, such as an index out of range.
        ["crash"] => answer(json!(words[black_box(9)]))?,
        ["no-store"] => cx.raw_store("absent")?.delete(""),
        ["no-output"] => cx.emit_to("absent", record)?,
        _ => bail!("that is no command"),
    }
    Ok(())
}

pub fn ring(timer: Timer, cx: &Context<Config>) -> Result {
    let kind = if timer.kind() == TimerKind::EventTime { "event" } else { "wall" };
    if timer.key() == b"fail" {
        bail!("told to fail: é");
    }
    cx.emit(timer.record().with_json(&(kind, str::from_utf8(timer.key())?, timer.time()))?);
    Ok(())
}
