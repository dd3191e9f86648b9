//! Joins. Every join emits rows of one form: an object with both sides under their names.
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

use weir_model::expr::{check_value, open_value};
use weir_model::record::check_size;
use weir_model::types::Format;
use weir_model::value::{Encoded, MemberName, ObjectBuilder, row};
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
    names: [MemberName; 2],
    buffer: Vec<u8>,
}

impl RowBuilder {
    fn new(join: Join) -> Self {
        Self {
            names: join.names.each_ref().map(|name| MemberName::new(name)),
            join,
            buffer: Vec::new(),
        }
    }

    fn kind(&self) -> JoinKind {
        self.join.kind
    }

    /// Refuses a value that could not be part of a row. A table's values were checked when they were
    /// stored.
    fn check(&self, side: usize, value: &[u8]) -> Result<()> {
        check_value(Some(value), self.join.formats[side])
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
        let sides = values.into_iter().zip(self.join.formats);
        let has_row = sides
            .clone()
            .any(|(value, format)| format == Format::Json && value.is_some_and(row::is_row));
        let mut object = ObjectBuilder::new(has_row, &mut self.buffer);
        for (name, (value, format)) in self.names.iter().zip(sides) {
            let object = object.name(name);
            match value {
                Some(checked) if format == Format::Json => {
                    Encoded::unchecked(checked).and_then(|side| object.copy(side))
                }
                _ => open_value(value, format).map(|side| object.value(&side)),
            }
            .blame_record()?;
        }
        let joined = object.finish();
        check_size("a joined row", joined.len()).blame_record()?;
        Ok(Some(joined))
    }
}
