//! Makes a record of each element of a row's arrays.

use anyhow::{Context, Result};

use weir_model::expr::{FieldStats, Scratch};
use weir_model::fields::FieldName;

use weir_model::record::{Record, check_size};
use weir_model::types::Format;
use weir_model::value::{Encoded, Value, row};
use weir_plan::Explode;

use crate::operators::base::blame::BlameRecord;
use crate::operators::base::context::OperatorContext;
use crate::operators::base::flow::Flow;
use crate::operators::base::guest_functions::GuestInstances;
use crate::operators::base::per_record::Stateless;

/// Several arrays are walked side by side, until the longest ends. A shorter array gives nulls.
pub struct Exploder {
    pub settings: Explode,
    pub scratch: Scratch,
}

impl Stateless for Exploder {
    fn call_guests(&mut self, input: &Flow, guests: &mut GuestInstances) -> Result<()> {
        self.settings.arrays.call_guests(input.records.iter(), &mut self.scratch, guests)
    }

    fn on_record(&mut self, record: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        self.explode(record, cx).blame_record()
    }

    fn field_stats(&mut self) -> Vec<FieldStats> {
        self.settings.arrays.field_stats(&mut self.scratch)
    }
}

impl Exploder {
    fn explode(&mut self, record: Record<'_>, cx: &mut OperatorContext<'_, '_>) -> Result<()> {
        let Some(value) = record.value else { return Ok(()) };
        let Explode { arrays, format, needed_columns: needed, .. } = &self.settings;
        let scratch = self.scratch.for_record(cx.cause.input);
        let computed = arrays.apply(record, scratch, cx.guests)?.and_then(|it| it.value);
        let computed = Encoded::unchecked(computed.unwrap_or(b"{}"))?.value()?.into_members()?;
        let is_row = *format == Format::Json && row::is_row(value);
        let whole =
            (*format == Format::Json).then(|| Encoded::unchecked(value).and_then(Encoded::value));
        let mut members = match whole {
            Some(Ok(whole)) if whole.is_object() => whole.into_members()?,
            _ => Vec::new(),
        };
        // Copying an array into the row of each of its elements would cost the square of its size.
        for (name, value) in &mut members {
            if needed.as_ref().is_some_and(|needed| needed.iter().all(|it| it != name)) {
                *value = Value::Null;
            }
        }

        let mut columns = Vec::new();
        for (name, array) in computed {
            let items = if array.is_null() { Ok(Vec::new()) } else { array.into_elements() };
            let items = items.with_context(|| format!("cannot explode `{}`", FieldName(&name)))?;
            let position =
                members.iter().rposition(|(own, _)| *own == name).unwrap_or(members.len());
            if position == members.len() {
                members.push((name, Value::Null));
            }
            columns.push((position, items.into_iter()));
        }

        let mut out = Vec::new();
        for _ in 0..columns.iter().map(|(_, items)| items.len()).max().unwrap_or(0) {
            for (position, items) in &mut columns {
                members[*position].1 = items.next().unwrap_or_default();
            }
            let object = Value::Object(members);
            if is_row {
                row::write(&object, &mut out);
            } else {
                out.clear();
                object.write_json(&mut out);
            }
            members = object.into_members()?;
            check_size("the row", out.len())?;
            cx.emit(Record { value: Some(&out), ..record });
            cx.check_size(0)?;
        }
        Ok(())
    }
}
