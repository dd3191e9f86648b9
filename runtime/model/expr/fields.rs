//! The fields that some expressions use, and finding them in a value.
//!
//! The fields form a tree whose root is the value. An object is walked once, when the first of its
//! fields is wanted, and that walk finds them all. Each walk is tallied, so that a field that is
//! never there, and is probably misspelled, can be reported.

use std::borrow::Cow;

use anyhow::{Result, bail};
use smallvec::{SmallVec, smallvec};

use super::json;
use crate::diagnostic::suggest;
use crate::fields::{Name, Search};
use crate::json::{check_depth, for_each_member};

/// The field that is the whole value.
pub const ROOT: usize = 0;

/// How a field of unknown columns has fared.
#[derive(Clone, Debug, PartialEq)]
pub struct FieldStats {
    pub field: String,
    /// How many objects were searched for it.
    pub rows: u64,
    pub found: bool,
    /// If it was not found: the name that was probably meant, or the fields that are there.
    pub hint: Option<String>,
}

impl From<Search> for FieldStats {
    fn from(Search { name, path, rows, found, others }: Search) -> Self {
        let others = Vec::from_iter(others.iter().map(String::as_str));
        Self { field: path, rows, found, hint: (!found).then(|| suggest(&name, &others)) }
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    rows: u64,
    found: bool,
    hint: Option<String>,
}

#[derive(Debug, Default)]
struct Field {
    name: String,
    parent: usize,
    children: Vec<usize>,
    is_watched: bool,
}

#[derive(Debug)]
pub struct Fields {
    all: Vec<Field>,
    /// For each sighting, the fields that may hold it: one, or one on each side of a join.
    watches: Vec<Vec<usize>>,
}

impl Default for Fields {
    fn default() -> Self {
        Self { all: vec![Field::default()], watches: Vec::new() }
    }
}

impl Fields {
    pub fn child(&mut self, parent: usize, name: &str) -> usize {
        let known = self.all[parent].children.iter().find(|&&child| self.all[child].name == name);
        known.copied().unwrap_or_else(|| {
            let child = self.all.len();
            self.all.push(Field { name: name.into(), parent, ..Field::default() });
            self.all[parent].children.push(child);
            child
        })
    }

    pub fn watch(&mut self, fields: &[usize]) {
        fields.iter().for_each(|&field| self.all[field].is_watched = true);
        if !self.watches.iter().any(|watch| watch == fields) {
            self.watches.push(fields.into());
        }
    }

    /// The names of the fields that are directly in the value.
    pub fn columns(&self) -> Vec<String> {
        self.all[ROOT].children.iter().map(|&child| self.all[child].name.clone()).collect()
    }

    fn path(&self, field: usize) -> String {
        match &self.all[field] {
            Field { name, parent: ROOT, .. } => Name(name).to_string(),
            Field { name, parent, .. } => format!("{}.{}", self.path(*parent), Name(name)),
        }
    }

    /// Reports on the fields that were looked for, and starts the count again.
    pub fn field_stats(&self, tallies: &mut [Tally]) -> Vec<FieldStats> {
        let stats = |watch: &Vec<usize>| {
            let all = || watch.iter().filter_map(|&field| tallies.get(field));
            let found = all().any(|tally| tally.found);
            // A side of a join that was absent throughout may well have the field.
            let counts = all().map(|tally| tally.rows);
            let rows = if found { counts.max() } else { counts.min() }.filter(|&rows| rows > 0)?;
            let hints = all().filter(|_| !found).filter_map(|tally| tally.hint.as_ref());
            let hint = hints.min_by_key(|hint| !hint.ends_with('?')).cloned();
            let field = match watch[..] {
                [only] => self.path(only),
                _ => Name(&self.all[watch[0]].name).to_string(),
            };
            Some(FieldStats { field, rows, found, hint })
        };
        let field_stats = self.watches.iter().filter_map(stats).collect();
        tallies.iter_mut().for_each(|tally| (tally.rows, tally.found) = (0, false));
        field_stats
    }
}

#[derive(Clone, Copy, Default)]
struct Slot<'a> {
    json: Option<&'a str>,
    is_walked: bool,
}

