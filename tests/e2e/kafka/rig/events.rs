//! Timed input whose partitions race apart, and a naive count and join of it.

use std::collections::{BTreeMap, HashMap, HashSet};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{Message, assert_same};

/// Counts by a window's start and a user.
pub type Windows = BTreeMap<(i64, String), i64>;

/// Keyless rows `{id, user}`, in the order in which they arrive.
pub struct Events(pub Vec<Message>);

impl Events {
    /// Every partition covers these ten minutes.
    pub const START: i64 = 3_600_000;
    pub const SPAN: i64 = 600_000;

    /// Each partition has half as many records as the one before and lags less in arriving. One
    /// record in ten is up to `disorder` behind its partition's clock.
    pub fn racing(partitions: i32, most: i64, users: u32, disorder: i64) -> Self {
        let (mut random, mut events) = (StdRng::seed_from_u64(most as u64), Vec::new());
        for partition in 0..partitions {
            let count = most >> partition;
            for index in 0..count {
                let behind = if random.random_bool(0.1) { disorder } else { 0 };
                let time = Self::START + index * Self::SPAN / count;
                let user = format!("u{}", random.random_range(0..users));
                let message = Message::new(json!({"id": events.len(), "user": user}));
                let arrival = (index as f64 / count as f64).powi(partition + 1);
                events.push((
                    arrival,
                    message.on(partition).at(time - random.random_range(0..=behind)),
                ));
            }
        }
        events.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self(events.into_iter().map(|(_, message)| message).collect())
    }

    /// A record of the user `end` for each partition, a day later.
    pub fn closers(partitions: i32) -> impl Iterator<Item = Message> {
        let closer = Message::new(json!({"id": -1, "user": "end"})).at(Self::START + 86_400_000);
        (0..partitions).map(move |partition| closer.clone().on(partition))
    }

    /// Each record's id, user and time.
    pub fn rows(&self) -> impl Iterator<Item = (i64, String, i64)> {
        self.0.iter().map(|message| {
            let (row, time) = (message.json(), message.timestamp.unwrap());
            (row["id"].as_i64().unwrap(), row["user"].as_str().unwrap().to_owned(), time)
        })
    }

    /// The same records, keyed by their user and placed by that.
    pub fn keyed(&self) -> impl Iterator<Item = Message> {
        let mut rows = Vec::from_iter(self.0.iter().zip(self.rows()));
        rows.sort_by_key(|(_, (.., time))| *time);
        rows.into_iter().map(|(message, (_, user, _))| Message {
            partition: None,
            ..message.clone().keyed(&user)
        })
    }

    /// The counts, and the ids of the records that are late by their own partition's clock.
    pub fn count(&self, size: i64, grace: i64) -> (Windows, Vec<i64>) {
        let (mut windows, mut late, mut clocks) = (Windows::new(), Vec::new(), HashMap::new());
        for (message, (id, user, time)) in self.0.iter().zip(self.rows()) {
            let (clock, start) = (clocks.entry(message.partition).or_insert(0), time - time % size);
            *clock = time.max(*clock);
            if *clock >= start + size + grace {
                late.push(id);
            } else {
                *windows.entry((start, user)).or_default() += 1;
            }
        }
        (windows, late)
    }

    /// The rows `{a, b}` of an `inner` or `outer` join on the user, which hold the two ids.
    pub fn join(&self, kind: &str, right: &Self, within: i64) -> Vec<Value> {
        let (mut by_user, mut pairs) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        right.rows().for_each(|(id, user, time)| by_user.entry(user).or_default().push((id, time)));
        for (a, user, time) in self.rows() {
            let near =
                by_user.get(&user).into_iter().flatten().filter(|b| (b.1 - time).abs() <= within);
            pairs.extend(near.map(|b| (Some(a), Some(b.0))));
        }
        if kind == "outer" {
            let (lefts, rights): (HashSet<_>, HashSet<_>) = pairs.iter().copied().unzip();
            let ids = |side: &Self| Vec::from_iter(side.rows().map(|row| Some(row.0)));
            pairs.extend(ids(self).into_iter().filter(|a| !lefts.contains(a)).map(|a| (a, None)));
            pairs.extend(ids(right).into_iter().filter(|b| !rights.contains(b)).map(|b| (None, b)));
        }
        pairs.into_iter().map(|(a, b)| json!({"a": a, "b": b})).collect()
    }
}

/// Checks that each window was sent once, with its count in `n`.
#[track_caller]
pub fn assert_windows(output: &[Message], expected: &Windows) {
    let found = output.iter().map(|message| (message.key_text(), message.json()));
    assert_same(
        found.map(|(key, row)| json!([row["window_start"], key, row["n"]])),
        expected.iter().map(|((start, key), n)| json!([start, key, n])),
    );
}
