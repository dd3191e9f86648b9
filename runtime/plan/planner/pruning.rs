//! Finds the columns of each source that are read, so that the others need not be decoded.
//!
//! A column can be left out only if every path from the source leads to a `select` or an aggregate that does not read
//! it. Rows that are stored or repartitioned keep all their columns, since a later version may read them. The
//! exception is an aggregate's repartition, whose messages say which calls their rows were pruned for.

use std::collections::BTreeSet;

use super::graph::GraphVertex;
use crate::topology::inputs::{Extraction, InputKind};
use crate::topology::operators::OperatorKind;

/// Sets each source's `used_columns`, working back from the sinks.
pub fn mark_used_columns(vertices: &mut [GraphVertex]) {
    // What the readers of each vertex need of its rows. `None` is everything.
    let mut needed = vec![Some(BTreeSet::new()); vertices.len()];
    for (index, vertex) in vertices.iter_mut().enumerate().rev() {
        let downstream = needed[index].take();
        match vertex {
            GraphVertex::Operator(draft) => {
                let own = match &draft.kind {
                    OperatorKind::Transform(transform) => {
                        let projection = &transform.projection;
                        let passed_on = if projection.has_select() {
                            Some(BTreeSet::new())
                        } else {
                            downstream
                        };
                        union(passed_on, projection.columns_in_expressions())
                    }
                    OperatorKind::Aggregate(aggregate) => {
                        aggregate.columns_needed().map(BTreeSet::from_iter)
                    }
                    OperatorKind::Combine(_) | OperatorKind::Merge => downstream,
                    OperatorKind::Repartition(repartition) => {
                        downstream.filter(|_| repartition.sources.iter().all(|it| it.is_pruned))
                    }
                    _ => None,
                };
                for port in draft.from.iter().chain(&draft.seeds) {
                    needed[port.vertex] = union(needed[port.vertex].take(), own.clone());
                }
            }
            GraphVertex::Input(input) => {
                if let InputKind::Source(source) = &mut input.kind {
                    let extracted = match &source.extraction {
                        None => Some(Vec::new()),
                        Some(Extraction::Fields(extractor)) => Some(extractor.columns_read()),
                        Some(Extraction::Expressions(projection)) => {
                            projection.columns_in_expressions()
                        }
                    };
                    source.used_columns = union(downstream, extracted).map(Vec::from_iter);
                } else {
                    let sender = index - 1;
                    needed[sender] = downstream;
                }
            }
        }
    }
}

fn union(
    one: Option<BTreeSet<String>>,
    other: Option<impl IntoIterator<Item = String>>,
) -> Option<BTreeSet<String>> {
    Some(one?.into_iter().chain(other?).collect())
}
