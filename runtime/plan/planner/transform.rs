//! Plans the stateless clauses of a step: `filter`, `group-by`, `select` and `key`.

use std::sync::Arc;

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{ExprText, Projection, ProjectionSpec};

use super::builder::Planner;
use super::graph::Owner;
use super::guests::signatures;
use super::stream::{PlannedStream, StreamKind};
use crate::manifest::document::{ColumnExpressions, Step};
use crate::topology::operators::{NullHandling, OperatorKind, Transform};
use crate::values::StringList;

impl Planner<'_> {
    /// Adds a transform that applies `parts`, unless they are all empty. `becomes_table` says that the step
    /// goes on to make a table of the output.
    pub(super) fn transform(
        &mut self,
        owner: &Owner,
        input: PlannedStream,
        parts: ProjectionSpec<'_>,
        becomes_table: bool,
    ) -> Result<PlannedStream, Diagnostic> {
        let rekeys = !parts.key.is_empty();
        if !rekeys && parts.filter.is_none() && parts.select.is_none() && parts.time.is_none() {
            return Ok(input);
        }
        let summary = summarize(&parts);
        let identity = parts.identity(&signatures(owner))?;
        let projection = Arc::new(Projection::compile(parts, &input.shape, &signatures(owner))?);
        let shape = projection.shape().clone();
        let nulls = if projection.key_reads_value() {
            NullHandling::Drop
        } else if rekeys {
            NullHandling::Evaluate
        } else if input.kind == StreamKind::Table {
            NullHandling::Delete
        } else if becomes_table {
            NullHandling::Pass
        } else {
            NullHandling::Evaluate
        };
        let transform = Transform {
            projection,
            summary,
            identity,
            nulls,
            saves_key: false,
            keeps_source: false,
        };
        let output =
            PlannedStream { shape, ..self.add(owner, input, OperatorKind::Transform(transform)) };
        Ok(if rekeys { output.rekeyed() } else { output })
    }

    /// Applies a step's `filter` and `group-by`, ahead of its aggregate, processor or repartition. With
    /// `saves_key`, records carry their old keys along.
    pub(super) fn filter_and_group(
        &mut self,
        owner: &Owner,
        step: &Step,
        input: PlannedStream,
        saves_key: bool,
    ) -> Result<PlannedStream, Diagnostic> {
        let parts = ProjectionSpec {
            filter: step.filter.as_ref().map(text),
            key: texts(&step.group_by),
            key_needs_all: step.group_nulls.as_ref().is_some_and(|setting| !setting.get_ref()),
            ..ProjectionSpec::default()
        };
        let vertices_before = self.vertices.len();
        let output = self.transform(owner, input, parts, false)?;
        if self.vertices.len() > vertices_before
            && let OperatorKind::Transform(transform) = &mut self.writer(&output)?.kind
        {
            transform.keeps_source = step.process.is_some();
            transform.saves_key = saves_key;
        }
        Ok(output)
    }
}

/// The lines that `weir check` shows for a transform.
fn summarize(parts: &ProjectionSpec<'_>) -> Vec<String> {
    let clauses = [
        ("filter", Vec::from_iter(parts.filter.iter().map(|filter| filter.text))),
        ("select", parts.select.iter().flatten().map(|(name, _)| name.as_str()).collect()),
        ("key by", parts.key.iter().map(|key| key.text).collect()),
        ("time", parts.time.iter().map(|time| time.text).collect()),
    ];
    clauses
        .iter()
        .filter(|(_, items)| !items.is_empty())
        .map(|(clause, items)| format!("{clause} {}", items.join(", ")))
        .collect()
}

/// An expression of the manifest, in the form that the expression compiler takes.
pub(super) fn text(expression: &Spanned<String>) -> ExprText<'_> {
    ExprText { text: expression.get_ref(), span: expression.span() }
}

pub(super) fn texts(list: &Option<StringList>) -> Vec<ExprText<'_>> {
    list.iter().flat_map(StringList::iter).map(text).collect()
}

pub(super) fn named_texts(columns: &ColumnExpressions) -> Vec<(String, ExprText<'_>)> {
    columns.get_ref().iter().map(|(name, expression)| (name.clone(), text(expression))).collect()
}
