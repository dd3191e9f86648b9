//! What a user should hear of, although nothing failed: records that had no effect, and why.

use std::collections::BTreeMap;

use crate::expr::Sighting;

/// While an application runs, a field is reported missing only after this many records.
const PATIENCE_ROWS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    /// Late, and sent to the step's topic for such records.
    Diverted,
    LateForWindow,
    LateForJoin,
    LateForHistory,
    NullKey,
    /// A source's key is not on the partition that murmur2 gives.
    Misplaced,
}

/// One node's remarks on one batch.
#[derive(Default)]
pub struct Tally(BTreeMap<Remark, u64>);

/// By step or source.
#[derive(Clone, Debug, Default)]
pub struct Remarks {
    counts: BTreeMap<(String, Remark), u64>,
    fields: BTreeMap<(String, String), Field>,
}

#[derive(Clone, Debug, Default)]
struct Field {
    rows: u64,
    found: bool,
    hint: Option<String>,
}

impl Tally {
    pub fn add(&mut self, remark: Remark) {
        *self.0.entry(remark).or_default() += 1;
    }

    pub fn late(&self) -> u64 {
        let late = self.0.range(..=Remark::LateForHistory);
        late.map(|(_, count)| count).sum()
    }
}

impl Remarks {
    pub fn count(&mut self, name: &str, tally: Tally) {
        for (remark, count) in tally.0 {
            *self.counts.entry((name.to_owned(), remark)).or_default() += count;
        }
    }

    pub fn sight(&mut self, name: &str, sightings: Vec<Sighting>) {
        for Sighting { field, rows, found, hint } in sightings {
            self.merge_field((name.to_owned(), field), Field { rows, found, hint });
        }
    }

    fn merge_field(&mut self, key: (String, String), later: Field) {
        let field = self.fields.entry(key).or_default();
        field.rows += later.rows;
        field.found |= later.found;
        field.hint = field.hint.take().or(later.hint);
    }

    pub fn add(&mut self, later: Self) {
        later
            .counts
            .into_iter()
            .for_each(|(key, count)| *self.counts.entry(key).or_default() += count);
        later.fields.into_iter().for_each(|(key, field)| self.merge_field(key, field));
    }

    /// Each with a name for it that stays the same as its count grows.
    pub fn warnings(&self, has_ended: bool) -> impl Iterator<Item = (String, String)> {
        let counted = self.counts.iter().map(|((name, remark), &count)| {
            (format!("{name} {remark:?}"), remark.explain(name, count))
        });
        let missing = self
            .fields
            .iter()
            .filter(move |(_, field)| !field.found && (has_ended || field.rows >= PATIENCE_ROWS));
        counted.chain(missing.map(|((name, field), Field { hint, .. })| {
            let hint = hint.as_deref().unwrap_or("check its spelling and case");
            let warning =
                format!("`{name}` never found the field `{field}`, and read it as null; {hint}");
            (format!("{name}.{field}"), warning)
        }))
    }
}

impl Remark {
    fn explain(self, name: &str, count: u64) -> String {
        match self {
            Self::Diverted => format!(
                "step `{name}` sent {count} late record(s) to its `late` topic; a longer `grace` would keep them"
            ),
            Self::LateForWindow => format!(
                "step `{name}` dropped {count} late record(s), whose windows had closed; to keep them, \
                 raise the window's `grace` or the source's `watermark-delay`, or set `late = \"TOPIC\"`"
            ),
            Self::LateForJoin => format!(
                "step `{name}` got {count} late record(s), whose matches may have been gone; raise the \
                 join's `grace` or the source's `watermark-delay`"
            ),
            Self::LateForHistory => format!(
                "`{name}` got {count} late record(s), older than a table's history; raise its `history`"
            ),
            Self::NullKey => format!(
                "`{name}` found no key in {count} record(s), which it could not group, store or match; \
                 check the source's `key`, or the step's `group-by` or `on`"
            ),
            Self::Misplaced => format!(
                "`{name}` has {count} record(s) that are not on the partition where Java's murmur2 puts \
                 their key; unless all that it is joined with is partitioned the same way, add \
                 `repartition = true` to it"
            ),
        }
    }
}
