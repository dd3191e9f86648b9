//! Joins two tables on their keys.

use anyhow::Result;

use weir_model::record::Record;
use weir_plan::Join;

use super::{Joiner, RIGHT};
use crate::operators::base::flow::Change;
use crate::operators::base::per_record::{Cx, Stateless};
use crate::operators::table::Rows;

pub struct TableJoiner {
    joiner: Joiner,
    tables: Vec<Rows>,
    windowed: bool,
    buffer: Vec<u8>,
}

impl TableJoiner {
    pub fn new(join: Join, tables: Vec<Rows>, windowed: bool) -> Self {
        Self { joiner: Joiner::new(join), tables, windowed, buffer: Vec::new() }
    }
}

impl Stateless for TableJoiner {
    fn record(&mut self, update: Record<'_>, cx: &mut Cx<'_, '_>) -> Result<()> {
        let (side, change) = (cx.side(), cx.cause.tag.change);
        // When one record changes both sides, the left one speaks for both.
        let together = self.tables[1 - side].just_written(update, self.windowed, cx.moment())?;
        if change == Change::Stale || (side == RIGHT && together.is_some()) {
            return Ok(());
        }
        let other =
            self.tables[1 - side].latest(update, self.windowed, cx.moment(), &mut self.buffer)?;
        let stands_alone = self.joiner.kind().preserves(side)
            && (update.value.is_some() || change == Change::Overwrite);
        if other.is_some() || together == Some(true) || stands_alone {
            let timestamp =
                other.map_or(update.timestamp, |other| other.timestamp.max(update.timestamp));
            let value = self.joiner.row(side, update.value, other.and_then(|other| other.value))?;
            cx.emit(Record { value, timestamp, ..update });
        }
        Ok(())
    }
}
