//! Hands each record of a shared repartition to the step that it was sent for.

use anyhow::Result;

use weir_model::record::Record;

use crate::operators::base::context::OperatorContext;
use crate::operators::base::flow::Tag;
use crate::operators::base::per_record::Stateless;

pub struct Router;

impl Stateless for Router {
    fn on_record(&mut self, record: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        cx.push(cx.side(), record, Tag { source: 0, ..cx.cause.tag });
        Ok(())
    }
}
