//! Finds the fields that a step uses in a record's value.
//!
//! The fields form a tree whose root is the value. An object is scanned once, when the first of its fields is
//! needed, and that scan finds all of them. Each scan is counted, so that a field that is always missing, and
//! is probably misspelled, can be reported.

use anyhow::{Result, bail};
use smallvec::{SmallVec, smallvec};

use super::{ColumnStats, FieldName};
use crate::diagnostic::suggest_field;
use crate::value::{Encoded, Position};

/// The field that is the whole value.
pub const ROOT: usize = 0;

/// Statistics on the searches for one field, in values whose columns are not declared.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldStats {
    pub field: String,
    /// How many objects were searched for the field.
    pub rows: u64,
    pub found: bool,
    /// If the field was not found: the name that was probably meant, or the fields that do exist.
    pub hint: Option<String>,
}

impl From<ColumnStats> for FieldStats {
    fn from(ColumnStats { name, path, rows, found, other_fields: others }: ColumnStats) -> Self {
        let others = Vec::from_iter(others.iter().map(String::as_str));
        Self { field: path, rows, found, hint: (!found).then(|| suggest_field(&name, &others)) }
    }
}

/// One task's running statistics for one field.
#[derive(Debug, Default)]
pub struct FieldCounter {
    rows: u64,
    found: bool,
    hint: Option<String>,
}

#[derive(Clone, Debug, Default)]
struct FieldEntry {
    name: String,
    parent: usize,
    children: Vec<usize>,
    has_stats: bool,
}

/// The fields that a step's expressions use. A field is known by its index in `all`.
#[derive(Clone, Debug)]
pub struct FieldTree {
    all: Vec<FieldEntry>,
    /// For each [`FieldStats`], the fields that it covers: a single field, or one on each side of a join.
    stats_groups: Vec<Vec<usize>>,
}

impl Default for FieldTree {
    fn default() -> Self {
        Self { all: vec![FieldEntry::default()], stats_groups: Vec::new() }
    }
}

impl FieldTree {
    /// Returns the index of `parent`'s field with this name, and adds the field if it is new.
    pub fn child(&mut self, parent: usize, name: &str) -> usize {
        let known = self.all[parent].children.iter().find(|&&child| self.all[child].name == name);
        if let Some(&child) = known {
            return child;
        }
        let child = self.all.len();
        self.all.push(FieldEntry { name: name.into(), parent, ..FieldEntry::default() });
        self.all[parent].children.push(child);
        child
    }

    /// How many fields there are, counting the whole value.
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// Keeps statistics for a column that may be in any of `fields`.
    pub fn keep_stats(&mut self, fields: &[usize]) {
        for &field in fields {
            self.all[field].has_stats = true;
        }
        if !self.stats_groups.iter().any(|group| group == fields) {
            self.stats_groups.push(fields.into());
        }
    }

    /// The names of the fields that are directly in the value.
    pub fn columns(&self) -> Vec<String> {
        self.all[ROOT].children.iter().map(|&child| self.all[child].name.clone()).collect()
    }

    fn path(&self, field: usize) -> String {
        match &self.all[field] {
            FieldEntry { name, parent: ROOT, .. } => FieldName(name).to_string(),
            FieldEntry { name, parent, .. } => {
                format!("{}.{}", self.path(*parent), FieldName(name))
            }
        }
    }

    /// Returns the statistics of the fields that were searched for, and resets the counters.
    pub fn field_stats(&self, counters: &mut [FieldCounter]) -> Vec<FieldStats> {
        let stats = |group: &Vec<usize>| {
            let all = || group.iter().filter_map(|&field| counters.get(field));
            let found = all().any(|counter| counter.found);
            // A side of a join that was absent throughout may well have the field.
            let row_counts = all().map(|counter| counter.rows);
            let rows =
                if found { row_counts.max() } else { row_counts.min() }.filter(|&rows| rows > 0)?;
            let hints = all().filter(|_| !found).filter_map(|counter| counter.hint.as_ref());
            // A hint that ends in `?` suggests one name, which is more useful than a list of the fields.
            let hint = hints.min_by_key(|hint| !hint.ends_with('?')).cloned();
            let field = match group[..] {
                [only] => self.path(only),
                _ => FieldName(&self.all[group[0]].name).to_string(),
            };
            Some(FieldStats { field, rows, found, hint })
        };
        let field_stats = self.stats_groups.iter().filter_map(stats).collect();
        for counter in counters {
            counter.rows = 0;
            counter.found = false;
        }
        field_stats
    }
}

/// What has been found of one field in the current value.
#[derive(Clone, Copy, Default)]
struct Slot<'a> {
    value: Option<Encoded<'a>>,
    /// Whether the field's own children have been searched for.
    is_scanned: bool,
}

/// A [`Slot`] that does not borrow the value.
#[derive(Clone, Copy, Debug, Default)]
pub struct SavedField {
    position: Option<Position>,
    is_scanned: bool,
}

