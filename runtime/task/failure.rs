//! A record or a timer that is at fault, and what its `on-error` policy makes of it.

use std::fmt;

use anyhow::{Context, Error, Result, bail};

use super::pipeline::Pipeline;
use super::setup::Locate;
use crate::log::TopicPartition;
use crate::record::time::Millis;
use crate::record::{HeadersBuf, Record};
use crate::topology::OnError;

/// A source or a step, by its number in the subtopology.
#[derive(Clone, Copy)]
pub enum Owner {
    Input(usize),
    Node(usize),
}

pub struct Failure<'a> {
    /// Whose policy applies, and its name.
    pub owner: (Owner, &'a str),
    pub cause: Error,
    pub record: Record<'a>,
    pub origin: Origin<'a>,
    pub locate: Option<&'a Locate>,
}

pub enum Origin<'a> {
    Record(&'a TopicPartition, i64),
    /// Set by this step.
    Timer(&'a str),
}

impl Failure<'_> {
    /// Returns an error if the task must stop. `earlier` counts its failures so far.
    pub fn handle(
        &self,
        policy: &OnError,
        pipeline: &mut Pipeline,
        earlier: u64,
        now: Millis,
    ) -> Result<()> {
        let fate = match policy.topic() {
            Some(topic) => {
                let headers = self.headers();
                // The present time, so that the topic's retention leaves people time to look.
                let letter = Record { headers: headers.headers(), timestamp: now, ..self.record };
                let sink = pipeline.sink(topic);
                sink.check(&letter, now)
                    .with_context(|| format!("{self}\nand it cannot be dead-lettered"))?;
                sink.write(letter);
                format!("sent to topic {topic}")
            }
            None if *policy == OnError::Skip => "skipped".to_owned(),
            None => bail!(
                "{self}\nAll before it is kept. Correct the cause and run again, or pass over such \
                 failures with `on-error = \"skip\"` or `on-error = {{ dead-letter = \"TOPIC\" }}`"
            ),
        };
        match earlier + 1 {
            ..=10 => tracing::warn!("{fate}: {self}"),
            count if count.is_power_of_two() => {
                tracing::warn!("{fate}, with {count} in all on this task: {self}")
            }
            _ => {}
        }
        Ok(())
    }

    /// The record's own headers, then where it came from and why it failed.
    fn headers(&self) -> HeadersBuf {
        let mut headers = HeadersBuf::from(self.record.headers);
        let mut add = |name: &str, value: &dyn fmt::Display| {
            headers.push(name.as_bytes(), Some(value.to_string().as_bytes()))
        };
        add("weir-error", &format_args!("{:#}", self.cause));
        add("weir-step", &self.owner.1);
        add("weir-timestamp", &self.record.timestamp);
        match self.origin {
            Origin::Record(at, offset) => {
                add("weir-topic", &at.topic);
                add("weir-partition", &at.partition);
                add("weir-offset", &offset);
            }
            Origin::Timer(step) => add("weir-timer", &step),
        }
        headers
    }
}

impl fmt::Display for Failure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.owner {
            (Owner::Input(_), name) => write!(f, "source `{name}` failed on ")?,
            (Owner::Node(_), name) => write!(f, "step `{name}` failed on ")?,
        }
        match self.origin {
            Origin::Record(at, offset) => match self.locate.and_then(|locate| locate(at, offset)) {
                Some(place) => f.write_str(&place)?,
                None => write!(f, "{at} offset {offset}")?,
            },
            Origin::Timer(step) => {
                write!(f, "the timer that `{step}` set for {}", self.record.timestamp)?
            }
        }
        if let Some(key) = self.record.key {
            write!(f, " (key {:?})", String::from_utf8_lossy(&key[..key.len().min(64)]))?;
        }
        write!(f, ": {:#}", self.cause)
    }
}
