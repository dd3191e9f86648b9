//! Plans a step's `explode`.

use std::sync::Arc;

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{ExprText, Projection, ProjectionSpec, Shape};
use weir_model::types::Format;

use super::builder::Planner;
use super::graph::Owner;
use super::guests::signatures;
use super::stream::PlannedStream;
use super::transform::text;
use crate::topology::operators::{Explode, OperatorKind};
use crate::values::ExplodeClause;

impl Planner<'_> {
    /// Adds the explode, with the step's `remaining` clauses around it. `filter` goes before the explode, and
    /// `key` after. `select` goes before if the explode names its columns, and after if it names expressions.
    pub(super) fn explode(
        &mut self,
        owner: &Owner,
        input: PlannedStream,
        clause: &Spanned<ExplodeClause>,
        remaining: ProjectionSpec<'_>,
        becomes_table: bool,
    ) -> Result<PlannedStream, Diagnostic> {
        let ProjectionSpec { filter, select, key, .. } = remaining;
        let mut before = ProjectionSpec { filter, ..ProjectionSpec::default() };
        let mut after = ProjectionSpec { key, ..ProjectionSpec::default() };
        let quoted: Vec<_>;
        let columns: Vec<_> = match clause.get_ref() {
            ExplodeClause::Named(arrays) => {
                after.select = select;
                arrays.iter().map(|(name, array)| (name.clone(), text(array))).collect()
            }
            ExplodeClause::Columns(names) if names.iter().any(|name| name.contains('(')) => {
                return Err(Diagnostic::at(clause, "this is not the name of a column").with_help(
                    "name an expression's elements, as in `explode = { NAME = \"EXPRESSION\" }`",
                ));
            }
            ExplodeClause::Columns(names) => {
                before.select = select;
                quoted =
                    names.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\""))).collect();
                let texts = quoted.iter().map(|text| ExprText { text, span: clause.span() });
                names.iter().cloned().zip(texts).collect()
            }
        };

        let input = self.transform(owner, input, before, false)?;
        let names = Vec::from_iter(columns.iter().map(|(name, _)| name.clone()));
        let arrays = Arc::new(Projection::for_explode(columns, &input.shape, &signatures(owner))?);
        let shape = with_columns(&input.shape, &names);
        let format = input.format();
        let explode =
            OperatorKind::Explode(Explode { names, arrays, format, needed_columns: None });
        let exploded = PlannedStream { shape, ..self.add(owner, input, explode).into_stream() };

        let has_select = after.select.is_some();
        let output = self.transform(owner, exploded.clone(), after, becomes_table)?;
        // With a `select` after it, the explode copies only the columns that the transform reads.
        if has_select && let OperatorKind::Transform(transform) = &self.writer(&output)?.kind {
            let columns_read = transform.projection.columns_read();
            if let OperatorKind::Explode(explode) = &mut self.writer(&exploded)?.kind {
                explode.needed_columns = columns_read;
            }
        }
        Ok(output)
    }
}

/// The shape of a row once these columns are set in it.
fn with_columns(shape: &Shape, names: &[String]) -> Shape {
    let mut columns = match shape {
        Shape::Opaque(Format::Json) => return shape.clone(),
        Shape::Opaque(_) | Shape::Typed(_) => Vec::new(),
        Shape::Object(columns) => columns.clone(),
        Shape::Joined(sides) => sides.to_vec(),
    };
    for name in names {
        let column = (name.clone(), Shape::Opaque(Format::Json));
        match columns.iter_mut().find(|(existing, _)| existing == name) {
            Some(existing) => *existing = column,
            None => columns.push(column),
        }
    }
    Shape::Object(columns)
}
