//! What the planner knows of the records at one point of the graph.

use weir_model::expr::Shape;
use weir_model::record::time::Millis;
use weir_model::types::Format;

use crate::topology::operators::Retention;
use crate::topology::windows::Windows;

/// One output of one vertex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    pub vertex: usize,
    pub output: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Stream,
    /// A stream in which a record may take back an earlier one.
    Retracting,
    Table,
}

/// Which partition a key's records are on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    /// On any.
    Scattered,
    /// On one: where the producers of these sources put them, and where Weir did.
    Keyed { sources: Vec<usize>, by_weir: bool },
}

#[derive(Clone, Debug)]
pub struct Pipe {
    /// More than one if it is a merge that no vertex has made yet.
    pub ports: Vec<Port>,
    pub kind: Kind,
    pub shape: Shape,
    /// The windows that its records are results of.
    pub windows: Option<Windows>,
    pub partitions: u32,
    pub placement: Placement,
    /// The outputs of processors that must keep their keys, if anything relies on these.
    pub trusted: Vec<Port>,
    /// The sources whose own timestamps these records still have.
    pub timed_by: Vec<usize>,
    pub preloaded: bool,
    /// How many records one record of a source can have become, by way of hopping windows.
    pub fan_out: Millis,
    /// With `advance-when-idle`, how far its clock then stays behind the wall clock.
    pub idle_lag: Option<Millis>,
    /// For a table: what a store of its rows keeps, and would be called.
    pub retention: Retention,
    pub store: (String, String),
}

impl Placement {
    /// It takes for granted that the two agree.
    pub fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Keyed { sources, by_weir }, Self::Keyed { sources: more, by_weir: too }) => {
                Self::Keyed { sources: union(sources, more), by_weir: by_weir || too }
            }
            _ => Self::Scattered,
        }
    }
}

impl Pipe {
    pub fn format(&self) -> Format {
        self.shape.format()
    }

    pub fn is_keyed_over(&self, partitions: u32) -> bool {
        self.placement != Placement::Scattered && self.partitions == partitions
    }

    /// The same records, with keys that say nothing of where they are.
    pub fn rekeyed(self) -> Self {
        Self { placement: Placement::Scattered, trusted: Vec::new(), ..self.into_stream() }
    }

    pub fn into_stream(self) -> Self {
        let kind = if self.kind == Kind::Table { Kind::Stream } else { self.kind };
        Self { kind, retention: Retention::default(), ..self }
    }

    /// The records of both, as a stream.
    pub fn merge(self, other: Self) -> Self {
        let placement = match self.partitions == other.partitions {
            true => self.placement.clone().merge(other.placement),
            false => Placement::Scattered,
        };
        let format = Some(self.format()).filter(|&format| format == other.shape.format());
        let retracts = [self.kind, other.kind].contains(&Kind::Retracting);
        Self {
            ports: [self.ports, other.ports].concat(),
            kind: if retracts { Kind::Retracting } else { Kind::Stream },
            shape: match self.shape {
                shape if shape == other.shape => shape,
                _ => Shape::Opaque(format.unwrap_or_default()),
            },
            windows: self.windows.filter(|_| other.windows.is_some()),
            partitions: self.partitions.max(other.partitions),
            placement,
            trusted: union(self.trusted, other.trusted),
            timed_by: union(self.timed_by, other.timed_by),
            preloaded: self.preloaded && other.preloaded,
            fan_out: self.fan_out.max(other.fan_out),
            idle_lag: self.idle_lag.zip(other.idle_lag).map(|(one, other)| one.max(other)),
            retention: Retention::default(),
            store: self.store,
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
