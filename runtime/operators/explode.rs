//! Makes a record of each element of a row's arrays.

use anyhow::{Context, Result};

use super::builtin::{Cx, Stateless};
use crate::format::Name;
use crate::format::json::{self, Members};
use crate::record::Record;

/// Several arrays go side by side, for as long as the longest lasts.
pub struct Exploder {
    pub columns: Vec<String>,
}

impl Stateless for Exploder {
    fn record(&mut self, record: Record<'_>, cx: &mut Cx<'_, '_>) -> Result<()> {
        let Some(value) = record.value else { return Ok(()) };
        let Members(mut row) = json::members(json::check(str::from_utf8(value)?)?)?;
        let mut arrays = Vec::new();
        for (place, (name, value)) in row.iter().enumerate() {
            if *value != "null" && self.columns.iter().any(|column| column == name) {
                let items = json::elements(value)
                    .with_context(|| format!("cannot explode `{}`", Name(name)))?;
                arrays.push((place, items));
            }
        }
        let mut out = Vec::new();
        for index in 0..arrays.iter().map(|(_, items)| items.len()).max().unwrap_or(0) {
            for (place, items) in &arrays {
                row[*place].1 = items.get(index).unwrap_or(&"null");
            }
            let members = Members(row);
            out.clear();
            members.write(&mut out);
            row = members.0;
            cx.emit(Record { value: Some(&out), ..record });
            cx.check_size(0)?;
        }
        Ok(())
    }
}
