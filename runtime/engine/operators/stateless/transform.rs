//! Filters, selects and re-keys.

use anyhow::Result;

use smallvec::SmallVec;
use weir_model::codec::{RecordPart, without_schema_ids};
use weir_model::expr::{FieldStats, Scratch};
use weir_model::record::{HeadersBuf, Record};
use weir_plan::{NullHandling, Transform};

use crate::operators::base::blame::BlameRecord;
use crate::operators::base::context::{MAIN_OUTPUT, OperatorContext};
use crate::operators::base::flow::{Change, Flow, Tag};
use crate::operators::base::guest_functions::GuestInstances;
use crate::operators::base::per_record::Stateless;

/// The header that carries a record's key from before a re-keying. Users see it only in dead letters.
pub const SAVED_KEY: &[u8] = b"weir-key";

pub struct Transformer {
    settings: Transform,
    scratch: Scratch,
    headers: HeadersBuf,
    /// The last input record was a [`Change::Replace`], and passed the filter.
    awaits_replacement: bool,
}

impl Transformer {
    pub fn new(settings: Transform) -> Self {
        Self {
            settings,
            scratch: Scratch::default(),
            headers: HeadersBuf::default(),
            awaits_replacement: false,
        }
    }
}

impl Stateless for Transformer {
    fn call_guests(&mut self, input: &Flow, guests: &mut GuestInstances) -> Result<()> {
        self.settings.projection.call_guests(input.records.iter(), &mut self.scratch, guests)
    }

    fn on_record(&mut self, record: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        let Transform { projection, nulls, saves_key, keeps_source, .. } = &self.settings;
        let mut result = match (record.value, nulls) {
            (None, NullHandling::Drop) => None,
            (None, NullHandling::Delete | NullHandling::Pass) => Some(record),
            _ => {
                let scratch = self.scratch.for_record(cx.cause.input);
                projection.apply(record, scratch, cx.guests).blame_record()?
            }
        };
        if *nulls == NullHandling::Delete {
            result = result.or(Some(Record { value: None, ..record }));
        }

        // If a replacement gets another key or is filtered out, its retraction becomes a plain one.
        let out = &mut cx.pass.outputs[MAIN_OUTPUT];
        if let Some(last) = out.len().checked_sub(1).filter(|_| self.awaits_replacement)
            && result.is_none_or(|result| result.key != out.records.get(last).key)
        {
            out.tags[last].change = Change::Retract;
        }
        let tag = cx.cause.tag;
        self.awaits_replacement = tag.change == Change::Replace && result.is_some();

        let Some(mut result) = result else { return Ok(()) };
        if !result.headers.is_empty() && !*saves_key {
            let rewritten = [
                (projection.has_key(), RecordPart::Key),
                (projection.has_select(), RecordPart::Value),
            ];
            let parts = SmallVec::<[_; 2]>::from_iter(
                rewritten.into_iter().filter_map(|(is, part)| is.then_some(part)),
            );
            result.headers = without_schema_ids(result.headers, &parts, &mut self.headers);
        } else if *saves_key {
            self.headers.set(record.headers);
            self.headers.push(SAVED_KEY, record.key);
            result.headers = self.headers.headers();
        }
        let source = if *keeps_source { tag.source } else { 0 };
        cx.push(MAIN_OUTPUT, result, Tag { source, ..tag });
        Ok(())
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.settings.projection.field_stats(&mut self.scratch)
    }
}

/// The record as it was before a [`Transformer`] that saves keys gave it a new key.
pub fn with_saved_key(record: Record<'_>) -> Record<'_> {
    match record.headers.split_last() {
        Some((headers, (SAVED_KEY, key))) => Record { key, headers, ..record },
        _ => record,
    }
}
