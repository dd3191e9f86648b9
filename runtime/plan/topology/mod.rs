//! A checked application, in the form that tasks run.

pub(crate) mod app_version;
pub(crate) mod operators;
pub(crate) mod windows;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use weir_model::codec::TopicCoding;
use weir_model::expr::Projection;
use weir_model::fields::Extractor;
use weir_model::record::time::Millis;
use weir_model::topic::Guarantee;
use weir_model::types::Format;

use self::app_version::AppVersion;
use self::operators::{Guest, OperatorKind, Sink};
use self::windows::WatermarkHold;
use crate::values::{Moment, Topic};

pub const DEFAULT_MAX_FUTURE: Millis = 60 * 60 * 1000;

#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub app_version: AppVersion,
    /// The consumer group, and the start of the name of every internal topic.
    pub group: String,
    pub guarantee: Guarantee,
    pub subtopologies: Vec<Subtopology>,
    /// Tables that every node reads whole. They belong to no task.
    pub globals: Vec<Input>,
}

/// Nodes that hand records to each other in memory. It runs as one task for each partition.
///
/// Streams are numbered: first one for each input, then each node's outputs.
#[derive(Debug, Default)]
pub struct Subtopology {
    /// In the manifest's order, which breaks ties between equal timestamps.
    pub inputs: Vec<Input>,
    /// Each after all that it reads.
    pub operators: Vec<OperatorSpec>,
    pub streams: usize,
    /// The partitions of its widest input, and of its changelogs.
    pub tasks: u32,
}

#[derive(Clone, Debug)]
pub struct Input {
    /// The source's or table's name, or that of the step that the repartition feeds.
    pub name: String,
    pub topic: String,
    /// A task has no part in an input with fewer partitions than its number.
    pub partitions: u32,
    pub on_error: OnError,
    pub role: Role,
    /// The inputs whose clocks it holds back. While it is idle, it follows them instead.
    pub holds_back: Vec<usize>,
    /// With `advance-when-idle`, how far its clock then stays behind the wall clock.
    pub idle_lag: Option<Millis>,
    pub kind: InputKind,
}

/// Between equal timestamps, the lesser role goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Read to its end before the other inputs.
    Preloaded,
    /// It fills a table, which had better be ahead of those who look in it than behind.
    Table,
    Stream,
}

#[derive(Clone, Debug)]
pub enum InputKind {
    Source(Box<Source>),
    Repartition(Receiver),
}

#[derive(Clone, Debug)]
pub struct Source {
    pub coding: Arc<TopicCoding>,
    /// With one function, which decodes values.
    pub guest: Option<Arc<Guest>>,
    /// Of the values once they are decoded.
    pub format: Format,
    /// None if the source sets neither key nor time.
    pub reading: Option<Reading>,
    /// The key alone, for a row that is being deleted.
    pub keying: Option<Reading>,
    /// Changes with whatever decides its keys, values and times.
    pub spelling: String,
    pub watermark_delay: Millis,
    /// How far ahead of the wall clock a time may be, if not [`DEFAULT_MAX_FUTURE`].
    pub max_future: Option<Millis>,
    /// How long a partition must be silent to be idle.
    pub idle: Millis,
    pub start: Start,
    pub is_table: bool,
    /// A step that has no other time to go by than its records' own timestamps.
    pub timestamps_needed_by: Option<String>,
    /// The user says that the topics it is joined with have its partitioner, whichever that is.
    pub is_copartitioned: bool,
    /// A step that counts on its keys being where murmur2 puts them, to meet another input's.
    pub murmur2_needed_by: Option<String>,
}

/// How a source takes its key and time from a value.
#[derive(Clone, Debug)]
pub enum Reading {
    /// Plain fields, which must be there.
    Fields(Extractor),
    Expressions(Arc<Projection>),
}

/// The reading end of a repartition.
#[derive(Clone, Debug, Default)]
pub struct Receiver {
    /// How many tasks write it.
    pub senders: u32,
    /// The node that reads it, and keeps the senders' clocks in its changelog.
    pub reader: usize,
    /// Tells it from the step's other repartitions. Empty for the main one.
    pub lane: String,
    /// The inputs that wait while its senders have a backlog. They cannot if that would stop them.
    pub awaited_by: Vec<usize>,
    /// The topics that feed its senders, each with whether a sender reads only its own partition.
    pub fed_by: BTreeSet<(String, bool)>,
    /// The names in the reader's `from`.
    pub sources: Vec<String>,
}

