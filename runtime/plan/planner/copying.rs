//! Finds the sources whose values may reach a sink unchanged, so that the sink can copy their bytes.

use super::graph::GraphVertex;
use crate::topology::inputs::InputKind;
use crate::topology::operators::OperatorKind;

/// What becomes of a vertex's values. Where they go several ways, the last of these counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ValueUse {
    /// They are read, and other values are written in their place.
    Rewritten,
    /// A sink of Avro or Protobuf gets them as they are.
    Copied,
    /// They may be stored or sent to another task, where their original bytes would only take up room.
    Kept,
}

/// Sets each source's `keeps_original`, working back from the sinks.
pub fn mark_copied_sources(vertices: &mut [GraphVertex]) {
    let mut uses = vec![ValueUse::Rewritten; vertices.len()];
    for (index, vertex) in vertices.iter_mut().enumerate().rev() {
        match vertex {
            GraphVertex::Operator(draft) => {
                let own = match &draft.kind {
                    OperatorKind::Encode { coding, .. } if coding.has_copyable_values() => {
                        ValueUse::Copied
                    }
                    OperatorKind::Transform(it) if !it.projection.has_select() => uses[index],
                    OperatorKind::Merge => uses[index],
                    OperatorKind::Transform(_)
                    | OperatorKind::Encode { .. }
                    | OperatorKind::Sink(_) => ValueUse::Rewritten,
                    _ => ValueUse::Kept,
                };
                for port in draft.from.iter().chain(&draft.seeds) {
                    uses[port.vertex] = uses[port.vertex].max(own);
                }
            }
            GraphVertex::Input(input) => {
                if let InputKind::Source(source) = &mut input.kind {
                    source.keeps_original =
                        uses[index] == ValueUse::Copied && source.coding.has_copyable_values();
                }
            }
        }
    }
}
