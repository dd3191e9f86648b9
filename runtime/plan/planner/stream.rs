//! What the planner knows about the records at one point of the graph.

use weir_model::expr::Shape;
use weir_model::record::time::Millis;
use weir_model::types::Format;

use super::graph::Port;
use crate::topology::operators::Retention;
use crate::topology::windows::Windows;

/// The records at one point of the graph, like a `KStream` or a `KTable` while a topology is being built.
#[derive(Clone, Debug)]
pub struct PlannedStream {
    /// Where the records come from. There are several ports if this is a merge that no operator has read yet.
    pub ports: Vec<Port>,
    pub kind: StreamKind,
    pub shape: Shape,
    /// The windows that the records are results of.
    pub windows: Option<Windows>,
    pub partitions: u32,
    pub partitioning: Partitioning,
    /// The outputs of earlier processors that are assumed to keep their records' keys. If an operator comes
    /// to rely on `partitioning`, these outputs are checked at run time.
    pub key_preserving_outputs: Vec<Port>,
    /// The vertices of the sources whose Kafka timestamps are still these records' event times.
    pub timestamp_sources: Vec<usize>,
    /// Whether all the records come from inputs that are preloaded.
    pub is_preloaded: bool,
    /// How many records one record of a source can have become, by way of hopping windows.
    pub fan_out: i64,
    /// With `advance-when-idle`, how far the watermark stays behind the wall clock while the sources are
    /// idle.
    pub idle_lag: Option<Millis>,
    /// How long a store of these records, as a table, would keep them.
    pub retention: Retention,
    pub store_name: StoreName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// Each record stands by itself.
    Events,
    /// A record may retract an earlier record.
    Retracting,
    /// Each record replaces the last record of its key.
    Table,
}

/// Which partitions a key's records are on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Partitioning {
    /// A key's records may be on any partitions.
    Unknown,
    /// A key's records are all on one partition.
    ByKey {
        /// The vertices of the sources whose producers chose the partitions.
        sources: Vec<usize>,
        /// Whether some of the records were placed by a repartition, which uses murmur2.
        by_repartition: bool,
    },
}

/// The parts of the changelog's name that a stream gets, if it is stored as a table.
#[derive(Clone, Debug)]
pub struct StoreName {
    pub owner: String,
    pub suffix: String,
}

impl StoreName {
    pub fn new(owner: &str, suffix: &str) -> Self {
        Self { owner: owner.to_owned(), suffix: suffix.to_owned() }
    }
}

impl Partitioning {
    /// The partitioning of two streams together. This assumes that both put a key on the same partition.
    pub fn merge(self, other: Self) -> Self {
        match (self, other) {
            (
                Self::ByKey { sources, by_repartition },
                Self::ByKey { sources: other_sources, by_repartition: other_by_repartition },
            ) => Self::ByKey {
                sources: union(sources, other_sources),
                by_repartition: by_repartition || other_by_repartition,
            },
            _ => Self::Unknown,
        }
    }
}

impl PlannedStream {
    /// The vertex that writes the stream, which must not be a merge of several ports.
    pub fn vertex(&self) -> usize {
        self.ports[0].vertex
    }

    pub fn format(&self) -> Format {
        self.shape.format()
    }

    /// Whether this is a table with one row for each key, and not one for each key and window.
    pub fn is_unwindowed_table(&self) -> bool {
        self.kind == StreamKind::Table && self.windows.is_none()
    }

    pub fn is_keyed_over(&self, partitions: u32) -> bool {
        self.partitioning != Partitioning::Unknown && self.partitions == partitions
    }

    /// This stream with new keys, which say nothing about the partitions that its records are on.
    pub fn rekeyed(self) -> Self {
        Self {
            partitioning: Partitioning::Unknown,
            key_preserving_outputs: Vec::new(),
            ..self.into_stream()
        }
    }

    /// This stream, with its records no longer taken as a table's updates.
    pub fn into_stream(self) -> Self {
        let kind = if self.kind == StreamKind::Table { StreamKind::Events } else { self.kind };
        Self { kind, retention: Retention::default(), ..self }
    }

    /// The records of both streams. The result is never a table.
    pub fn merge(self, other: Self) -> Self {
        let partitioning = if self.partitions == other.partitions {
            self.partitioning.merge(other.partitioning)
        } else {
            Partitioning::Unknown
        };
        let shape = self.shape.merge(other.shape);
        let retracts = [self.kind, other.kind].contains(&StreamKind::Retracting);
        Self {
            ports: [self.ports, other.ports].concat(),
            kind: if retracts { StreamKind::Retracting } else { StreamKind::Events },
            shape,
            windows: self.windows.filter(|_| other.windows.is_some()),
            partitions: self.partitions.max(other.partitions),
            partitioning,
            key_preserving_outputs: union(
                self.key_preserving_outputs,
                other.key_preserving_outputs,
            ),
            timestamp_sources: union(self.timestamp_sources, other.timestamp_sources),
            is_preloaded: self.is_preloaded && other.is_preloaded,
            fan_out: self.fan_out.max(other.fan_out),
            idle_lag: self.idle_lag.zip(other.idle_lag).map(|(one, other)| one.max(other)),
            retention: Retention::default(),
            store_name: self.store_name,
        }
    }
}

fn union<T: PartialEq>(mut items: Vec<T>, more: Vec<T>) -> Vec<T> {
    for item in more {
        if !items.contains(&item) {
            items.push(item);
        }
    }
    items
}