/// One operator. A step is one or more of them, which share its name.
#[derive(Clone, Debug)]
pub struct OperatorSpec {
    pub name: String,
    /// The streams that it reads.
    pub from: Vec<usize>,
    /// The streams that fill a processor's stores.
    pub seeds: Vec<usize>,
    /// The tables that it looks in.
    pub tables: Vec<TableRef>,
    /// The streams that it writes, the main one first.
    pub outputs: Range<usize>,
    /// The nodes that feed it, however indirectly.
    pub upstream: Vec<usize>,
    pub watermark: WatermarkSources,
    pub hold: Option<WatermarkHold>,
    pub changelog: Option<String>,
    /// Its state is the rows that its name stands for in a query.
    pub is_result: bool,
    pub on_error: OnError,
    pub guest: Option<Arc<Guest>>,
    pub kind: OperatorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableRef {
    Operator(usize),
    Global(usize),
}

/// What a node's clock follows from.
#[derive(Clone, Debug, Default)]
pub struct WatermarkSources {
    /// The inputs that feed it, however indirectly.
    pub inputs: Vec<usize>,
    /// The repartitions that it is never ahead of.
    pub repartitions: Vec<usize>,
    /// The nodes whose held clocks it is never ahead of.
    pub holders: Vec<usize>,
}

/// What becomes of a record or a timer that fails.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum OnError {
    #[default]
    Stop,
    Skip,
    DeadLetter(Topic),
}

/// Where a source begins on a partition for which the application has committed no offset.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    Time(Moment),
    Group(String),
}

impl Plan {
    /// The inputs of tasks.
    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.subtopologies.iter().flat_map(|subtopology| &subtopology.inputs)
    }

    pub fn operators(&self) -> impl Iterator<Item = &OperatorSpec> {
        self.subtopologies.iter().flat_map(|subtopology| &subtopology.operators)
    }

    /// The inputs that are repartitions.
    pub fn repartitions(&self) -> impl Iterator<Item = &Input> {
        self.inputs().filter(|input| input.receiver().is_some())
    }

    /// Whether any result depends on where a watermark stands.
    pub fn uses_watermarks(&self) -> bool {
        self.operators().any(|operator| {
            operator.kind.heeds_watermark(operator.guest.as_deref()) || operator.may_keep_late()
        })
    }

    /// The topic for late records, if any step may have some and no topic of its own for them.
    pub fn late_topic(&self) -> Option<String> {
        self.operators().any(OperatorSpec::may_keep_late).then(|| late_topic(&self.group))
    }

    /// The node that writes a repartition's topic.
    pub fn sender(&self, topic: &str) -> Option<(&Subtopology, &OperatorSpec)> {
        let mut operators = self
            .subtopologies
            .iter()
            .flat_map(|own| own.operators.iter().map(move |operator| (own, operator)));
        operators.find(|(_, operator)| matches!(&operator.kind, OperatorKind::Repartition { topic: own, .. } if own == topic))
    }

    /// The topic and settings of each source and table that tasks read.
    pub fn sources(&self) -> impl Iterator<Item = (&str, &Source)> {
        self.inputs().filter_map(|input| Some((input.topic.as_str(), input.source()?)))
    }

    /// Those, and the global tables.
    pub fn read_topics(&self) -> impl Iterator<Item = (&Input, &Source)> {
        self.inputs().chain(&self.globals).filter_map(|input| Some((input, input.source()?)))
    }

    /// Each of the user's topics that it writes, once, with its format.
    pub fn written_topics(&self) -> indexmap::IndexMap<String, TopicCoding> {
        let dead_letters = self.subtopologies.iter().flat_map(|own| {
            let format = own.inputs.iter().find_map(Input::source).map(|source| source.format);
            own.written_topics()
                .into_iter()
                .map(move |it| TopicCoding::new(it, format.unwrap_or_default().into()))
        });
        let sinks = self
            .operators()
            .filter_map(OperatorSpec::sink)
            .map(|sink| TopicCoding::clone(&sink.coding));
        dead_letters.chain(sinks).map(|coding| (coding.topic.clone(), coding)).collect()
    }

    /// Each step, source or sink that has a guest, with the functions that it calls.
    pub fn guests(&self) -> impl Iterator<Item = (&str, &Guest, Vec<&str>)> {
        let operators = self.operators().filter_map(|operator| {
            let guest = operator.guest.as_deref()?;
            let called =
                operator.calls().into_iter().map(|function| &*guest.functions[function].name);
            let processor = if let OperatorKind::Process(it) = &operator.kind {
                Some(&*it.function)
            } else {
                None
            };
            Some((&*operator.name, guest, called.chain(processor).collect()))
        });
        operators.chain(self.read_topics().filter_map(|(input, source)| {
            let guest = source.guest.as_deref()?;
            Some((&*input.name, guest, guest.functions.iter().map(|it| &*it.name).collect()))
        }))
    }
}

