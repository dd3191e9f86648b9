//! A checked application, in the form that tasks run.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::values::{Moment, Topic};
use crate::format::{Extractor, Format};
use crate::log::Guarantee;
use crate::record::time::Millis;
use crate::sandbox::{Limits, StepConfig};

#[derive(Debug)]
pub struct Plan {
    pub name: String,
    /// The consumer group, and the start of the name of every internal topic.
    pub group: String,
    pub guarantee: Guarantee,
    pub subtopologies: Vec<Subtopology>,
}

/// Nodes that hand records to each other in memory. It runs as one task for each partition.
///
/// Streams are numbered: first one for each input, then each node's outputs.
#[derive(Debug, Default)]
pub struct Subtopology {
    /// In the manifest's order, which breaks ties between equal timestamps.
    pub inputs: Vec<Input>,
    /// Each after all that it reads.
    pub nodes: Vec<Node>,
    pub streams: usize,
}

#[derive(Debug)]
pub struct Input {
    /// The source's name, or that of the step that the repartition feeds.
    pub name: String,
    pub topic: String,
    pub on_error: OnError,
    pub kind: InputKind,
}

#[derive(Debug)]
pub enum InputKind {
    Source(Source),
    Repartition {
        /// The subtopology whose tasks write it.
        sender: usize,
        /// The node that reads it, and keeps the senders' clocks in its changelog.
        reader: usize,
        /// Whether its senders depend on this subtopology, which then must not wait for them.
        feedback: bool,
        /// The names in the reader's `from`.
        sources: Vec<String>,
    },
}

#[derive(Clone, Debug)]
pub struct Source {
    pub format: Format,
    /// None if the source sets neither key nor time, and so decodes nothing.
    pub extractor: Option<Extractor>,
    pub watermark_delay: Millis,
    pub max_future: Option<Millis>,
    pub idle: Millis,
    pub start: Start,
}

#[derive(Debug)]
pub struct Node {
    pub name: String,
    /// The streams that it reads.
    pub from: Vec<usize>,
    /// The streams that it writes, the main one first.
    pub outputs: std::ops::Range<usize>,
    /// The inputs that feed it, however indirectly.
    pub inputs: Vec<usize>,
    /// The nodes that feed it, however indirectly.
    pub upstream: Vec<usize>,
    pub changelog: Option<String>,
    pub on_error: OnError,
    pub kind: NodeKind,
}

#[derive(Debug)]
pub enum NodeKind {
    /// A step with no processor.
    Merge,
    Process(Process),
    /// All the sinks of a subtopology that share a topic, so that the topic has one order.
    Sink {
        topic: String,
        format: Format,
    },
    Repartition {
        topic: String,
        /// The names in the step's `from`.
        sources: Vec<String>,
    },
}

#[derive(Clone, Debug)]
pub struct Process {
    pub component: String,
    pub function: String,
    pub config: Arc<StepConfig>,
    pub limits: Limits,
    /// The time to live of each of `config.stores`.
    pub ttls: Vec<Option<Duration>>,
    /// For each output, the keyed step that forbids a changed key there.
    pub keyed_by: Vec<Option<String>>,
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
    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.subtopologies.iter().flat_map(|subtopology| &subtopology.inputs)
    }

    /// Each source's topic and settings.
    pub fn sources(&self) -> impl Iterator<Item = (&str, &Source)> {
        self.inputs().filter_map(|input| Some((input.topic.as_str(), input.source()?)))
    }
}

impl Subtopology {
    /// The sinks' topics with their formats, then the dead-letter topics with that of a source.
    pub fn written_topics(&self) -> Vec<(&str, Format)> {
        let sinks = self.nodes.iter().filter_map(|node| match &node.kind {
            NodeKind::Sink { topic, format } => Some((topic.as_str(), *format)),
            _ => None,
        });
        let format = self.inputs.iter().find_map(Input::source).map(|source| source.format);
        let policies = self.inputs.iter().map(|input| &input.on_error);
        let policies = policies.chain(self.nodes.iter().map(|node| &node.on_error));
        let dead_letters = policies.filter_map(OnError::topic);
        sinks.chain(dead_letters.map(|topic| (topic, format.unwrap_or_default()))).collect()
    }
}

impl Input {
    pub fn source(&self) -> Option<&Source> {
        match &self.kind {
            InputKind::Source(source) => Some(source),
            InputKind::Repartition { .. } => None,
        }
    }
}

impl Node {
    pub fn sink_topic(&self) -> Option<&str> {
        if let NodeKind::Sink { topic, .. } = &self.kind { Some(topic) } else { None }
    }

    pub fn process(&self) -> Option<&Process> {
        if let NodeKind::Process(process) = &self.kind { Some(process) } else { None }
    }
}

impl Process {
    pub fn has_state(&self) -> bool {
        self.config.has_timers || !self.config.stores.is_empty()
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
