//! A record or a timer that is at fault, and what its `on-error` policy makes of it.

use std::fmt;

use anyhow::{Context, Error, Result, anyhow};

use weir_log::TopicPartition;
use weir_model::record::time::Millis;
use weir_model::record::{HeadersBuf, Record};
use weir_plan::{OnError, OperatorKind, OperatorSpec, Plan, Subtopology};

use crate::operators::repartition::Origin;
use crate::operators::{BlameRecord, Change, RecordFault, Sink, Tag};
use crate::task::offsets::progress::Position;
use crate::task::pipeline::Pipeline;
use crate::task::setup::Locate;

/// A letter that only points at its record has the key too, unless that is longer than this.
const MAX_POINTER_KEY_BYTES: usize = 1024;

/// A record or a timer has stopped its task.
#[derive(Debug, thiserror::Error)]
#[error("{report}")]
pub struct Stuck {
    report: String,
    /// The input that the task was reading, or else its first.
    pub at: TopicPartition,
    /// Where the record is there. None for a timer.
    pub position: Option<Position>,
}

impl Stuck {
    pub(crate) fn by(
        error: Error,
        at: Option<&TopicPartition>,
        position: Option<Position>,
    ) -> Error {
        match at.filter(|_| error.is::<RecordFault>()) {
            Some(at) => Self { report: format!("{error:#}"), at: at.clone(), position }.into(),
            None => error,
        }
    }
}

/// A source or a step, by its number in the subtopology.
#[derive(Clone, Copy)]
pub enum Owner {
    Input(usize),
    Operator(usize),
}

pub struct Failure<'a> {
    pub plan: &'a Plan,
    pub subtopology: &'a Subtopology,
    /// Whose policy applies.
    pub owner: Owner,
    pub cause: Error,
    pub record: Record<'a>,
    pub culprit: Culprit<'a>,
    pub locate: Option<&'a Locate>,
}

#[derive(Clone, Copy)]
pub enum Culprit<'a> {
    /// Behind a repartition, one that a timer emitted has no origin.
    Record { input: usize, origin: Option<Origin<'a>>, tag: Tag },
    /// Of this node.
    Timer(usize),
}

impl Owner {
    pub fn name(self, subtopology: &Subtopology) -> &str {
        match self {
            Self::Input(input) => &subtopology.inputs[input].name,
            Self::Operator(operator) => &subtopology.operators[operator].name,
        }
    }

    pub fn policy(self, subtopology: &Subtopology) -> &OnError {
        match self {
            Self::Input(input) => &subtopology.inputs[input].on_error,
            Self::Operator(operator) => &subtopology.operators[operator].on_error,
        }
    }
}

