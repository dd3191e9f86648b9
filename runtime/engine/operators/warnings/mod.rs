//! What a user should hear of, although nothing failed: records that had no effect, and why.

pub(crate) mod lateness;

use std::collections::BTreeMap;

use weir_model::expr::FieldStats;
use weir_model::record::time::Millis;

use self::lateness::Lateness;

/// While an application runs, a field is reported missing only after this many records.
const PATIENCE_ROWS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warning {
    /// Late, and sent to the step's topic for such records.
    Diverted,
    LateForWindow,
    LateForJoin,
    LateForHistory,
    NullKey,
}

/// One node's remarks on one batch.
#[derive(Default)]
pub struct Tally(BTreeMap<Warning, Occurrences>);

#[derive(Clone, Debug, Default)]
struct Occurrences {
    count: u64,
    /// Empty unless the remark is of late records.
    lateness: Lateness,
}

impl Occurrences {
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.lateness.merge(other.lateness);
    }
}

/// By step or source.
#[derive(Clone, Debug, Default)]
pub struct Warnings {
    counts: BTreeMap<(String, Warning), Occurrences>,
    fields: BTreeMap<(String, String), Field>,
}

#[derive(Clone, Debug, Default)]
struct Field {
    rows: u64,
    found: bool,
    hint: Option<String>,
}

impl Tally {
    pub fn add(&mut self, warning: Warning) {
        self.0.entry(warning).or_default().count += 1;
    }

    /// `needed` is the least grace that would have taken the record in.
    pub fn add_late(&mut self, warning: Warning, needed: Millis) {
        let late = self.0.entry(warning).or_default();
        late.count += 1;
        late.lateness.add(needed);
    }

    pub fn late(&self) -> u64 {
        let late = self.0.range(..=Warning::LateForHistory);
        late.map(|(_, late)| late.count).sum()
    }
}

impl Warnings {
    pub fn count(&mut self, name: &str, tally: Tally) {
        for (warning, occurrences) in tally.0 {
            self.counts.entry((name.to_owned(), warning)).or_default().merge(occurrences);
        }
    }

    pub fn sight(&mut self, name: &str, field_stats: Vec<FieldStats>) {
        for FieldStats { field, rows, found, hint } in field_stats {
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
            .for_each(|(key, occurrences)| self.counts.entry(key).or_default().merge(occurrences));
        later.fields.into_iter().for_each(|(key, field)| self.merge_field(key, field));
    }

    /// The warnings, each with a name that stays the same until its count has grown tenfold.
    pub fn warnings(&self, has_ended: bool) -> impl Iterator<Item = (String, String)> {
        let counted = self.counts.iter().map(|((name, warning), occurrences)| {
            let digits = occurrences.count.checked_ilog10();
            (format!("{name} {warning:?} {digits:?}"), warning.explain(name, occurrences))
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
