//! The plan's data: a checked application, in the form that tasks run.
//!
//! This file has the graph: a [`Plan`], its [`Subtopology`]s and their [`OperatorSpec`]s. Within a
//! subtopology, a `usize` that names an input or an operator is an index into `inputs` or `operators`.
//!
//! - `inputs`: the topics that a subtopology reads.
//! - `operators`: the settings of each kind of operator.
//! - `windows`: the arithmetic of windows, and of watermark holds.
//! - `on_error`: how a failed record is handled.
//! - `app_version`: what a version has reset, and the names of internal topics, which follow from that.

pub(crate) mod app_version;
pub(crate) mod inputs;
pub(crate) mod on_error;
pub(crate) mod operators;
pub(crate) mod windows;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;

use weir_model::codec::TopicCoding;
use weir_model::expr;
use weir_model::topic::Guarantee;

use self::app_version::AppVersion;
use self::inputs::{Input, Source};
use self::on_error::OnError;
use self::operators::{GuestSpec, OperatorKind, Sink};
use self::windows::WatermarkHold;

/// One version of an application, ready to run.
#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub app_version: AppVersion,
    /// The consumer group. The name of every internal topic starts with it.
    pub group: String,
    pub guarantee: Guarantee,
    pub subtopologies: Vec<Subtopology>,
    /// The tables that every node reads whole. They belong to no task.
    pub global_tables: Vec<Input>,
    /// The groups of steps that could share their repartition and changelog topics.
    pub(crate) sharable_steps: Vec<Vec<String>>,
}

/// Operators that hand records to each other in memory. A subtopology runs as one task for each partition.
///
/// The edges between operators are numbered *streams*. Stream N is input N, and the outputs of each operator
/// follow the inputs.
#[derive(Debug, Default)]
pub struct Subtopology {
    /// The inputs in the manifest's order, which breaks ties between equal timestamps.
    pub inputs: Vec<Input>,
    /// The operators in topological order: each comes after all those that it reads.
    pub operators: Vec<OperatorSpec>,
    pub stream_count: usize,
    /// The largest number of partitions among the inputs. Each changelog has this many partitions too.
    pub task_count: u32,
}

/// One operator of a subtopology. A step is made of one or more operators, which all have the step's name.
#[derive(Clone, Debug)]
pub struct OperatorSpec {
    pub name: String,
    /// The streams that the operator reads.
    pub from: Vec<usize>,
    /// The streams that give a processor's stores their first contents.
    pub seeds: Vec<usize>,
    /// The tables in which the operator looks up rows.
    pub tables: Vec<TableRef>,
    /// The streams that the operator writes, the main output first.
    pub outputs: Range<usize>,
    /// The operators of the same subtopology that feed this one, directly or not.
    pub upstream: Vec<usize>,
    pub watermark_sources: WatermarkSources,
    /// How far the watermark that later operators see trails this operator's own.
    pub watermark_hold: Option<WatermarkHold>,
    /// The changelog topic, if the operator has state or reads a repartition.
    pub changelog: Option<String>,
    /// A topic that holds the changelog together with others. `changelog` then only names the state.
    pub shared_changelog: Option<String>,
    /// Whether a query for the step's name returns the rows in this operator's state.
    pub is_queryable: bool,
    pub on_error: OnError,
    pub guest: Option<Arc<GuestSpec>>,
    pub kind: OperatorKind,
}

/// A table in which an operator looks up rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableRef {
    /// A table operator of the same subtopology.
    Operator(usize),
    /// An index into the plan's global tables.
    Global(usize),
}

/// What an operator's watermark is computed from. It is the largest watermark among `inputs`, less their
/// delay, and is then capped by each repartition and each watermark hold.
#[derive(Clone, Debug, Default)]
pub struct WatermarkSources {
    /// The inputs that feed the operator, directly or not.
    pub inputs: Vec<usize>,
    /// The repartition inputs whose watermarks the operator's is never ahead of.
    pub repartitions: Vec<usize>,
    /// The nearest earlier operators that have a [`WatermarkHold`]. The operator's watermark is never ahead
    /// of their held watermarks.
    pub holding_operators: Vec<usize>,
}

impl Plan {
    /// The inputs of all subtopologies. Global tables are not among them.
    #[inline]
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

    /// Whether any result depends on a watermark.
    pub fn uses_watermarks(&self) -> bool {
        self.operators().any(|operator| {
            operator.kind.uses_watermark(operator.guest.as_deref()) || operator.needs_late_topic()
        })
    }

    /// The internal topic for late records, if some step can have late records and names no topic for them.
    pub fn late_topic(&self) -> Option<String> {
        self.operators().any(OperatorSpec::needs_late_topic).then(|| late_topic(&self.group))
    }

    /// The operator that writes a repartition topic, with its subtopology. `None` for any other topic.
    pub fn sender(&self, topic: &str) -> Option<(&Subtopology, &OperatorSpec)> {
        for subtopology in &self.subtopologies {
            for operator in &subtopology.operators {
                if let OperatorKind::Repartition(repartition) = &operator.kind
                    && repartition.topic == topic
                {
                    return Some((subtopology, operator));
                }
            }
        }
        None
    }

    /// The shared topic that holds the changelog with this name, if it has no topic of its own.
    pub fn shared_changelog(&self, changelog: &str) -> Option<&str> {
        let mut sharing = self.operators().filter(|operator| operator.shared_changelog.is_some());
        sharing.find(|it| it.changelog.as_deref() == Some(changelog))?.shared_changelog.as_deref()
    }

