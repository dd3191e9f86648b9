//! The settings of each kind of operator.
//!
//! Users see the `Debug` names of the variants of [`Emit`], [`AccumulationMode`] and [`JoinKind`] in the
//! output of `weir check`, and those of [`KeyFormat`] in a shadow's report.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use serde::Deserialize;

use weir_model::codec::TopicCoding;
use weir_model::expr::{AggregateCall, Aggregation, Projection};
use weir_model::guest::{Function, Limits, StepConfig};
use weir_model::record::time::Millis;
use weir_model::types::Format;

use super::windows::Windows;
use crate::values::Period;

/// What an operator does. Where a kind reads several streams or tables, they are in the order given here.
#[derive(Clone, Debug)]
pub enum OperatorKind {
    /// Passes on every record that it reads.
    Merge,
    Transform(Transform),
    Explode(Explode),
    /// Encodes records for a sink's topic.
    Encode {
        coding: Arc<TopicCoding>,
        /// The format of the values before they are encoded.
        format: Format,
    },
    Process(Process),
    Table(Table),
    /// Deletes the old row when a change event gives a database's row another key, or deletes it.
    KeyChanges,
    /// The second output, if there is one, has the late records.
    Aggregate(Aggregate),
    /// Adds up the records of each key for an aggregate, before they are repartitioned.
    Combine(Aggregate),
    /// Holds each key's latest record back for this long in event time.
    RateLimit(Millis),
    Lookup(Lookup),
    /// The second output, if there is one, has the late records.
    StreamJoin(StreamJoin),
    /// Reads the updates of the left and the right table, and looks up rows in both.
    TableJoin {
        join: Join,
        /// Whether rows are matched by window as well as by key.
        windowed: bool,
    },
    /// The first of the three operators of a foreign-key join. It turns the left table's changes into
    /// requests, keyed by the foreign key.
    Subscribe(ForeignKey),
    /// The second operator of a foreign-key join. It reads the requests and the right table, and sends
    /// answers, keyed by the left key.
    Respond,
    /// The third operator of a foreign-key join. It reads the left table and the answers, and emits the
    /// results.
    Resolve(ForeignKey),
    /// Writes one topic for all the sinks of a subtopology that name it, so that the topic has one order.
    Sink(Sink),
    Repartition(Repartition),
    /// Reads a shared repartition. It has an output for each of the repartition's sources.
    Route,
}

/// Writes a repartition topic.
#[derive(Clone, Debug)]
pub struct Repartition {
    pub topic: String,
    pub sources: Vec<RepartitionSource>,
    /// Whether the tasks that read the topic act on watermarks.
    pub sends_watermarks: bool,
}

/// One kind of record in a repartition topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RepartitionSource {
    /// A name in the step's `from`, by which a processor tells its inputs apart. In a repartition that has a suffix,
    /// it is that suffix. In a shared repartition, it names a step.
    pub name: String,
    /// If the records are for an aggregate, the ids of its accumulators, big-endian and end to end.
    pub accumulator_ids: Vec<u8>,
    /// Whether the rows may lack the columns that the aggregate does not read.
    pub is_pruned: bool,
}

/// Makes a row for each element of some arrays.
#[derive(Clone, Debug)]
pub struct Explode {
    /// The columns that the elements go in.
    pub names: Vec<String>,
    /// Computes the arrays, as columns with the same `names`.
    pub arrays: Arc<Projection>,
    /// The format of the input. Only a JSON object has other columns to keep.
    pub format: Format,
    /// The only columns that the rest of the step reads, if they are known.
    pub needed_columns: Option<Vec<String>>,
}

/// The WebAssembly component whose functions a step calls, with the step's settings for it.
#[derive(Debug)]
pub struct GuestSpec {
    /// The component's path, as the manifest has it.
    pub component: String,
    pub config: Arc<StepConfig>,
    pub limits: Limits,
    /// The functions that expressions can call. A compiled expression refers to one by its index here.
    pub functions: Vec<Function>,
}

/// Filters records, and computes their new values, keys or timestamps. It has no state.
#[derive(Clone, Debug)]
pub struct Transform {
    pub projection: Arc<Projection>,
    /// What the transform does, as `weir check` shows it: a line for each clause.
    pub summary: Vec<String>,
    /// The expressions in a canonical form, which the compatibility check compares between versions.
    pub identity: String,
    pub nulls: NullHandling,
    /// Whether the old key is added as the last header, for a later operator to restore.
    pub saves_key: bool,
    /// Whether records still say which name in the step's `from` they came through.
    pub keeps_source: bool,
}

/// What a [`Transform`] does with a record whose value is null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NullHandling {
    /// Evaluates the expressions, on a row of nulls.
    Evaluate,
    /// Passes the record on as a table's tombstone. A row that the filter drops becomes a tombstone too.
    Delete,
    /// Passes the record on, as a tombstone for the table that the stream is about to become.
    Pass,
    /// Drops the record, since there is no value to take the new key from.
    Drop,
}

