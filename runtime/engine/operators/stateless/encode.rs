//! Gives records their topic's format, just before a sink.

use std::sync::Arc;

use anyhow::Result;

use weir_model::codec::{CodecBuffers, TopicCodec};
use weir_model::record::Record;
use weir_model::types::Format;

use crate::operators::base::blame::BlameRecord;
use crate::operators::base::context::OperatorContext;
use crate::operators::base::per_record::Stateless;

pub struct Encoder {
    pub codec: Arc<TopicCodec>,
    /// The format of the incoming values.
    pub format: Format,
    pub buffers: CodecBuffers,
}

impl Stateless for Encoder {
    fn on_record(&mut self, record: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        let custom = &mut |json: &str| cx.guests.convert(json);
        let encoded =
            self.codec.encode(record, self.format, &mut self.buffers, custom).blame_record()?;
        cx.emit(encoded);
        Ok(())
    }
}
