//! What each kind of node is told to do.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use weir_model::codec::TopicCoding;
use weir_model::expr::{Aggregation, Call, Projection};
use weir_model::guest::{Function, Limits, StepConfig};
use weir_model::record::time::Millis;
use weir_model::types::Format;

use super::windows::Windows;

/// Inputs are numbered in the order of a node's `from`, and tables in that of its `tables`.
#[derive(Clone, Debug)]
pub enum OperatorKind {
    /// Passes on all that it reads.
    Merge,
    Transform(Transform),
    Explode(Explode),
    /// Its input has this format.
    Encode {
        coding: Arc<TopicCoding>,
        format: Format,
    },
    Process(Process),
    Table(Table),
    /// Its second output has the late records.
    Aggregate(Aggregate),
    /// Holds each key's latest record back for this long.
    RateLimit(Millis),
    Lookup(Lookup),
    /// Its second output has the late records.
    StreamJoin(StreamJoin),
    /// Reads both tables and their updates.
    TableJoin {
        join: Join,
        windowed: bool,
    },
    /// A foreign-key join is three nodes. This one turns the left table's changes into requests,
    /// keyed by the foreign key.
    Subscribe(ForeignKey),
    /// Reads the requests and the right table, and answers by the left key.
    Respond,
    /// Reads the left table and the answers.
    Resolve(ForeignKey),
    /// All the sinks of a subtopology that share a topic, so that the topic has one order.
    Sink(Sink),
    Repartition {
        topic: String,
        /// The names of the inputs that a guest behind it can tell apart.
        sources: Vec<String>,
    },
}

/// Makes a row for each element of some arrays.
#[derive(Clone, Debug)]
pub struct Explode {
    /// The columns that the elements go in.
    pub names: Vec<String>,
    /// Selects the arrays, under those names.
    pub arrays: Arc<Projection>,
    /// The format of the input. Only a JSON object has other columns to keep.
    pub format: Format,
    /// The only columns that the step goes on to read, if they are known.
    pub needed: Option<Vec<String>>,
}

/// The component whose functions a step calls.
#[derive(Debug)]
pub struct Guest {
    pub component: String,
    pub config: Arc<StepConfig>,
    pub limits: Limits,
    /// What expressions can call, by their number there.
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug)]
pub struct Transform {
    pub projection: Arc<Projection>,
    /// What it does, a line for each part.
    pub summary: Vec<String>,
    /// As [`weir_model::expr::Parts::identity`].
    pub identity: String,
    pub nulls: Nulls,
    /// The old key is to follow as the last header, for a later node to put back.
    pub saves_key: bool,
    /// Records still say which of the step's `from` they came through.
    pub keeps_source: bool,
}

/// What a null value means to a [`Transform`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nulls {
    /// A row of nulls.
    Evaluate,
    /// A deletion. It passes, and a row that the filter drops becomes one.
    Delete,
    /// A deletion in the table that the stream is about to become. It passes.
    Pass,
    /// Nothing that a new key could be taken from.
    Drop,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub function: String,
    /// The time to live of each store. The step's tables follow its stores.
    pub ttls: Vec<Option<Duration>>,
    /// The store that each of the node's `seeds` fills.
    pub seeded: Vec<usize>,
    /// For each output, the keyed step that forbids a changed key there.
    pub keyed_by: Vec<Option<String>>,
}

/// Keeps the latest value of each key. Its first output is the updates; see [`Changes`] for the rest.
#[derive(Clone, Debug)]
pub struct Table {
    pub format: Format,
    pub retention: Retention,
    /// A row is of a key and a window, and is dropped once the clock has passed that.
    pub windowed: bool,
    /// Whether a tombstone for a row that is not there goes on.
    pub repeats_tombstones: bool,
    /// The outputs that something reads.
    pub changes: Vec<Changes>,
}

