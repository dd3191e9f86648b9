//! The topics that a subtopology reads: the user's own, and repartitions.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use weir_model::codec::TopicCoding;
use weir_model::expr::Projection;
use weir_model::fields::Extractor;
use weir_model::record::time::Millis;
use weir_model::types::Format;

use super::on_error::OnError;
use super::operators::{GuestSpec, RepartitionSource};
use crate::values::Timestamp;

/// How far ahead of the wall clock an event time may be, unless the manifest sets `max-future`.
pub const DEFAULT_MAX_FUTURE: Millis = 60 * 60 * 1000;

/// The most partitions on either side of a repartition. Each sender has a buffer for each partition.
pub const MAX_REPARTITION_WIDTH: u32 = 256;

/// A topic that a subtopology reads, or a global table.
#[derive(Clone, Debug)]
pub struct Input {
    /// The name of the source or table. A repartition or a seed has the name of the step that it feeds.
    pub name: String,
    pub topic: String,
    /// Task N reads partition N, or nothing of this topic if there is no such partition.
    pub partitions: u32,
    pub on_error: OnError,
    pub role: InputRole,
    /// The other inputs whose watermarks this input holds back, at some operator that they both feed.
    /// While this input is idle, its watermark follows theirs instead.
    pub holds_back: Vec<usize>,
    /// With `advance-when-idle`, how far the input's watermark stays behind the wall clock while it is idle.
    pub idle_lag: Option<Millis>,
    pub kind: InputKind,
}

/// Decides which input a task reads first. Between records with equal timestamps, the lesser role wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InputRole {
    /// The input is read to its end before the other inputs.
    Preloaded,
    /// The input fills a table, which should be ahead of the records that are looked up in it.
    Table,
    Stream,
}

#[derive(Clone, Debug)]
pub enum InputKind {
    Source(Box<Source>),
    Repartition(RepartitionReceiver),
}

/// How one of the user's topics is read, as a source, a table or a store's seed.
#[derive(Clone, Debug)]
pub struct Source {
    pub coding: Arc<TopicCoding>,
    /// The guest that decodes values, if any. It has exactly one function.
    pub guest: Option<Arc<GuestSpec>>,
    /// The format of the values once they are decoded.
    pub format: Format,
    /// Takes a record's key and event time from its value. `None` if the source sets neither.
    pub extraction: Option<Extraction>,
    /// Takes the key alone, for a row that is being deleted.
    pub key_extraction: Option<Extraction>,
    /// Text that changes whenever a setting that decides the keys, values or times does. It is stored with a
    /// node's copy of a global table, so a release that builds it differently reloads every such table.
    pub decoding_fingerprint: String,
    /// Whether a record's own key is saved in a header, for `OperatorKind::KeyChanges`.
    pub saves_primary_key: bool,
    /// The only columns or fields of a value that anything reads. `None` if a whole value is needed.
    pub used_columns: Option<Vec<String>>,
    /// Whether each decoded row carries the bytes that it came from, since a sink may copy those.
    pub keeps_original: bool,
    pub watermark_delay: Millis,
    /// How far ahead of the wall clock an event time may be. `None` means [`DEFAULT_MAX_FUTURE`].
    pub max_future: Option<Millis>,
    /// How long a partition must be silent to count as idle.
    pub idle_timeout: Millis,
    pub start: StartPosition,
    pub is_table: bool,
    /// A step, if any, that uses the records' own timestamps as event time. Errors about them name the step.
    pub timestamps_needed_by: Option<String>,
    /// Whether the user promises that this topic and those that it is joined with share a partitioner.
    pub is_copartitioned: bool,
    /// A step, if any, that meets this topic's keys with another input's, and so needs each key to be on the
    /// partition where murmur2 puts it.
    pub murmur2_needed_by: Option<String>,
}

/// How a source takes a record's key and event time from its value.
#[derive(Clone, Debug)]
pub enum Extraction {
    /// From plain fields, which must be present.
    Fields(Box<Extractor>),
    Expressions(Arc<Projection>),
}

/// Where a source begins on a partition for which the application has committed no offset.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum StartPosition {
    #[default]
    Earliest,
    Latest,
    Time(Timestamp),
    /// At the offsets that this other consumer group has committed.
    Group(String),
}

/// The reading end of a repartition. The tasks that write the topic are its *senders*.
#[derive(Clone, Debug, Default)]
pub struct RepartitionReceiver {
    pub sender_count: u32,
    /// The operator that reads the repartition, and keeps the senders' watermarks in its changelog.
    pub reading_operator: usize,
    /// The part of the topic's name that tells it from the step's other repartitions, such as `left`. It is
    /// empty for the step's main repartition.
    pub suffix: String,
    /// The inputs of the same subtopology that wait while the senders have a backlog. An input is left out
    /// if its waiting would stop the senders.
    pub awaited_by: Vec<usize>,
    /// The user's topics that feed the senders. Each comes with whether the senders read it directly, in
    /// which case only its partition N feeds sender N.
    pub upstream_topics: BTreeSet<(String, bool)>,
    pub sources: Vec<RepartitionSource>,
    /// If several steps share the repartition, the number of the plan's version.
    pub shared_in_version: Option<u32>,
}

impl Input {
    #[inline]
    pub fn source(&self) -> Option<&Source> {
        if let InputKind::Source(source) = &self.kind { Some(source) } else { None }
    }

    #[inline]
    pub fn receiver(&self) -> Option<&RepartitionReceiver> {
        if let InputKind::Repartition(receiver) = &self.kind { Some(receiver) } else { None }
    }

    /// Whether records that were decoded for `other` are what this input would have decoded them to. That
    /// is never certain if a guest decodes them. A repartition's messages can be decoded again.
    pub fn decodes_same_as(&self, other: &Self) -> bool {
        if let (Some(a), Some(b)) = (self.receiver(), other.receiver()) {
            return (&self.topic, self.partitions, a.sender_count)
                == (&other.topic, other.partitions, b.sender_count);
        }
        let has_guest = |input: &Self| input.source().is_some_and(|source| source.guest.is_some());
        self.has_same_read_settings(other) && !has_guest(self) && !has_guest(other)
    }

    /// Whether both inputs read the same partitions and decode them with the same settings. Guests that
    /// decode values are not compared.
    pub fn has_same_read_settings(&self, other: &Self) -> bool {
        if self.topic != other.topic || self.partitions != other.partitions {
            return false;
        }
        match (&self.kind, &other.kind) {
            (InputKind::Source(a), InputKind::Source(b)) => {
                a.format == b.format
                    && a.decoding_fingerprint == b.decoding_fingerprint
                    && a.watermark_delay == b.watermark_delay
                    && a.max_future == b.max_future
                    && a.is_table == b.is_table
                    && a.saves_primary_key == b.saves_primary_key
            }
            (InputKind::Repartition(a), InputKind::Repartition(b)) => {
                let [a_names, b_names] = [a, b].map(|it| it.sources.iter().map(|it| &it.name));
                a.sender_count == b.sender_count && a_names.eq(b_names)
            }
            _ => false,
        }
    }

    /// The word that goes before the input's name in messages, as in "table `zones`".
    pub fn noun(&self) -> &'static str {
        match self.source() {
            Some(Source { is_table: true, .. }) => "table",
            Some(_) => "source",
            None => "step",
        }
    }
}