/// Runs a guest's processor.
#[derive(Clone, Debug)]
pub struct Process {
    pub function: String,
    /// Whether an input's value may be a binary row, which the guest is to get as JSON.
    pub may_get_rows: bool,
    /// The time to live of each store. In the guest's list of stores, the step's tables come after these.
    pub ttls: Vec<Option<Duration>>,
    /// For each of the operator's `seeds`, the index of the store that it fills.
    pub seeded_stores: Vec<usize>,
    /// For each output, a later step, if any, that works by key with no repartition in between. The processor
    /// must not change the keys of such an output.
    pub key_needed_by: Vec<Option<String>>,
}

/// Keeps the latest value of each key. Output 0 has the updates, and each [`ChangeOutput`] is another output.
#[derive(Clone, Debug)]
pub struct Table {
    pub format: Format,
    pub retention: Retention,
    /// Whether there is a row for each key and window. It is dropped once the watermark has passed the
    /// window.
    pub windowed: bool,
    /// Whether a tombstone is passed on even if the table has no such row.
    pub forwards_all_tombstones: bool,
    /// The change outputs that some operator reads. The others are not written.
    pub change_outputs: Vec<ChangeOutput>,
}

/// An output of a [`Table`] in which each update retracts the old row and adds the new one. The discriminant
/// is the number of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeOutput {
    /// A retraction has the timestamp of the update.
    AtUpdateTime = 1,
    /// A retraction has the old row's timestamp, and so finds the window that the row went to.
    AtRowTime = 2,
}

/// How long a table keeps rows, in event time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    /// How long a row lasts after its last update.
    pub ttl: Option<Millis>,
    /// How long a versioned table keeps a row's earlier values.
    pub history: Option<Millis>,
}

/// Aggregates records by key, and by window if it has windows.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub aggregation: Arc<Aggregation>,
    pub windows: Option<Windows>,
    pub grace: Millis,
    pub ttl: Option<Millis>,
    pub emit: Emit,
    /// Whether the input has retractions.
    pub retracts: bool,
    /// Whether the aggregates' arguments, and late records, get back the key from before `group-by`.
    pub restores_key: bool,
    /// Whether the input is a table's changes.
    pub reads_table: bool,
    /// Whether `on-error` can drop a record, so that the replacement of a retracted row may never come.
    pub may_skip: bool,
}

/// When an aggregate emits its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emit {
    /// After every update.
    Changes,
    /// At each commit, for the keys that have changed.
    PerCommit,
    /// Once, when the window closes.
    Final,
    Triggered(Trigger),
}

/// When a window emits *panes*. As in Apache Beam, a pane is one of the several results of a window: early
/// panes come before the window is complete, then the on-time pane, and late panes during the grace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trigger {
    pub early: Option<Cadence>,
    pub late: Option<Cadence>,
    /// Whether the on-time pane is emitted even if no record has come since the last pane.
    pub always_on_time: bool,
    pub mode: AccumulationMode,
}

/// When an early or a late pane is emitted, once the window has new records.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "toml::Value")]
pub enum Cadence {
    /// After this many new records.
    Count(u64),
    /// This long after the first new record, by the wall clock.
    Delay(Millis),
    /// When the wall clock reaches the next multiple of this period.
    Aligned(Millis),
}

/// What a pane holds.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum AccumulationMode {
    /// The result for the whole window so far.
    #[default]
    Accumulating,
    /// The result for the records since the last pane.
    Discarding,
    /// The result for the whole window so far, after a retraction of each pane that it replaces.
    Retracting,
}

/// The settings that all joins share. In each array, side 0 is the left and side 1 is the right.
#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub names: [String; 2],
    pub formats: [Format; 2],
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum JoinKind {
    #[default]
    Inner,
    Left,
    Outer,
}

/// Joins each left record with the row that a table, local or global, has for its key.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub join: Join,
    /// Whether the results get back the key that the left records had before `on` replaced it.
    pub restores_key: bool,
    /// Whether the left side and the result are tables, so that a row that finds no match is deleted.
    pub outputs_table: bool,
    /// How long a record waits, in event time, before it is looked up in a versioned table.
    pub grace: Option<Millis>,
    /// Whether the left side has retractions. A retraction must find the same row as the record it retracts.
    pub retracts: bool,
    /// Whether the left records are windowed results, which are not retracted once the watermark has passed
    /// them.
    pub windowed: bool,
}

/// Pairs the records of two streams that have equal keys and are close in time.
#[derive(Clone, Debug)]
pub struct StreamJoin {
    pub join: Join,
    /// For each side, how much later than one of its records a match may be: `after`, then `before`.
    pub time_bounds: [Millis; 2],
    pub grace: Millis,
    pub retracts: bool,
}

#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub join: Join,
    /// Computes the foreign key from a row of the left table.
    pub on: Arc<Projection>,
}

#[derive(Clone, Debug)]
pub struct Sink {
    pub topic: String,
    pub coding: Arc<TopicCoding>,
    /// Whether the topic is compacted, if Weir creates it.
    pub is_compacted: bool,
    /// The settings for each stream in the operator's `from`.
    pub feeds: Vec<SinkFeed>,
}