impl Failure<'_> {
    fn name_and_policy(&self) -> (&str, &OnError) {
        (self.owner.name(self.subtopology), self.owner.policy(self.subtopology))
    }

    /// Returns an error if the task must stop. `earlier` counts its failures so far.
    pub fn handle(&self, pipeline: &mut Pipeline, earlier: u64, now: Millis) -> Result<()> {
        let (_, policy) = self.name_and_policy();
        let fate = match policy.topic() {
            Some(topic) => {
                self.write_letter(pipeline.sink(topic), now)
                    .with_context(|| format!("{self}\nand it cannot be dead-lettered")).blame_record()?;
                format!("sent to topic {topic}")
            }
            None if *policy == OnError::Skip => "skipped".to_owned(),
            None => return Err(anyhow!(
                "{self}\nAll before it is kept. Correct the cause and run again, or pass over such \
                 failures with `on-error = \"skip\"` or `on-error = {{ dead-letter = \"TOPIC\" }}`; in SQL, \
                 with SET 'on-error' = 'skip' or SET 'dead-letter' = 'TOPIC'"
            )).blame_record(),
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

    /// A letter has the present time, so that the topic's retention leaves people time to look. If the
    /// topic would refuse it, one is written that only points at the source record.
    fn write_letter(&self, sink: &mut Sink, now: Millis) -> Result<()> {
        let headers = self.headers(HeadersBuf::from(self.record.headers));
        let letter = Record { headers: headers.headers(), timestamp: now, ..self.record };
        let Err(refusal) = sink.check(&letter, now) else {
            sink.write(letter);
            return Ok(());
        };
        let Culprit::Record { origin: Some(_), .. } = self.culprit else { return Err(refusal) };
        let mut headers = self.headers(HeadersBuf::default());
        headers.push(b"weir-omitted-bytes", Some(self.record.size().to_string().as_bytes()));
        let key = self.record.key.filter(|key| key.len() <= MAX_POINTER_KEY_BYTES);
        let pointer = Record { key, value: None, headers: headers.headers(), timestamp: now };
        sink.check(&pointer, now)?;
        sink.write(pointer);
        Ok(())
    }

    /// Adds where the record came from and why it failed.
    fn headers(&self, mut headers: HeadersBuf) -> HeadersBuf {
        let mut add = |name: &str, value: &dyn fmt::Display| {
            headers.push(name.as_bytes(), Some(value.to_string().as_bytes()))
        };
        add("weir-error", &format_args!("{:#}", self.cause));
        add("weir-app", &self.plan.name);
        if !self.plan.app_version.is_standalone {
            add("weir-version", &self.plan.app_version.number);
        }
        add("weir-step", &self.name_and_policy().0);
        add("weir-timestamp", &self.record.timestamp);
        match self.culprit {
            Culprit::Record { input, origin, tag } => {
                if let Some((at, offset)) = origin {
                    add("weir-topic", &at.topic);
                    add("weir-partition", &at.partition);
                    add("weir-offset", &offset);
                }
                let input = &self.subtopology.inputs[input];
                if let Some(receiver) = input.receiver() {
                    add("weir-repartition", &input.topic);
                    if let [_, _, ..] = receiver.sources[..]
                        && let Some(from) = receiver.sources.get(tag.source as usize)
                    {
                        add("weir-from", from);
                    }
                    if tag.change != Change::Add {
                        add("weir-retraction", &true);
                    }
                }
            }
            Culprit::Timer(operator) => {
                add("weir-timer", &self.subtopology.operators[operator].name)
            }
        }
        headers
    }
}

impl fmt::Display for Failure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.owner {
            Owner::Input(input) => self.subtopology.inputs[input].noun(),
            Owner::Operator(operator)
                if matches!(self.subtopology.operators[operator].kind, OperatorKind::Table(_)) =>
            {
                "table"
            }
            Owner::Operator(operator)
                if matches!(
                    self.subtopology.operators[operator].kind,
                    OperatorKind::Encode { .. }
                ) =>
            {
                "sink"
            }
            Owner::Operator(_) => "step",
        };
        write!(f, "{kind} `{}` failed on ", self.name_and_policy().0)?;
        let time = self.record.timestamp;
        match self.culprit {
            Culprit::Record { origin: Some((at, offset)), .. } => {
                match self.locate.and_then(|locate| locate(at, offset)) {
                    Some(place) => f.write_str(&place)?,
                    None => write!(f, "{at} offset {offset}")?,
                }
            }
            Culprit::Record { origin: None, .. } => write!(f, "what a timer emitted for {time}")?,
            Culprit::Timer(operator) => match &self.subtopology.operators[operator] {
                OperatorSpec { kind: OperatorKind::Process(_), name, .. } => {
                    write!(f, "the timer that `{name}` set for {time}")?
                }
                OperatorSpec { name, .. } => write!(f, "what `{name}` released for {time}")?,
            },
        }
        if let Some(key) = self.record.key {
            write!(f, " (key {:?})", String::from_utf8_lossy(&key[..key.len().min(64)]))?;
        }
        write!(f, ": {:#}", self.cause)
    }
}
