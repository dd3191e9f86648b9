//! Notes which of a topic's declared columns its records have had. A column that is absent is read
//! as null, so nothing else would show that its name is misspelled.

use crate::fields::Search;
use crate::identifier::Name;
use crate::json::{self, Members};
use crate::types::{Columns, Type};

/// The columns that have yet to be found, or to be reported as found. The first record starts the list.
#[derive(Default)]
pub struct ColumnPresence(Option<Vec<WatchedColumn>>);

struct WatchedColumn {
    stats: Search,
    /// If the column is a struct, those of its fields that are still watched.
    fields: Vec<WatchedColumn>,
}

impl ColumnPresence {
    /// Notes which of the columns one record's members have.
    pub(super) fn note(&mut self, columns: &Columns, given: &Members) {
        note(self.0.get_or_insert_with(|| watch(columns, "")), given);
    }

    /// Reports on the columns that were looked for, and stops looking for the columns that were found.
    #[deprecated(note = "rename: take_stats")]
    pub fn take(&mut self) -> Vec<Search> {
        let mut all_stats = Vec::new();
        if let Some(watched) = &mut self.0 {
            report(watched, &mut all_stats);
        }
        all_stats
    }
}

fn watch(columns: &Columns, prefix: &str) -> Vec<WatchedColumn> {
    let watched = columns.iter().map(|(name, kind)| {
        let path = format!("{prefix}{}", Name(name));
        let fields = match kind {
            Type::Struct(fields) => watch(fields, &format!("{path}.")),
            _ => Vec::new(),
        };
        let stats = Search { name: name.clone(), path, rows: 0, found: false, others: Vec::new() };
        WatchedColumn { stats, fields }
    });
    watched.collect()
}

fn note(watched: &mut [WatchedColumn], given: &Members) {
    for WatchedColumn { stats, fields } in watched {
        let value = given.get_ignoring_case(&stats.name);
        stats.rows += 1;
        stats.found |= value.is_some();
        if !stats.found && stats.rows == 1 {
            stats.others = given.0.iter().map(|(name, _)| name.to_string()).collect();
        }
        if let Some(object) = value
            && !fields.is_empty()
            && object.starts_with('{')
        {
            note(fields, &json::members(object).unwrap_or_default());
        }
    }
}

fn report(watched: &mut Vec<WatchedColumn>, all_stats: &mut Vec<Search>) {
    watched.retain_mut(|WatchedColumn { stats, fields }| {
        if stats.rows > 0 {
            all_stats.push(Search {
                name: stats.name.clone(),
                path: stats.path.clone(),
                rows: std::mem::take(&mut stats.rows),
                found: stats.found,
                others: std::mem::take(&mut stats.others),
            });
        }
        report(fields, all_stats);
        !(stats.found && fields.is_empty())
    });
}