/// The fields of one value, found as they are wanted.
pub struct Reader<'a, 's> {
    fields: &'a Fields,
    value: Option<&'a [u8]>,
    slots: SmallVec<[Slot<'a>; 8]>,
    tallies: &'s mut Vec<Tally>,
}

impl<'a, 's> Reader<'a, 's> {
    #[inline]
    pub fn new(fields: &'a Fields, value: Option<&'a [u8]>, tallies: &'s mut Vec<Tally>) -> Self {
        Self { fields, value, slots: smallvec![Slot::default(); fields.all.len()], tallies }
    }

    /// A field's valid JSON, or `None` if it is missing.
    pub fn get(&mut self, field: usize) -> Result<Option<&'a str>> {
        if field == ROOT {
            if let (None, Some(value)) = (self.slots[ROOT].json, self.value) {
                self.slots[ROOT].json = Some(json::check(json::utf8(value)?)?);
            }
        } else if !self.slots[self.fields.all[field].parent].is_walked {
            self.walk(field)?;
        }
        Ok(self.slots[field].json)
    }

    /// Whichever of the fields is there.
    pub fn either(&mut self, fields: &[usize]) -> Result<Option<&'a str>> {
        let mut found = None;
        for &field in fields {
            if let Some(json) = self.get(field)?
                && let Some((other, _)) = found.replace((field, json))
            {
                bail!(
                    "`{}` is ambiguous: both sides have it; write `{}` or `{}`",
                    Name(&self.fields.all[field].name),
                    self.fields.path(other),
                    self.fields.path(field)
                );
            }
        }
        Ok(found.map(|(_, json)| json))
    }

    pub fn hint(&self, field: usize) -> Option<&str> {
        self.tallies.get(field).filter(|tally| !tally.found)?.hint.as_deref()
    }

    /// Finds a field and its siblings.
    fn walk(&mut self, wanted: usize) -> Result<()> {
        let all = &self.fields.all;
        let parent = all[wanted].parent;
        let object = match (parent, self.value) {
            // The walk checks the syntax.
            (ROOT, Some(value)) => {
                let text = json::utf8(value)?;
                check_depth(text)?;
                Some(text.trim_ascii())
            }
            _ => self.get(parent)?,
        };
        if let Some(object) = object.filter(|&object| object != "null") {
            let (children, slots) = (&all[parent].children, self.slots.as_mut_slice());
            for_each_member(object, |name, member| {
                if let Some(&child) = children.iter().find(|&&child| all[child].name == name) {
                    slots[child].json = Some(member);
                }
            })
            .map_err(|_| json::not_an_object(object, &all[wanted].name))?;
            slots[parent].json = Some(object);
            self.tally(children, object);
        }
        self.slots[parent].is_walked = true;
        Ok(())
    }

    fn tally(&mut self, children: &[usize], object: &str) {
        let all = &self.fields.all;
        if self.tallies.len() < all.len() {
            self.tallies.resize_with(all.len(), Tally::default);
        }
        for &child in children.iter().filter(|&&child| all[child].is_watched) {
            let tally = &mut self.tallies[child];
            tally.rows += 1;
            tally.found |= self.slots[child].json.is_some();
            if !tally.found && tally.hint.is_none() {
                tally.hint = Some(hint(&all[child].name, object));
            }
        }
    }
}

#[cold]
fn hint(missing: &str, object: &str) -> String {
    let mut names = Vec::new();
    // The object has been walked once already, so this cannot fail.
    let _ = for_each_member(object, |name, _| names.push(name));
    let names: Vec<_> = names.iter().map(Cow::as_ref).collect();
    // A flattened export has `a.b` as one name.
    let is_dotted = |name: &&&str| name.strip_prefix(missing).is_some_and(|r| r.starts_with('.'));
    suggest(names.iter().find(is_dotted).unwrap_or(&missing), &names)
}
