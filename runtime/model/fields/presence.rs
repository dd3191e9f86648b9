//! Notes which of a topic's declared columns its records have had. A column that is absent is read
//! as null, so nothing else would show that its name is misspelled.

use super::name::Name;
use crate::json::{self, Members};
use crate::types::{Columns, Type};

/// The columns that have yet to be found, or to be reported as found.
#[derive(Default)]
pub struct Presence(Option<Vec<Watched>>);

/// How a column, or a field of a struct, has fared since the last report.
pub struct Search {
    pub name: String,
    /// The name, after those of the structs that hold it.
    pub path: String,
    /// How many objects were searched for it.
    pub rows: u64,
    pub found: bool,
    /// The fields of the first object that lacked it.
    pub others: Vec<String>,
}

struct Watched {
    search: Search,
    fields: Vec<Watched>,
}

impl Presence {
    pub(crate) fn note(&mut self, columns: &Columns, given: &Members) {
        note(self.0.get_or_insert_with(|| watch(columns, "")), given);
    }

    /// Reports on the columns that were looked for, and stops looking for those that were found.
    pub fn take(&mut self) -> Vec<Search> {
        let mut searches = Vec::new();
        self.0.iter_mut().for_each(|watched| take(watched, &mut searches));
        searches
    }
}

fn watch(columns: &Columns, prefix: &str) -> Vec<Watched> {
    let watched = columns.iter().map(|(name, kind)| {
        let path = format!("{prefix}{}", Name(name));
        let fields = match kind {
            Type::Struct(fields) => watch(fields, &format!("{path}.")),
            _ => Vec::new(),
        };
        let search = Search { name: name.clone(), path, rows: 0, found: false, others: Vec::new() };
        Watched { search, fields }
    });
    watched.collect()
}

fn note(watched: &mut [Watched], given: &Members) {
    for Watched { search, fields } in watched {
        let value = given.get_in_any_case(&search.name);
        search.rows += 1;
        search.found |= value.is_some();
        if !search.found && search.rows == 1 {
            search.others = given.0.iter().map(|(name, _)| name.to_string()).collect();
        }
        if let Some(object) = value.filter(|it| !fields.is_empty() && it.starts_with('{')) {
            note(fields, &json::members(object).unwrap_or_default());
        }
    }
}

fn take(watched: &mut Vec<Watched>, searches: &mut Vec<Search>) {
    watched.retain_mut(|Watched { search, fields }| {
        if search.rows > 0 {
            searches.push(Search {
                name: search.name.clone(),
                path: search.path.clone(),
                rows: std::mem::take(&mut search.rows),
                found: search.found,
                others: std::mem::take(&mut search.others),
            });
        }
        take(fields, searches);
        !(search.found && fields.is_empty())
    });
}