    /// The name of a changelog without the group's, as it is in the keys of a shared topic.
    pub fn store_name<'a>(&self, changelog: &'a str) -> &'a str {
        changelog.strip_prefix(&self.group).unwrap_or(changelog).trim_start_matches('.')
    }

    /// The topic and the settings of each source, table and seed that tasks read.
    pub fn sources(&self) -> impl Iterator<Item = (&str, &Source)> {
        self.inputs().filter_map(|input| Some((input.topic.as_str(), input.source()?)))
    }

    /// Every input that is one of the user's topics, global tables included.
    pub fn read_topics(&self) -> impl Iterator<Item = (&Input, &Source)> {
        self.inputs().chain(&self.global_tables).filter_map(|input| Some((input, input.source()?)))
    }

    /// The user's topics that the application writes, each with its coding. A dead-letter topic is taken to
    /// have the format of its subtopology's first source.
    pub fn written_topics(&self) -> IndexMap<String, TopicCoding> {
        let mut codings = IndexMap::new();
        for subtopology in &self.subtopologies {
            let first_source = subtopology.inputs.iter().find_map(Input::source);
            let format = first_source.map(|source| source.format).unwrap_or_default();
            for topic in subtopology.written_topics() {
                codings.insert(topic.to_owned(), TopicCoding::new(topic, format.into()));
            }
        }
        // A sink states its coding, which replaces the guess above.
        for sink in self.operators().filter_map(OperatorSpec::sink) {
            codings.insert(sink.coding.topic.clone(), TopicCoding::clone(&sink.coding));
        }
        codings
    }

    /// Each operator and input that has a guest: its name, the guest, and the functions that it calls.
    pub fn guests(&self) -> impl Iterator<Item = (&str, &GuestSpec, Vec<&str>)> {
        let operators = self.operators().filter_map(|operator| {
            let guest = operator.guest.as_deref()?;
            let called = operator.called_functions().into_iter();
            let mut names = Vec::from_iter(called.map(|index| &*guest.functions[index].name));
            if let OperatorKind::Process(process) = &operator.kind {
                names.push(&process.function);
            }
            Some((&*operator.name, guest, names))
        });
        let inputs = self.read_topics().filter_map(|(input, source)| {
            let guest = source.guest.as_deref()?;
            let names = guest.functions.iter().map(|function| &*function.name).collect();
            Some((&*input.name, guest, names))
        });
        operators.chain(inputs)
    }
}

/// The name of the internal topic for the late records of the application with this consumer group.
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

    pub fn changelog_topics(&self) -> BTreeSet<&str> {
        self.operators.iter().filter_map(OperatorSpec::changelog_topic).collect()
    }

    /// Whether any operator reads more than one stream.
    pub fn has_merge(&self) -> bool {
        self.operators.iter().any(|operator| operator.from.len() > 1)
    }

    /// The operator that writes a stream. `None` if the stream is an input.
    #[inline]
    pub fn writer(&self, stream: usize) -> Option<usize> {
        self.operators.iter().position(|operator| operator.outputs.contains(&stream))
    }
}

impl OperatorSpec {
    /// The topic that the operator's state is restored from.
    pub fn changelog_topic(&self) -> Option<&str> {
        self.shared_changelog.as_deref().or(self.changelog.as_deref())
    }

    #[inline]
    pub fn sink(&self) -> Option<&Sink> {
        if let OperatorKind::Sink(sink) = &self.kind { Some(sink) } else { None }
    }

    /// The coding of the sink's topic, if this operator encodes records for a sink.
    #[inline]
    pub fn encoder_coding(&self) -> Option<&TopicCoding> {
        if let OperatorKind::Encode { coding, .. } = &self.kind { Some(coding) } else { None }
    }

    /// Whether the operator can have late records, and has no output of its own for them.
    fn needs_late_topic(&self) -> bool {
        let has_late_output = self.outputs.len() > 1;
        match &self.kind {
            OperatorKind::Aggregate(aggregate) => aggregate.windows.is_some() && !has_late_output,
            OperatorKind::StreamJoin(_) => !has_late_output,
            OperatorKind::Table(table) => table.retention.history.is_some(),
            _ => false,
        }
    }

    /// The functions that the operator's expressions or its encoder call, as indexes into the guest's.
    fn called_functions(&self) -> Vec<usize> {
        match &self.kind {
            OperatorKind::Transform(transform) => transform.projection.called_scalars(),
            OperatorKind::Explode(explode) => explode.arrays.called_scalars(),
            // An encoder's guest has only the function that encodes.
            OperatorKind::Encode { coding, .. } if coding.has_guest_codec => vec![0],
            OperatorKind::Subscribe(foreign_key) | OperatorKind::Resolve(foreign_key) => {
                foreign_key.on.called_scalars()
            }
            OperatorKind::Aggregate(aggregate) => {
                let calls = aggregate.aggregation.calls().iter();
                let aggregators = calls.filter_map(|call| match call.aggregate {
                    expr::AggregateFunction::Guest(function) => Some(function),
                    _ => None,
                });
                aggregators.chain(aggregate.aggregation.called_scalars()).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl TableRef {
    /// The table's operator. `None` for a global table.
    pub(crate) fn operator(&self) -> Option<usize> {
        if let Self::Operator(operator) = *self { Some(operator) } else { None }
    }
}
