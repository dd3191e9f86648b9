//! Gives records their topic's format, just before a sink.

use std::sync::Arc;

use anyhow::Result;

use super::builtin::{Cx, Stateless};
use crate::codec::{Buffers, TopicCodec};
use crate::expr::Guests;
use crate::format::Format;
use crate::operators::BlameRecord;
use crate::record::Record;

pub struct Encoder {
    pub codec: Arc<TopicCodec>,
    /// Of the values that come.
    pub format: Format,
    pub buffers: Buffers,
}

impl Stateless for Encoder {
    fn record(&mut self, record: Record<'_>, cx: &mut Cx<'_, '_>) -> Result<()> {
        let custom = &mut |json: &str| cx.guests.call(0, json.as_bytes());
        let encoded =
            self.codec.write(record, self.format, &mut self.buffers, custom).blame_record()?;
        cx.emit(encoded);
        Ok(())
    }
}
