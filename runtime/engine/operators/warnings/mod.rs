//! What a user should hear of although nothing failed: records that had no effect, and why.
//!
//! This file counts the warnings and words them. `lateness.rs` works out what grace would have been enough.

pub(crate) mod lateness;

use std::collections::BTreeMap;

use weir_model::expr::FieldStats;
use weir_model::record::time::Millis;

use self::lateness::Lateness;

/// While an application runs, a field is reported missing only after this many records.
const MIN_ROWS_FOR_MISSING_FIELD: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warning {
    /// A late record that was sent to the step's `late` topic.
    Diverted,
    LateForWindow,
    LateForJoin,
    /// The last of the warnings about late records, which [`WarningCounts::late`] relies on.
    LateForHistory,
    NullKey,
}

/// One operator's warnings in one batch.
#[derive(Default)]
pub struct WarningCounts(BTreeMap<Warning, Occurrences>);

#[derive(Clone, Debug, Default)]
struct Occurrences {
    count: u64,
    /// Empty unless the warning is about late records.
    lateness: Lateness,
}

impl Occurrences {
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.lateness.merge(other.lateness);
    }
}

/// The warnings of many batches, by the name of the step or source.
#[derive(Clone, Debug, Default)]
pub struct Warnings {
    counts: BTreeMap<(String, Warning), Occurrences>,
    /// By the step's or source's name, and then the field's name.
    fields: BTreeMap<(String, String), FieldUse>,
}

/// In how many rows a step has looked for a field, and whether it has ever found the field.
#[derive(Clone, Debug, Default)]
struct FieldUse {
    rows: u64,
    found: bool,
    hint: Option<String>,
}

impl WarningCounts {
    pub fn add(&mut self, warning: Warning) {
        self.0.entry(warning).or_default().count += 1;
    }

    /// `needed` is the least grace that would have taken the record in.
    pub fn add_late(&mut self, warning: Warning, needed: Millis) {
        let late = self.0.entry(warning).or_default();
        late.count += 1;
        late.lateness.add(needed);
    }

    /// How many records were late, for any reason.
    pub fn late(&self) -> u64 {
        let late = self.0.range(..=Warning::LateForHistory);
        late.map(|(_, late)| late.count).sum()
    }
}

impl Warnings {
    /// Adds one batch's counts for the step or source `name`.
    pub fn add_counts(&mut self, name: &str, tally: WarningCounts) {
        for (warning, occurrences) in tally.0 {
            self.counts.entry((name.to_owned(), warning)).or_default().merge(occurrences);
        }
    }

    pub fn add_field_stats(&mut self, name: &str, field_stats: Vec<FieldStats>) {
        for FieldStats { field, rows, found, hint } in field_stats {
            self.merge_field((name.to_owned(), field), FieldUse { rows, found, hint });
        }
    }

    fn merge_field(&mut self, key: (String, String), later: FieldUse) {
        let field = self.fields.entry(key).or_default();
        field.rows += later.rows;
        field.found |= later.found;
        field.hint = field.hint.take().or(later.hint);
    }

    pub fn merge(&mut self, later: Self) {
        for (key, occurrences) in later.counts {
            self.counts.entry(key).or_default().merge(occurrences);
        }
        for (key, field) in later.fields {
            self.merge_field(key, field);
        }
    }

    /// Each warning as an id and a message. The id stays the same until the warning's count gains a digit,
    /// so that a caller can log each id once.
    pub fn messages(&self, has_ended: bool) -> impl Iterator<Item = (String, String)> {
        let counted = self.counts.iter().map(|((name, warning), occurrences)| {
            let digits = occurrences.count.checked_ilog10();
            (format!("{name} {warning:?} {digits:?}"), warning.explain(name, occurrences))
        });
        let missing = self.fields.iter().filter(move |(_, field)| {
            !field.found && (has_ended || field.rows >= MIN_ROWS_FOR_MISSING_FIELD)
        });
        counted.chain(missing.map(|((name, field), FieldUse { hint, .. })| {
            let hint = hint.as_deref().unwrap_or("check its spelling and case");
            let warning =
                format!("`{name}` never found the field `{field}`, and read it as null; {hint}");
            (format!("{name}.{field}"), warning)
        }))
    }
}

impl Warning {
    fn explain(self, name: &str, Occurrences { count, lateness }: &Occurrences) -> String {
        const KEPT: &str = "Except in a run on files, they are kept, and `weir late` prints them";
        let grace = lateness.grace_for_most();
        match self {
            Self::Diverted => format!(
                "step `{name}` sent {count} late record(s) to its `late` topic; a `grace` of {grace} would \
                 have taken in 99% of them"
            ),
            Self::LateForWindow => format!(
                "step `{name}` left out {count} late record(s), whose windows had closed; a `grace` of \
                 {grace} would have taken in 99% of them. {KEPT}"
            ),
            Self::LateForJoin => format!(
                "step `{name}` got {count} late record(s), whose matches may have been gone; a `grace` of \
                 {grace} would have taken in 99% of them. {KEPT}"
            ),
            Self::LateForHistory => format!(
                "`{name}` got {count} late record(s), older than a table's history; a `history` of {grace} \
                 would have taken in 99% of them. {KEPT}"
            ),
            Self::NullKey => format!(
                "`{name}` found no key in {count} record(s), which it could not group, store or match; \
                 check the source's `key`, or the step's `group-by` or `on`"
            ),
        }
    }
}
