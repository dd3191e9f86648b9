//! The graph of the whole application, before it is cut into subtopologies.
//!
//! The graph is a list of vertices in topological order, and a vertex is known by its index. The input that
//! reads a repartition comes right after the operator that writes it.

use std::sync::Arc;

use toml::Spanned;

use crate::topology::TableRef;
use crate::topology::inputs::Input;
use crate::topology::on_error::OnError;
use crate::topology::operators::{Emit, GuestSpec, OperatorKind};
use crate::topology::windows::WatermarkHold;

pub enum GraphVertex {
    Input(Input),
    Operator(OperatorDraft),
}

/// One output of one vertex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    pub vertex: usize,
    pub output: usize,
}

/// An operator that still refers to its streams and tables by vertex. It becomes an `OperatorSpec`.
pub struct OperatorDraft {
    pub owner: Owner,
    pub kind: OperatorKind,
    pub from: Vec<Port>,
    pub seeds: Vec<Port>,
    /// Here the number in a `TableRef::Operator` is the table's vertex.
    pub tables: Vec<TableRef>,
    /// The ports whose watermarks the operator's watermark follows. They are usually the same as `from`.
    pub watermark_from: Vec<Port>,
    pub output_count: usize,
    pub watermark_hold: Option<WatermarkHold>,
    pub changelog: Option<String>,
    pub shared_changelog: Option<String>,
    pub is_queryable: bool,
    /// Whether this operator, or any operator after it, uses its watermark.
    pub watermark_matters: bool,
}

impl OperatorDraft {
    /// An operator with one output and no state.
    pub fn new(owner: Owner, kind: OperatorKind, from: Vec<Port>) -> Self {
        Self {
            owner,
            kind,
            watermark_from: from.clone(),
            from,
            seeds: Vec::new(),
            tables: Vec::new(),
            output_count: 1,
            watermark_hold: None,
            changelog: None,
            shared_changelog: None,
            is_queryable: false,
            watermark_matters: false,
        }
    }
}

/// The source, table, step or sink of the manifest that a vertex is made for.
#[derive(Clone)]
pub struct Owner {
    pub name: String,
    pub on_error: OnError,
    pub guest: Option<Arc<GuestSpec>>,
    /// Where the manifest has the name.
    pub span: Spanned<()>,
}

/// Sets each operator's `watermark_matters`, working back from the sinks. An aggregate that cannot safely
/// emit once per commit is changed to emit every update.
pub fn propagate_watermark_use(vertices: &mut [GraphVertex]) {
    let mut matters_downstream = vec![false; vertices.len()];
    for (index, vertex) in vertices.iter_mut().enumerate().rev() {
        let draft = match vertex {
            GraphVertex::Operator(draft) => draft,
            GraphVertex::Input(input) => {
                if input.receiver().is_some() {
                    let sender = index - 1;
                    matters_downstream[sender] = matters_downstream[index];
                }
                continue;
            }
        };
        // A result that waits for a commit would reach later steps after the watermark that it should
        // precede. Windows other than sessions are safe: they hold that watermark back, and are emitted as
        // they close.
        if let OperatorKind::Aggregate(aggregate) = &mut draft.kind
            && aggregate.emit == Emit::PerCommit
            && aggregate.windows.is_none_or(|windows| windows.is_session())
            && matters_downstream[index]
        {
            aggregate.emit = Emit::Changes;
        }
        if matches!(draft.kind, OperatorKind::Combine(_)) && matters_downstream[index] {
            draft.kind = OperatorKind::Merge;
        }
        draft.watermark_matters =
            matters_downstream[index] || draft.kind.uses_watermark(draft.owner.guest.as_deref());
        if draft.watermark_matters {
            for port in &draft.from {
                matters_downstream[port.vertex] = true;
            }
        }
    }
}
