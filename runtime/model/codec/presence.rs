//! Notes which of a topic's declared columns its records have had. A column that is absent is read
//! as null, so nothing else would show that its name is misspelled.

use crate::fields::ColumnStats;
use crate::identifier::FieldName;
use crate::types::{Columns, Type};
use crate::value::{Members, Value, eq_ignoring_case};

/// The columns that have yet to be found, or to be reported as found. The first record starts the list.
#[derive(Default)]
pub struct ColumnPresence(Option<Vec<WatchedColumn>>);

struct WatchedColumn {
    stats: ColumnStats,
    /// If the column is a struct, those of its fields that are still watched.
    fields: Vec<WatchedColumn>,
}

impl ColumnPresence {
    /// Notes which of the columns one record's members have.
    pub(super) fn note(&mut self, columns: &Columns, given: &Members) {
        note(self.0.get_or_insert_with(|| watch(columns, "")), given);
    }

    /// Reports on the columns that were looked for, and stops looking for the columns that were found.
    pub fn take_stats(&mut self) -> Vec<ColumnStats> {
        let mut all_stats = Vec::new();
        if let Some(watched) = &mut self.0 {
            report(watched, &mut all_stats);
        }
        all_stats
    }
}

fn watch(columns: &Columns, prefix: &str) -> Vec<WatchedColumn> {
    let watched = columns.iter().map(|(name, kind)| {
        let path = format!("{prefix}{}", FieldName(name));
        let fields = match kind {
            Type::Struct(fields) => watch(fields, &format!("{path}.")),
            _ => Vec::new(),
        };
        let stats = ColumnStats {
            name: name.clone(),
            path,
            rows: 0,
            found: false,
            other_fields: Vec::new(),
        };
        WatchedColumn { stats, fields }
    });
    watched.collect()
}

fn note(watched: &mut [WatchedColumn], given: &Members) {
    for WatchedColumn { stats, fields } in watched {
        if stats.found && fields.is_empty() {
            continue;
        }
        let value = given
            .iter()
            .find(|(name, _)| eq_ignoring_case(name, &stats.name))
            .map(|(_, value)| value);
        stats.rows += 1;
        stats.found |= value.is_some();
        if !stats.found && stats.rows == 1 {
            stats.other_fields = given.iter().map(|(name, _)| name.to_string()).collect();
        }
        if let Some(object) = value
            && !fields.is_empty()
            && !matches!(object, Value::Union(_))
            && object.is_object()
        {
            note(fields, &object.borrowed().into_members().unwrap_or_default());
        }
    }
}

fn report(watched: &mut Vec<WatchedColumn>, all_stats: &mut Vec<ColumnStats>) {
    watched.retain_mut(|WatchedColumn { stats, fields }| {
        if stats.rows > 0 {
            all_stats.push(ColumnStats {
                name: stats.name.clone(),
                path: stats.path.clone(),
                rows: std::mem::take(&mut stats.rows),
                found: stats.found,
                other_fields: std::mem::take(&mut stats.other_fields),
            });
        }
        report(fields, all_stats);
        !(stats.found && fields.is_empty())
    });
}