/// How a sink writes the records of one of the streams that it reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct SinkFeed {
    /// Whether a value may be a binary row, which is to be written as JSON.
    pub may_have_rows: bool,
    /// Whether retractions are written too.
    pub retractions: bool,
    pub key_format: KeyFormat,
    pub windows: Option<Windows>,
    /// Whether the stream has a step's late records, which do not count as written.
    pub is_late: bool,
}

/// How a result's window is put in its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyFormat {
    /// The key has no window in it.
    #[default]
    Text,
    /// `KEY@START/END`.
    Windowed,
    /// As Kafka Streams' windowed serdes write it.
    KafkaStreams,
}

impl OperatorKind {
    /// Whether the operator's output depends on its watermark.
    pub(crate) fn uses_watermark(&self, guest: Option<&GuestSpec>) -> bool {
        match self {
            Self::Process(process) => {
                guest.is_some_and(|guest| guest.config.has_timers)
                    || process.ttls.iter().any(Option::is_some)
            }
            Self::Table(table) => table.windowed || table.retention.ttl.is_some(),
            Self::Aggregate(aggregate) => aggregate.windows.is_some() || aggregate.ttl.is_some(),
            Self::Lookup(lookup) => lookup.grace.is_some(),
            Self::RateLimit(_) | Self::StreamJoin(_) => true,
            _ => false,
        }
    }
}

impl Aggregate {
    /// Whether records may be added up before a repartition. The results must not show each update, and must not
    /// depend on the records' order. No record may have to be kept by itself, as a late or a failed one must.
    pub fn can_combine(&self) -> bool {
        use weir_model::expr::AggregateFunction::{Avg, Count, Group, Max, Min, Sum};

        let mut calls = self.aggregation.calls().iter();
        self.emit == Emit::PerCommit
            && self.windows.is_none()
            && self.ttl.is_none()
            && !(self.retracts || self.may_skip)
            && self.aggregation.called_scalars().is_empty()
            && calls.all(|call| matches!(call.aggregate, Count | Sum | Avg | Min | Max | Group))
    }

    /// The only columns that the aggregate needs. `None` if it needs whole rows, as it does to keep late records.
    pub(crate) fn columns_needed(&self) -> Option<Vec<String>> {
        self.aggregation.columns_read().filter(|_| self.windows.is_none() && !self.retracts)
    }

    /// The id under which a call's accumulator is stored. It must be the same in every release.
    pub fn accumulator_id(&self, call: &AggregateCall) -> u32 {
        use weir_model::expr::AggregateFunction::{Avg, Count, Guest, Sum};

        // Under retractions, all but these aggregates keep every value. That is another layout, so it gets
        // another id.
        let keeps_values = self.retracts && !matches!(call.aggregate, Count | Sum | Avg | Guest(_));
        let seed = if keeps_values { 1 } else { 0 };
        murmur2::murmur2(call.id.as_bytes(), seed)
    }
}

impl Lookup {
    pub fn has_state(&self) -> bool {
        self.grace.is_some() || self.retracts
    }
}

impl JoinKind {
    /// Whether a row of this side (0 for left, 1 for right) has a result even with no match.
    #[inline]
    pub fn preserves(self, side: usize) -> bool {
        self == Self::Outer || (self == Self::Left && side == 0)
    }
}

impl Emit {
    /// The accumulation mode, if the results are panes.
    #[inline]
    pub fn mode(self) -> Option<AccumulationMode> {
        if let Self::Triggered(trigger) = self { Some(trigger.mode) } else { None }
    }

    /// Whether each result replaces the last one of its key and window, as in a table.
    #[inline]
    pub fn is_upsert(self) -> bool {
        matches!(self, Self::Changes | Self::PerCommit)
            || self.mode() == Some(AccumulationMode::Accumulating)
    }
}

impl TryFrom<toml::Value> for Cadence {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        use toml::Value::{Integer, String};

        let period = |value: &toml::Value| Period::try_from(value.clone()).ok().map(Period::millis);
        // A cadence is either a table with one key, or a bare value, which gets the empty key here.
        let only_entry =
            value.as_table().filter(|table| table.len() == 1).and_then(|table| table.iter().next());
        let cadence = match only_entry.map_or(("", &value), |(key, value)| (key.as_str(), value)) {
            ("", String(word)) if word == "record" => Some(Self::Count(1)),
            ("" | "count", &Integer(count)) if count > 0 => Some(Self::Count(count as u64)),
            ("" | "delay", delay) => period(delay).map(Self::Delay),
            ("aligned", every) => period(every).filter(|&every| every > 0).map(Self::Aligned),
            _ => None,
        };
        cadence.with_context(|| {
            format!(
                "{value} does not say when a pane goes out; write \"record\", a number of records, \
                 a delay such as \"1m\", or {{ aligned = \"1m\" }}"
            )
        })
    }
}
