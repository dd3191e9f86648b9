//! A step's `explode`.

use std::sync::Arc;

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{Parts, Projection, Shape, Text};
use weir_model::types::Format;

use super::guests::signatures;
use super::pipe::Pipe;
use super::{Owner, Planner, text};
use crate::topology::operators::{Explode, OperatorKind};
use crate::values::Arrays;

impl Planner<'_> {
    /// Adds the explode, and the step's last parts around it.
    pub(super) fn explode(
        &mut self,
        owner: &Owner,
        pipe: Pipe,
        arrays: &Spanned<Arrays>,
        Parts { filter, select, key, .. }: Parts<'_>,
        becomes_table: bool,
    ) -> Result<Pipe, Diagnostic> {
        let (mut before, mut after) =
            (Parts { filter, ..Parts::default() }, Parts { key, ..Parts::default() });
        let quoted: Vec<_>;
        let columns: Vec<_> = match arrays.get_ref() {
            Arrays::Named(all) => {
                after.select = select;
                all.iter().map(|(name, array)| (name.clone(), text(array))).collect()
            }
            Arrays::Columns(names) if names.iter().any(|name| name.contains('(')) => {
                return Err(Diagnostic::at(arrays, "this is not the name of a column").with_help(
                    "name an expression's elements, as in `explode = { NAME = \"EXPRESSION\" }`",
                ));
            }
            Arrays::Columns(names) => {
                before.select = select;
                quoted =
                    names.iter().map(|it| format!("\"{}\"", it.replace('"', "\"\""))).collect();
                let texts = quoted.iter().map(|text| Text { text, span: arrays.span() });
                names.iter().cloned().zip(texts).collect()
            }
        };

        let pipe = self.transform(owner, pipe, before, false)?;
        let names = Vec::from_iter(columns.iter().map(|(name, _)| name.clone()));
        let arrays = Arc::new(Projection::of_arrays(columns, &pipe.shape, &signatures(owner))?);
        let (shape, format) = (with_columns(&pipe.shape, &names), pipe.format());
        let explode = OperatorKind::Explode(Explode { names, arrays, format, needed: None });
        let exploded = Pipe { shape, ..self.add(owner, pipe, explode).into_stream() };

        let selects = after.select.is_some();
        let out = self.transform(owner, exploded.clone(), after, becomes_table)?;
        if selects && let OperatorKind::Transform(transform) = &self.writer(&out).kind {
            let needed = transform.projection.columns_read();
            if let OperatorKind::Explode(explode) = &mut self.writer(&exploded).kind {
                explode.needed = needed;
            }
        }
        Ok(out)
    }
}

/// The shape of a row once these columns are set in it.
fn with_columns(shape: &Shape, names: &[String]) -> Shape {
    let mut columns = match shape {
        Shape::Opaque(Format::Json) => return shape.clone(),
        Shape::Opaque(_) => Vec::new(),
        Shape::Object(columns) => columns.clone(),
        Shape::Joined(sides) => sides.to_vec(),
    };
    for name in names {
        let column = (name.clone(), Shape::Opaque(Format::Json));
        match columns.iter_mut().find(|(own, _)| own == name) {
            Some(own) => *own = column,
            None => columns.push(column),
        }
    }
    Shape::Object(columns)
}