/// An output of a [`Table`] in which each update retracts the old row and adds the new.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Changes {
    AtUpdateTime = 1,
    /// A retraction has the old row's timestamp, and so finds the window that the row went to.
    AtRowTime = 2,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub ttl: Option<Millis>,
    pub history: Option<Millis>,
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub aggregation: Arc<Aggregation>,
    pub windows: Option<Windows>,
    pub grace: Millis,
    pub ttl: Option<Millis>,
    pub emit: Emit,
    /// Whether its input has retractions.
    pub retracts: bool,
    /// Its arguments and its late records are to have the key from before `group-by`.
    pub restores_key: bool,
    /// Its input is a table's changes.
    pub of_table: bool,
    /// A record that fails is passed over, so a retraction's replacement may never come.
    pub may_skip: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emit {
    Changes,
    PerCommit,
    Final,
    Panes(Trigger),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trigger {
    pub early: Option<Cadence>,
    pub late: Option<Cadence>,
    /// Whether the on-time pane goes out even with nothing new.
    pub always_on_time: bool,
    pub mode: Mode,
}

/// When a pane that has something new goes out.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "toml::Value")]
pub enum Cadence {
    Count(u64),
    /// On the wall clock, from its first record.
    Delay(Millis),
    /// At the wall clock's next multiple of this.
    Aligned(Millis),
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Accumulating,
    Discarding,
    Retracting,
}

/// What all joins share. Sides are left, then right.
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

#[derive(Clone, Debug)]
pub struct Lookup {
    pub join: Join,
    pub restores_key: bool,
    /// The left side is a table, so a row that finds no match is deleted.
    pub of_table: bool,
    pub grace: Option<Millis>,
    /// The left side has retractions, which must find the row that their record did.
    pub retracts: bool,
    /// Its records are of windows, and are not retracted once the clock has passed them.
    pub windowed: bool,
}

#[derive(Clone, Debug)]
pub struct StreamJoin {
    pub join: Join,
    /// For each side, how much later than one of its records a match may be.
    pub reach: [Millis; 2],
    pub grace: Millis,
    pub retracts: bool,
}

#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub join: Join,
    pub on: Arc<Projection>,
}

#[derive(Clone, Debug)]
pub struct Sink {
    pub topic: String,
    pub coding: Arc<TopicCoding>,
    /// Its topic is to be created so.
    pub is_compacted: bool,
    /// One for each stream that it reads.
    pub feeds: Vec<SinkFeed>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SinkFeed {
    pub retractions: bool,
    pub key_format: KeyFormat,
    pub windows: Option<Windows>,
    /// It has a step's late records, which do not count as written.
    pub is_late: bool,
}

/// How a result's window is put in its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyFormat {
    /// Not at all.
    #[default]
    Text,
    /// `KEY@START/END`.
    Windowed,
    /// As Kafka Streams' windowed serdes write it.
    KafkaStreams,
}

impl OperatorKind {
    /// Whether what it emits depends on where its clock stands.
    pub(crate) fn heeds_watermark(&self, guest: Option<&Guest>) -> bool {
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
    /// What a call's accumulator is stored under. It must be the same in every release.
    pub fn accumulator_id(&self, call: &Call) -> u32 {
        use weir_model::expr::Aggregate::{Avg, Count, Guest, Sum};

        // Under retractions the other kinds keep every value, in another layout.
        let keeps_values = self.retracts && !matches!(call.aggregate, Count | Sum | Avg | Guest(_));
        murmur2::murmur2(call.id.as_bytes(), keeps_values.into())
    }
}

impl Lookup {
    pub fn has_state(&self) -> bool {
        self.grace.is_some() || self.retracts
    }
}

impl JoinKind {
    /// Whether a row of this side has a result even with no match.
    pub fn preserves(self, side: usize) -> bool {
        self == Self::Outer || (self == Self::Left && side == 0)
    }
}

impl Emit {
    pub fn mode(self) -> Option<Mode> {
        if let Self::Panes(trigger) = self { Some(trigger.mode) } else { None }
    }

    /// Whether each result replaces the last one of its key and window, as in a table.
    pub fn updates(self) -> bool {
        matches!(self, Self::Changes | Self::PerCommit) || self.mode() == Some(Mode::Accumulating)
    }
}
