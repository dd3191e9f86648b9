//! A record or a timer that is at fault, and what its `on-error` policy does with it.

use std::fmt;

use anyhow::{Context, Error, Result, anyhow};

use weir_log::TopicPartition;
use weir_model::record::time::Millis;
use weir_model::record::{HeadersBuf, Record};
use weir_model::value::as_json;
use weir_plan::{OnError, OperatorKind, OperatorSpec, Plan, Subtopology};

use super::outcome::FailureOwner;
use crate::operators::repartition::Origin;
use crate::operators::{BlameRecord, Change, RecordFault, SinkBuffer, Tag};
use crate::task::counts::{FAILURES_ALWAYS_LOGGED, is_failure_logged};
use crate::task::offsets::progress::InputPosition;
use crate::task::pipeline::Pipeline;
use crate::task::setup::RecordLocator;

/// A dead letter that only points at its record has the key too, unless the key is longer than this.
const MAX_POINTER_KEY_BYTES: usize = 1024;

/// How much of a record's key a message shows.
const SHOWN_KEY_BYTES: usize = 64;

/// The error of a task that a record or a timer has stopped.
#[derive(Debug, thiserror::Error)]
#[error("{report}")]
pub struct PoisonPill {
    report: String,
    /// The partition that has the record. For a timer, the first partition that the task reads.
    pub at: TopicPartition,
    /// Where the record is in that partition. `None` for a timer.
    pub position: Option<InputPosition>,
}

impl PoisonPill {
    /// Adds the place to an error that is a record's or a timer's fault. Returns any other error as it is.
    pub(crate) fn wrap(
        error: Error,
        at: Option<&TopicPartition>,
        position: Option<InputPosition>,
    ) -> Error {
        match at {
            Some(at) if error.is::<RecordFault>() => {
                Self { report: format!("{error:#}"), at: at.clone(), position }.into()
            }
            _ => error,
        }
    }
}

/// A unit that is at fault, with all that a message or a dead letter says of it.
pub struct UnitFailure<'a> {
    pub plan: &'a Plan,
    pub subtopology: &'a Subtopology,
    pub owner: FailureOwner,
    pub cause: Error,
    /// The record as it was read, or a record that stands for the timer.
    pub record: Record<'a>,
    pub unit: FailedUnit<'a>,
    pub locate: Option<&'a RecordLocator>,
}

#[derive(Clone, Copy)]
pub enum FailedUnit<'a> {
    /// A record of the input with this index. Behind a repartition, a record that a timer emitted has no
    /// origin.
    Record { input: usize, origin: Option<Origin<'a>>, tag: Tag },
    /// A timer of the operator with this index.
    Timer { operator: usize },
}