pub fn late_topic(group: &str) -> String {
    format!("{group}.late")
}

impl Subtopology {
    /// The sinks' topics, then the dead-letter topics.
    pub fn written_topics(&self) -> Vec<&str> {
        let sinks =
            self.operators.iter().filter_map(OperatorSpec::sink).map(|sink| sink.topic.as_str());
        let policies = self.inputs.iter().map(|input| &input.on_error);
        let policies = policies.chain(self.operators.iter().map(|operator| &operator.on_error));
        sinks.chain(policies.filter_map(OnError::topic)).collect()
    }

    /// Whether any node reads more than one stream.
    pub fn merges(&self) -> bool {
        self.operators.iter().any(|operator| operator.from.len() > 1)
    }

    /// The node that writes a stream; none for an input's.
    pub fn writer(&self, stream: usize) -> Option<usize> {
        self.operators.iter().position(|operator| operator.outputs.contains(&stream))
    }
}

impl Input {
    pub fn source(&self) -> Option<&Source> {
        if let InputKind::Source(source) = &self.kind { Some(source) } else { None }
    }

    pub fn receiver(&self) -> Option<&Receiver> {
        if let InputKind::Repartition(receiver) = &self.kind { Some(receiver) } else { None }
    }

    /// Whether what was decoded for `other` is what this would have made of the same records.
    pub fn decodes_as(&self, other: &Self) -> bool {
        self.is_read_as(other)
            && [self, other].iter().all(|it| it.source().is_none_or(|it| it.guest.is_none()))
    }

    /// The same, but for what any guest does in decoding.
    pub fn is_read_as(&self, other: &Self) -> bool {
        (&self.topic, self.partitions) == (&other.topic, other.partitions)
            && match (&self.kind, &other.kind) {
                (InputKind::Source(a), InputKind::Source(b)) => {
                    (a.format, &a.spelling, a.watermark_delay, a.max_future, a.is_table)
                        == (b.format, &b.spelling, b.watermark_delay, b.max_future, b.is_table)
                }
                (InputKind::Repartition(a), InputKind::Repartition(b)) => {
                    (a.senders, &a.sources) == (b.senders, &b.sources)
                }
                _ => false,
            }
    }

    /// What the manifest calls it.
    pub fn noun(&self) -> &'static str {
        match self.source() {
            Some(Source { is_table: true, .. }) => "table",
            Some(_) => "source",
            None => "step",
        }
    }
}

impl OperatorSpec {
    pub fn sink(&self) -> Option<&Sink> {
        if let OperatorKind::Sink(sink) = &self.kind { Some(sink) } else { None }
    }

    fn may_keep_late(&self) -> bool {
        let has_own_topic = self.outputs.len() > 1;
        match &self.kind {
            OperatorKind::Aggregate(aggregate) => aggregate.windows.is_some() && !has_own_topic,
            OperatorKind::StreamJoin(_) => !has_own_topic,
            OperatorKind::Table(table) => table.retention.history.is_some(),
            _ => false,
        }
    }

    /// What it encodes for, if it is a sink's encoder.
    pub fn encodes(&self) -> Option<&TopicCoding> {
        if let OperatorKind::Encode { coding, .. } = &self.kind { Some(coding) } else { None }
    }

    /// The guest's functions that its expressions call, by their number.
    fn calls(&self) -> Vec<usize> {
        match &self.kind {
            OperatorKind::Transform(transform) => transform.projection.guests(),
            OperatorKind::Explode(explode) => explode.arrays.guests(),
            OperatorKind::Encode { coding, .. } => Vec::from_iter(coding.is_custom.then_some(0)),
            OperatorKind::Subscribe(foreign) | OperatorKind::Resolve(foreign) => {
                foreign.on.guests()
            }
            OperatorKind::Aggregate(aggregate) => {
                let calls = aggregate.aggregation.calls().iter();
                let aggregators = calls.filter_map(|call| match call.aggregate {
                    weir_model::expr::Aggregate::Guest(function) => Some(function),
                    _ => None,
                });
                aggregators.chain(aggregate.aggregation.guests()).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl OnError {
    pub fn topic(&self) -> Option<&str> {
        match self {
            Self::DeadLetter(topic) => Some(&topic.0),
            Self::Stop | Self::Skip => None,
        }
    }
}
