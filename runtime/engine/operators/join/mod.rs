//! Joins. Every join emits rows of one form: a JSON object with both sides under their names.
//!
//! - `streams.rs`: a windowed join of two streams.
//! - `lookup.rs`: a join of a stream with a table, and any join with a global table.
//! - `tables.rs`: a join of two tables on their keys.
//! - `foreign_key.rs`: a join of two tables on a foreign key.
//! - This file: [`RowBuilder`], which writes the joined rows.

mod foreign_key;
mod lookup;
mod streams;
mod tables;

use anyhow::{Context, Result};

use weir_model::expr::write_as_json;
use weir_model::record::check_size;
use weir_model::types::Format;
use weir_plan::{Join, JoinKind};

use super::base::blame::BlameRecord;

pub use self::foreign_key::{Resolver, Responder, Subscriber};
pub use self::lookup::LookupJoin;
pub use self::streams::StreamJoiner;
pub use self::tables::TableJoiner;

const LEFT: usize = 0;
const RIGHT: usize = 1;

struct RowBuilder {
    join: Join,
    /// The JSON text that comes before each side's value.
    labels: [String; 2],
    buffer: Vec<u8>,
}

impl RowBuilder {
    fn new(join: Join) -> Self {
        let label =
            |side: usize, before| format!("{before}{}:", serde_json::json!(join.names[side]));
        Self { labels: [label(LEFT, '{'), label(RIGHT, ',')], join, buffer: Vec::new() }
    }

    fn kind(&self) -> JoinKind {
        self.join.kind
    }

    /// Refuses a value that could not be part of a row. A table's values were checked when they were
    /// stored.
    fn check(&mut self, side: usize, value: &[u8]) -> Result<()> {
        self.buffer.clear();
        write_as_json(Some(value), self.join.formats[side], &mut self.buffer)
            .with_context(|| format!("a record of `{}` cannot be joined", self.join.names[side]))
            .blame_record()
    }

    /// Joins the value `own` of `side` with the value `other` of the other side. Returns `None` if this
    /// kind of join has no row for them.
    fn row(
        &mut self,
        side: usize,
        own: Option<&[u8]>,
        other: Option<&[u8]>,
    ) -> Result<Option<&[u8]>> {
        let values = if side == LEFT { [own, other] } else { [other, own] };
        let gives_row = |side: usize| {
            values[side].is_some() && (values[1 - side].is_some() || self.kind().preserves(side))
        };
        if !(gives_row(LEFT) || gives_row(RIGHT)) {
            return Ok(None);
        }
        self.buffer.clear();
        for ((label, value), format) in self.labels.iter().zip(values).zip(self.join.formats) {
            self.buffer.extend_from_slice(label.as_bytes());
            match value {
                Some(json) if format == Format::Json => self.buffer.extend_from_slice(json),
                _ => write_as_json(value, format, &mut self.buffer).blame_record()?,
            }
        }
        self.buffer.push(b'}');
        check_size("a joined row", self.buffer.len()).blame_record()?;
        Ok(Some(&self.buffer))
    }
}