/// Finds the fields of one value on demand.
pub struct FieldReader<'a, 's> {
    fields: &'a FieldTree,
    value: Option<&'a [u8]>,
    slots: SmallVec<[Slot<'a>; 8]>,
    counters: &'s mut Vec<FieldCounter>,
}

impl<'a, 's> FieldReader<'a, 's> {
    #[inline]
    pub fn new(
        fields: &'a FieldTree,
        value: Option<&'a [u8]>,
        counters: &'s mut Vec<FieldCounter>,
    ) -> Self {
        Self { fields, value, slots: smallvec![Slot::default(); fields.all.len()], counters }
    }

    /// Returns a field's value, or `None` if the field is missing.
    #[inline]
    pub fn get(&mut self, field: usize) -> Result<Option<Encoded<'a>>> {
        if field == ROOT {
            if let (None, Some(value)) = (self.slots[ROOT].value, self.value) {
                self.slots[ROOT].value = Some(Encoded::new(value)?);
            }
        } else if !self.slots[self.fields.all[field].parent].is_scanned {
            self.scan(field)?;
        }
        Ok(self.slots[field].value)
    }

    /// Returns the value of whichever of `fields` exists. Fails if more than one exists.
    pub fn either_side(&mut self, fields: &[usize]) -> Result<Option<Encoded<'a>>> {
        let mut found = None;
        for &field in fields {
            if let Some(value) = self.get(field)?
                && let Some((other, _)) = found.replace((field, value))
            {
                bail!(
                    "`{}` is ambiguous: both sides have it; write `{}` or `{}`",
                    FieldName(&self.fields.all[field].name),
                    self.fields.path(other),
                    self.fields.path(field)
                );
            }
        }
        Ok(found.map(|(_, value)| value))
    }

    /// Writes down what has been found, for a later reader of the same value to [restore](Self::restore).
    pub fn save(&self, saved: &mut [SavedField]) {
        let value = self.value.unwrap_or_default();
        saved[ROOT].is_scanned = self.slots[ROOT].is_scanned;
        for (slot, saved) in self.slots.iter().zip(saved).skip(1) {
            saved.position = slot.value.map(|field| field.position_in(value));
            saved.is_scanned = slot.is_scanned;
        }
    }

    pub fn restore(&mut self, saved: &[SavedField]) -> Result<()> {
        let value = self.value.unwrap_or_default();
        for (slot, saved) in self.slots.iter_mut().zip(saved) {
            slot.value = saved.position.map(|position| position.open(value)).transpose()?;
            slot.is_scanned = saved.is_scanned;
        }
        Ok(())
    }

    pub fn hint(&self, field: usize) -> Option<&str> {
        self.counters.get(field).filter(|counter| !counter.found)?.hint.as_deref()
    }

    /// Finds a field and its siblings.
    fn scan(&mut self, wanted: usize) -> Result<()> {
        let all = &self.fields.all;
        let parent = all[wanted].parent;
        let object = match (parent, self.value) {
            // The scan below checks the syntax.
            (ROOT, Some(value)) => Some(Encoded::unchecked(value)?),
            _ => self.get(parent)?,
        };
        if let Some(object) = object.filter(|object| !object.is_null()) {
            let (children, slots) = (&all[parent].children, self.slots.as_mut_slice());
            object.for_each_member(&all[wanted].name, |name, member| {
                if let Some(&child) =
                    children.iter().find(|&&child| all[child].name.as_bytes() == name)
                {
                    slots[child].value = Some(member);
                }
            })?;
            slots[parent].value = Some(object);
            if !self.fields.stats_groups.is_empty() {
                self.count_scan(children, object);
            }
        }
        self.slots[parent].is_scanned = true;
        Ok(())
    }

    fn count_scan(&mut self, children: &[usize], object: Encoded) {
        let all = &self.fields.all;
        if self.counters.len() < all.len() {
            self.counters.resize_with(all.len(), FieldCounter::default);
        }
        for &child in children.iter().filter(|&&child| all[child].has_stats) {
            let counter = &mut self.counters[child];
            counter.rows += 1;
            counter.found |= self.slots[child].value.is_some();
            if !counter.found && counter.hint.is_none() {
                counter.hint = Some(hint(&all[child].name, object));
            }
        }
    }
}

/// Suggests which of the fields of `object` was meant by the name `missing`.
#[cold]
fn hint(missing: &str, object: Encoded) -> String {
    let names = object.member_names();
    let names = Vec::from_iter(names.iter().map(String::as_str));
    // A flattened export has `a.b` as one name.
    let is_dotted =
        |name: &&&str| name.strip_prefix(missing).is_some_and(|rest| rest.starts_with('.'));
    suggest_field(names.iter().find(is_dotted).unwrap_or(&missing), &names)
}
