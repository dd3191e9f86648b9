//! Matches the members of an object to columns, or to a schema's fields.
//!
//! A member with exactly a column's name comes first. Failing that, one whose name differs only in case will do.
//! Of two members with one name, the later counts.

use anyhow::{Result, bail};
use smallvec::{SmallVec, smallvec};

use super::{Members, Value};
use crate::diagnostic::{excerpt, nearest};
use crate::identifier::FieldName;

/// How many members' names a [`NameMatcher`] remembers, and how long each may be.
const MAX_REMEMBERED: usize = 2000;
const MAX_REMEMBERED_BYTES: usize = 256;

#[derive(Clone, Copy)]
struct Match {
    column: usize,
    is_exact: bool,
}

pub fn eq_ignoring_case(one: &str, other: &str) -> bool {
    let upper = |name| str::chars(name).flat_map(char::to_uppercase);
    one.eq_ignore_ascii_case(other)
        || (!(one.is_ascii() && other.is_ascii()) && upper(one).eq(upper(other)))
}

/// Finds a member's column. It is most often at the member's own `position`.
#[inline]
fn find<C>(name: &str, position: usize, columns: &[(String, C)]) -> Option<Match> {
    let names = || columns.iter().map(|(own, _)| own);
    let exact = match columns.get(position) {
        Some((own, _)) if own == name => Some(position),
        _ => names().position(|own| own == name),
    };
    let column = exact.or_else(|| names().position(|own| eq_ignoring_case(own, name)))?;
    Some(Match { column, is_exact: exact.is_some() })
}

/// Moves each member to the place of the column that `find` gives it.
#[inline]
fn arrange<'a>(
    members: Members<'a>,
    count: usize,
    mut find: impl FnMut(usize, &str) -> Result<Option<Match>>,
) -> Result<Vec<Option<Value<'a>>>> {
    let mut found = Vec::from_iter((0..count).map(|_| None));
    let mut has_exact: SmallVec<[bool; 32]> = smallvec![false; count];
    for (position, (name, value)) in members.into_iter().enumerate() {
        if let Some(Match { column, is_exact }) = find(position, &name)?
            && (is_exact || !has_exact[column])
        {
            found[column] = Some(value);
            has_exact[column] = is_exact;
        }
    }
    Ok(found)
}

/// The value for each of the columns. Members that match no column are dropped.
pub fn match_names<'a, C>(
    members: Members<'a>,
    columns: &[(String, C)],
) -> Result<Vec<Option<Value<'a>>>> {
    arrange(members, columns.len(), |position, name| Ok(find(name, position, columns)))
}

/// Like [`match_names`], but refuses a member that matches none of the fields.
pub fn match_names_strictly<'a, C>(
    members: Members<'a>,
    fields: &[(String, C)],
) -> Result<Vec<Option<Value<'a>>>> {
    arrange(members, fields.len(), |position, name| {
        let found = find(name, position, fields);
        if found.is_none() {
            let near = nearest(name, fields.iter().map(|(own, _)| own.as_str()));
            let help = near.map_or("`select` only its fields".into(), |near| {
                format!("did you mean `{near}`?")
            });
            bail!("the schema has no field {}; {help}", excerpt(&FieldName(name).to_string()));
        }
        Ok(found)
    })
}

/// Matches the records of one topic to the same columns each time. Nearly every record has the names of the one
/// before it, in the same order, so the matcher remembers those.
#[derive(Default)]
pub struct NameMatcher(Vec<(String, Option<Match>)>);

impl NameMatcher {
    /// The index of the column for the member at `position`.
    #[inline]
    pub fn column<C>(
        &mut self,
        position: usize,
        name: &str,
        columns: &[(String, C)],
    ) -> Option<usize> {
        self.find(position, name, columns).map(|found| found.column)
    }

    /// A member for each of the columns, under the column's name. It is null if there was none.
    #[inline]
    pub fn align<'a, C>(
        &mut self,
        mut members: Members<'a>,
        columns: &'a [(String, C)],
    ) -> Result<Members<'a>> {
        let is_in_order = members.len() == columns.len()
            && (members.iter().enumerate()).all(|(position, (name, _))| {
                self.column(position, name, columns) == Some(position)
            });
        if is_in_order {
            members.iter_mut().zip(columns).for_each(|((own, _), (name, _))| *own = name.into());
            return Ok(members);
        }
        let values = arrange(members, columns.len(), |position, name| {
            Ok(self.find(position, name, columns))
        })?;
        let named = columns.iter().zip(values);
        Ok(named.map(|((name, _), value)| (name.into(), value.unwrap_or_default())).collect())
    }

    #[inline]
    fn find<C>(&mut self, position: usize, name: &str, columns: &[(String, C)]) -> Option<Match> {
        if let Some((known, found)) = self.0.get(position)
            && known == name
        {
            return *found;
        }
        let found = find(name, position, columns);
        if position <= self.0.len()
            && position < MAX_REMEMBERED
            && name.len() <= MAX_REMEMBERED_BYTES
        {
            self.0.truncate(position);
            self.0.push((name.into(), found));
        }
        found
    }
}
