//! Joins two tables on their keys.

use anyhow::Result;

use weir_model::record::Record;
use weir_plan::Join;

use super::{RIGHT, RowBuilder};
use crate::operators::base::context::OperatorContext;
use crate::operators::base::flow::Change;
use crate::operators::base::per_record::Stateless;
use crate::operators::table::TableRows;

/// Reads the updates of both tables, and looks each update's key up in the other table.
pub struct TableJoiner {
    row_builder: RowBuilder,
    tables: Vec<TableRows>,
    windowed: bool,
    buffer: Vec<u8>,
}

impl TableJoiner {
    pub fn new(join: Join, tables: Vec<TableRows>, windowed: bool) -> Self {
        Self { row_builder: RowBuilder::new(join), tables, windowed, buffer: Vec::new() }
    }
}

impl Stateless for TableJoiner {
    fn on_record(&mut self, update: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        let side = cx.side();
        let change = cx.cause.tag.change;
        // When one record changes both sides, only the left update gives a result.
        let other_write =
            self.tables[1 - side].just_written(update, self.windowed, cx.read_point())?;
        if change == Change::Stale || (side == RIGHT && other_write.is_some()) {
            return Ok(());
        }
        let other = self.tables[1 - side].latest(
            update,
            self.windowed,
            cx.read_point(),
            &mut self.buffer,
        )?;
        let is_preserved = self.row_builder.kind().preserves(side)
            && (update.value.is_some() || change == Change::Overwrite);
        let other_had_row = other_write == Some(true);
        if other.is_some() || other_had_row || is_preserved {
            let timestamp =
                other.map_or(update.timestamp, |other| other.timestamp.max(update.timestamp));
            let value =
                self.row_builder.row(side, update.value, other.and_then(|other| other.value))?;
            cx.emit(Record { value, timestamp, ..update });
        }
        Ok(())
    }
}
