//! Flags a card that makes many purchases in a short time.
//!
//! The state of a card is the sorted times of its recent purchases, so they may arrive in any
//! order. Two things keep it small: an alert uses up the purchases that raised it, and a timer
//! clears those that event time has left behind.

use serde::{Deserialize, Deserializer, Serialize, de};
use weir_sdk::{Context, Record, Result, Timer};

weir_sdk::export! { "detect-fraud" => detect { on_timer: forget } }

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// The most purchases that a card may make in one window.
    limit: u16,
    #[serde(rename = "window", deserialize_with = "duration_ms")]
    window_ms: i64,
}

#[derive(Serialize)]
struct Alert<'a> {
    card: &'a str,
    purchases: usize,
    first: i64,
    last: i64,
}

/// Adds a purchase to its card, and raises an alert if that makes one too many in any window.
fn detect(purchase: Record, cx: &Context<Config>) -> Result {
    let Config { limit, window_ms } = *cx.config();
    let card = purchase.key_text()?.ok_or("the purchase has no card")?;
    let mut times = recent(card.as_bytes(), cx)?;
    times.insert(times.partition_point(|&time| time <= purchase.timestamp()), purchase.timestamp());

    let purchases = usize::from(limit) + 1;
    let is_burst = |run: &[i64]| run[purchases - 1] - run[0] <= window_ms;
    if let Some(start) = times.windows(purchases).position(is_burst) {
        let burst = start..start + purchases;
        let (first, last) = (times[burst.start], times[burst.end - 1]);
        cx.emit(purchase.with_json(&Alert { card, purchases, first, last })?);
        times.drain(burst);
    }
    remember(card.as_bytes(), times, cx)
}

/// Drops the purchases that can share a window with none that is still to come.
fn forget(timer: Timer, cx: &Context<Config>) -> Result {
    let mut times = recent(timer.key(), cx)?;
    times.retain(|&time| expiry(time, cx) > cx.clock());
    remember(timer.key(), times, cx)
}

fn recent(card: &[u8], cx: &Context<Config>) -> Result<Vec<i64>> {
    Ok(cx.store("recent")?.get(card)?.unwrap_or_default())
}

/// Stores a card's purchases, with a timer for when the oldest expires.
fn remember(card: &[u8], times: Vec<i64>, cx: &Context<Config>) -> Result {
    let store = cx.store("recent")?;
    match times.first() {
        Some(&oldest) => {
            cx.event_timers().set(expiry(oldest, cx));
            store.put(card, &times)?;
        }
        None => store.delete(card),
    }
    Ok(())
}

/// The first moment that is more than a window after `time`.
fn expiry(time: i64, cx: &Context<Config>) -> i64 {
    time.saturating_add(cx.config().window_ms).saturating_add(1)
}

/// Reads a duration as a manifest writes it, such as `60s`.
fn duration_ms<'de, D: Deserializer<'de>>(config: D) -> Result<i64, D::Error> {
    let text = String::deserialize(config)?;
    let duration = humantime::parse_duration(&text).map_err(de::Error::custom)?;
    duration.as_millis().try_into().map_err(de::Error::custom)
}
