//! Random inputs. Spans are a few milliseconds, so that ties and exact boundaries are common.

use std::ops::RangeInclusive;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::case::{Input, Topic};
use super::operator::{Fold, Join, JoinKind};

/// With an empty key, one that starts another, and one that is not ASCII.
const KEYS: [&str; 5] = ["a", "ab", "b", "", "é"];
const RECORDS: usize = 200;
/// Well inside a minute, so that a case stays in one segment of Kafka Streams' stores.
const RECENTLY: i64 = 1_700_000_000_000;

pub struct Random(StdRng);

/// What the records of a case are like.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub topics: &'static [Topic],
    pub values: Values,
    /// How far a record can be behind stream time.
    pub lag: i64,
    pub null_values: f64,
}

#[derive(Clone, Copy)]
pub enum Values {
    /// Each record's own index.
    Distinct,
    /// One of a few, to group by.
    Few,
    /// Distinct, and on the left most with a foreign key.
    References,
}

impl Traffic {
    pub const STREAM: Self =
        Self { topics: &[Topic::Input], values: Values::Distinct, lag: 30, null_values: 0.05 };
    pub const TABLE: Self = Self { null_values: 0.25, ..Self::STREAM };
    pub const STREAMS: Self = Self { topics: &[Topic::Left, Topic::Right], ..Self::STREAM };
    pub const TABLES: Self = Self { null_values: 0.25, ..Self::STREAMS };
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn within(&mut self, range: RangeInclusive<i64>) -> i64 {
        self.0.random_range(range)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())]
    }

    pub fn span(&mut self) -> i64 {
        self.within(1..=10)
    }

    pub fn span_or_zero(&mut self) -> i64 {
        if self.chance(0.3) { 0 } else { self.span() }
    }

    pub fn fold(&mut self) -> Fold {
        if self.chance(0.3) { Fold::Count } else { Fold::Concat { init: String::new() } }
    }

    pub fn inputs(&mut self, traffic: Traffic) -> Vec<Input> {
        let keys = &KEYS[..self.within(2..=5) as usize];
        let (mut now, pace) = (self.pick(&[0, 0, RECENTLY]), self.within(1..=4));
        let mut clock = now;
        let input = |index| {
            now += if self.chance(0.03) { self.within(0..=40) } else { self.within(0..=pace) };
            let lag = self.pick(&[0, 0, 0, traffic.lag / 3, traffic.lag]);
            let timestamp = (now - self.within(0..=lag)).max(clock - traffic.lag).max(0);
            clock = clock.max(timestamp);
            let topic = self.pick(traffic.topics);
            let value = match traffic.values {
                Values::Few => self.pick(&["x", "xy", "y"]).to_owned(),
                Values::References if topic == Topic::Left && self.chance(0.85) => {
                    format!("{index}|{}", self.pick(&KEYS[..3]))
                }
                Values::References | Values::Distinct => format!("{index}"),
            };
            Input {
                topic,
                key: (!self.chance(0.04)).then(|| self.pick(keys).to_owned()),
                value: (!self.chance(traffic.null_values)).then_some(value),
                timestamp,
            }
        };
        (1..=RECORDS).map(input).collect()
    }
}

pub fn join(kind: JoinKind) -> Join {
    Join { kind, joiner: "{l}+{r}".to_owned() }
}

/// The two values in a result of [`join`].
pub fn sides(result: &serde_json::Value) -> Option<[Option<&str>; 2]> {
    let sides: [&str; 2] = result.as_str()?.split_once('+')?.into();
    Some(sides.map(|side| (side != "null").then_some(side)))
}