impl UnitFailure<'_> {
    /// Skips or dead-letters the unit, or returns an error if the task must stop. `count` is the number of
    /// the task's failures, including this one.
    pub fn apply_policy(&self, pipeline: &mut Pipeline, count: u64, now: Millis) -> Result<()> {
        let policy = self.owner.policy(self.subtopology);
        let fate = if let Some(topic) = policy.topic() {
            self.write_dead_letter(pipeline.sink(topic), now)
                .with_context(|| format!("{self}\nand it cannot be dead-lettered"))
                .blame_record()?;
            format!("sent to topic {topic}")
        } else if *policy == OnError::Skip {
            "skipped".to_owned()
        } else {
            let error = anyhow!(
                "{self}\nAll before it is kept. Correct the cause and run again, or pass over such \
                 failures with `on-error = \"skip\"` or `on-error = {{ dead-letter = \"TOPIC\" }}`; in SQL, \
                 with SET 'on-error' = 'skip' or SET 'dead-letter' = 'TOPIC'"
            );
            return Err(error).blame_record();
        };
        if count <= FAILURES_ALWAYS_LOGGED {
            tracing::warn!("{fate}: {self}");
        } else if is_failure_logged(count) {
            tracing::warn!("{fate}, with {count} in all on this task: {self}");
        }
        Ok(())
    }

    /// A dead letter's timestamp is the wall clock, so that the topic's retention leaves people time to look.
    /// If the topic would refuse the letter, one is written that only points at the source record.
    fn write_dead_letter(&self, sink: &mut SinkBuffer, now: Millis) -> Result<()> {
        let headers = self.add_headers(HeadersBuf::from(self.record.headers));
        let json = &mut Vec::new();
        // A source's record is as it was read, but one from a repartition may be a binary row.
        let is_sources = matches!(self.unit, FailedUnit::Record { input, .. } if self.subtopology.inputs[input].source().is_some());
        let value =
            self.record.value.map(|value| if is_sources { value } else { as_json(value, json) });
        let letter = Record { value, headers: headers.headers(), timestamp: now, ..self.record };
        let Err(refusal) = sink.check(&letter, now) else {
            sink.write(letter);
            return Ok(());
        };
        let FailedUnit::Record { origin: Some(_), .. } = self.unit else { return Err(refusal) };
        let mut headers = self.add_headers(HeadersBuf::default());
        headers.push(b"weir-omitted-bytes", Some(self.record.size().to_string().as_bytes()));
        let key = self.record.key.filter(|key| key.len() <= MAX_POINTER_KEY_BYTES);
        let pointer = Record { key, value: None, headers: headers.headers(), timestamp: now };
        sink.check(&pointer, now)?;
        sink.write(pointer);
        Ok(())
    }

    /// Adds the headers that say where the record came from and why it failed.
    fn add_headers(&self, mut headers: HeadersBuf) -> HeadersBuf {
        let mut add = |name: &str, value: &dyn fmt::Display| {
            headers.push(name.as_bytes(), Some(value.to_string().as_bytes()))
        };
        add("weir-error", &format_args!("{:#}", self.cause));
        add("weir-app", &self.plan.name);
        if !self.plan.app_version.is_standalone {
            add("weir-version", &self.plan.app_version.number);
        }
        add("weir-step", &self.owner.name(self.subtopology));
        add("weir-timestamp", &self.record.timestamp);
        match self.unit {
            FailedUnit::Record { input, origin, tag } => {
                if let Some((at, offset)) = origin {
                    add("weir-topic", &at.topic);
                    add("weir-partition", &at.partition);
                    add("weir-offset", &offset);
                }
                let input = &self.subtopology.inputs[input];
                if let Some(receiver) = input.receiver() {
                    add("weir-repartition", &input.topic);
                    if (receiver.sources.len() > 1 || receiver.shared_in_version.is_some())
                        && let Some(from) = receiver.sources.get(tag.source as usize)
                    {
                        add("weir-from", &from.name);
                    }
                    if tag.change.retracts() {
                        add("weir-retraction", &true);
                    }
                }
            }
            FailedUnit::Timer { operator } => {
                add("weir-timer", &self.subtopology.operators[operator].name)
            }
        }
        headers
    }
}

impl fmt::Display for UnitFailure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.owner {
            FailureOwner::Input(input) => self.subtopology.inputs[input].noun(),
            FailureOwner::Operator(operator) => match self.subtopology.operators[operator].kind {
                OperatorKind::Table(_) => "table",
                OperatorKind::Encode { .. } => "sink",
                _ => "step",
            },
        };
        write!(f, "{kind} `{}` failed on ", self.owner.name(self.subtopology))?;
        let time = self.record.timestamp;
        match self.unit {
            FailedUnit::Record { origin: Some((at, offset)), .. } => {
                match self.locate.and_then(|locate| locate(at, offset)) {
                    Some(place) => f.write_str(&place)?,
                    None => write!(f, "{at} offset {offset}")?,
                }
            }
            FailedUnit::Record { tag: Tag { change: Change::Combined, .. }, .. } => {
                write!(f, "several records with times up to {time}")?
            }
            FailedUnit::Record { origin: None, .. } => {
                write!(f, "what a timer emitted for {time}")?
            }
            FailedUnit::Timer { operator } => match &self.subtopology.operators[operator] {
                OperatorSpec { kind: OperatorKind::Process(_), name, .. } => {
                    write!(f, "the timer that `{name}` set for {time}")?
                }
                OperatorSpec { name, .. } => write!(f, "what `{name}` released for {time}")?,
            },
        }
        if let Some(key) = self.record.key {
            let shown = &key[..key.len().min(SHOWN_KEY_BYTES)];
            write!(f, " (key {:?})", String::from_utf8_lossy(shown))?;
        }
        write!(f, ": {:#}", self.cause)
    }
}
