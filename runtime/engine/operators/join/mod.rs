//! Joins. Each writes rows of one form: a JSON object with both sides under their names.

mod foreign_key;
mod lookup;
mod streams;
mod tables;

use anyhow::{Context, Result};

pub use foreign_key::{Resolver, Responder, Subscriber};
pub use lookup::LookupJoin;
pub use streams::StreamJoiner;
pub use tables::TableJoiner;
use weir_model::expr::write_as_json;
use weir_model::record::check_size;
use weir_model::types::Format;
use weir_plan::{Join, JoinKind};

use super::base::blame::BlameRecord;

const LEFT: usize = 0;
const RIGHT: usize = 1;

struct Joiner {
    join: Join,
    /// What comes before each side's value.
    labels: [String; 2],
    buffer: Vec<u8>,
}

impl Joiner {
    fn new(join: Join) -> Self {
        let label =
            |side: usize, before| format!("{before}{}:", serde_json::json!(join.names[side]));
        Self { labels: [label(LEFT, '{'), label(RIGHT, ',')], join, buffer: Vec::new() }
    }

    fn kind(&self) -> JoinKind {
        self.join.kind
    }

    /// Refuses a value that could not be part of a row. A table's have been checked.
    fn check(&mut self, side: usize, value: &[u8]) -> Result<()> {
        self.buffer.clear();
        write_as_json(Some(value), self.join.formats[side], &mut self.buffer)
            .with_context(|| format!("a record of `{}` cannot be joined", self.join.names[side]))
            .blame_record()
    }

    /// The row for a value of `side` and one of the other, or none if this kind of join has none.
    fn row(
        &mut self,
        side: usize,
        own: Option<&[u8]>,
        other: Option<&[u8]>,
    ) -> Result<Option<&[u8]>> {
        let values = if side == LEFT { [own, other] } else { [other, own] };
        let stands = |side: usize| {
            values[side].is_some() && (values[1 - side].is_some() || self.kind().preserves(side))
        };
        if !(stands(LEFT) || stands(RIGHT)) {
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
