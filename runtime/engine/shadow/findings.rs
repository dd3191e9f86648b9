//! Compares what the two versions have sent, stored and failed on.
//!
//! In each array of two, the live version's entry is first and the candidate's second.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use parking_lot::Mutex;

use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};
use weir_model::value::as_json;
use weir_plan::OnError;
use weir_state::changelog::ChangelogSettings;
use weir_state::{DecodedKey, Shard, Store, keys};

use super::event::{BatchResult, SentRecords, StepFailure};
use super::report::{Example, ShadowReport, Subject, clip};
use super::writes;

/// The index of each version in an array of two.
pub const LIVE: usize = 0;
pub const CANDIDATE: usize = 1;

/// The most memory for the keys and values of the state entries that differ.
const MAX_DIFFERING_BYTES: usize = 16 << 20;

/// The memory that a differing entry is charged for, beyond its key and values.
const ENTRY_OVERHEAD_BYTES: usize = 100;

/// The most headers that an example shows of one record.
const MAX_SHOWN_HEADERS: usize = 10;

/// Each version's value of one state entry, or `None` where the version has no such entry.
type EntryValues = [Option<Vec<u8>>; 2];

/// What a shadow has found on one node.
pub struct Findings {
    /// All findings but those about state, in which a difference may yet be undone.
    report: ShadowReport,
    /// The state that differs at present, by fork and changelog.
    stores: BTreeMap<(usize, String), StoreDifferences>,
    differing_bytes: usize,
}

struct StoreDifferences {
    step: String,
    /// The entries that differ, by key.
    entries: BTreeMap<Vec<u8>, EntryValues>,
}

/// What each version of one task has sent since the last commit, and the CPU time that it took.
#[derive(Default)]
pub struct CommitOutputs {
    pub bytes: usize,
    sent: [Vec<SentRecords>; 2],
    cpu: [Duration; 2],
}

impl CommitOutputs {
    /// Takes the records out of a batch's result. `side` is [`LIVE`] or [`CANDIDATE`].
    pub fn add(&mut self, side: usize, result: &mut BatchResult) {
        self.bytes += result.sent.iter().map(|sent| sent.records.size()).sum::<usize>();
        self.sent[side].append(&mut result.sent);
        self.cpu[side] += result.cpu;
    }

    /// Compares the records of each destination and key. The order among different keys does not count.
    pub fn compare(self, findings: &Mutex<Findings>) {
        let mut by_key = IndexMap::<_, [Vec<Record>; 2], foldhash::fast::RandomState>::default();
        for (side, sent) in self.sent.iter().enumerate() {
            for SentRecords { destination, records } in sent {
                for record in records.iter() {
                    by_key.entry((destination, record.key)).or_default()[side].push(record);
                }
            }
        }
        let mut report = ShadowReport {
            outputs: by_key.values().map(|[live, _]| live.len() as u64).sum(),
            live_cpu_seconds: self.cpu[LIVE].as_secs_f64(),
            candidate_cpu_seconds: self.cpu[CANDIDATE].as_secs_f64(),
            ..ShadowReport::default()
        };
        for ((destination, key), sides) in by_key {
            for pair in mismatches(sides) {
                report.add_difference(Subject::Output, destination, || {
                    Example::new(key, describe(pair))
                });
            }
        }
        findings.lock().report.merge(report);
    }
}

/// What is compared of a record beside its key: its value, its timestamp and its headers.
fn contents<'a>(record: &Record<'a>) -> (Option<&'a [u8]>, Millis, &'a [u8]) {
    (record.value, record.timestamp, record.headers.packed())
}

/// Pairs the records of one key that only one version has. If there are none, pairs the records that are out
/// of order.
fn mismatches<'a>(mut sides: [Vec<Record<'a>>; 2]) -> Vec<[Option<Record<'a>>; 2]> {
    if sides[LIVE].iter().map(contents).eq(sides[CANDIDATE].iter().map(contents)) {
        return Vec::new();
    }
    // How many more of each record the live version has than the candidate.
    const SIGNS: [i64; 2] = [1, -1];
    let mut surplus = BTreeMap::<_, i64>::new();
    for (records, sign) in sides.iter().zip(SIGNS) {
        for record in records {
            *surplus.entry(contents(record)).or_default() += sign;
        }
    }
    if surplus.values().any(|&count| count != 0) {
        // Each version keeps only its surplus records.
        for (records, sign) in sides.iter_mut().zip(SIGNS) {
            for record in std::mem::take(records) {
                if let Some(count) = surplus.get_mut(&contents(&record))
                    && count.signum() == sign
                {
                    *count -= sign;
                    records.push(record);
                }
            }
        }
    }
    let [live, candidate] = sides;
    let pairs = (0..live.len().max(candidate.len()))
        .map(|index| [live.get(index).copied(), candidate.get(index).copied()]);
    pairs.filter(|[a, b]| a.as_ref().map(contents) != b.as_ref().map(contents)).collect()
}

/// Shows two records by their values. If the values are equal, it adds their timestamps and headers.
fn describe(pair: [Option<Record<'_>>; 2]) -> [Option<String>; 2] {
    let have_same_value = matches!(pair, [Some(a), Some(b)] if a.value == b.value);
    pair.map(|record| {
        let Record { value, timestamp, headers, .. } = record?;
        let mut text = value.map_or("null".into(), clip);
        if have_same_value {
            text += &format!(" at {timestamp}");
            for (name, value) in headers.iter().take(MAX_SHOWN_HEADERS) {
                text += &format!(", {}: {}", clip(name), clip(value.unwrap_or_default()));
            }
        }
        Some(text)
    })
}

/// Shows an error together with what its `on-error` policy does.
fn describe_with_policy(StepFailure { error, policy, .. }: &StepFailure) -> String {
    let fate = match policy.topic() {
        Some(topic) => format!("sent to topic {topic}"),
        None if *policy == OnError::Skip => "skipped".into(),
        None => "stops the application".into(),
    };
    clip(format!("{fate}: {error}").as_bytes())
}

fn entry_size(key: &[u8], values: &EntryValues) -> usize {
    ENTRY_OVERHEAD_BYTES + key.len() + values.iter().flatten().map(Vec::len).sum::<usize>()
}

impl Findings {
    /// `report` has the differences that are known before any record.
    pub fn new(report: ShadowReport) -> Self {
        Self { report, stores: BTreeMap::new(), differing_bytes: 0 }
    }

    /// Compares each version's failure, if it had one, on one record or timer. Two failures agree if their
    /// `on-error` policies do.
    pub fn add_failures(&mut self, key: Option<&[u8]>, failures: [Option<StepFailure>; 2]) {
        if failures[LIVE].is_some() {
            self.report.live_failures += 1;
        }
        if failures[CANDIDATE].is_some() {
            self.report.candidate_failures += 1;
        }
        let (step, shown) = match &failures {
            [Some(live), Some(candidate)] if live.policy != candidate.policy => (
                &live.step,
                [Some(describe_with_policy(live)), Some(describe_with_policy(candidate))],
            ),
            [Some(live), None] => (&live.step, [Some(clip(live.error.as_bytes())), None]),
            [None, Some(candidate)] => {
                (&candidate.step, [None, Some(clip(candidate.error.as_bytes()))])
            }
            [Some(_), Some(_)] | [None, None] => return,
        };
        self.report.add_difference(Subject::Failure, &format!("step `{step}`"), || {
            Example::new(key, shown)
        });
    }

    /// Updates which of a store's entries differ, given each version's changes in one commit. `shard` is the
    /// candidate's, and must not have been given the candidate's changes yet.
    pub fn add_changes(
        &mut self,
        fork: usize,
        changelog: &str,
        step: &str,
        changes: [&Batch; 2],
        shard: &Shard,
    ) -> Result<()> {
        let store = self
            .stores
            .entry((fork, changelog.into()))
            .or_insert_with(|| StoreDifferences { step: step.into(), entries: BTreeMap::new() });
        let agreed = &mut Store::new(shard.clone(), ChangelogSettings::default());
        let written = writes::by_key(changes, store.entries.keys(), agreed)?;
        for (key, writes) in written.into_iter().filter(|(key, _)| !keys::is_bookkeeping(key)) {
            let key = &key[..];
            let differed = store.entries.remove(key);
            if let Some(values) = &differed {
                self.differing_bytes -= entry_size(key, values);
            }
            if writes[LIVE] == writes[CANDIDATE] {
                continue;
            }
            let mut values = match differed {
                Some(values) => values,
                // The versions agreed until this commit, so the candidate's old value is the live one's too.
                None => {
                    let agreed = agreed.get(key, <[u8]>::to_vec)?;
                    [agreed.clone(), agreed]
                }
            };
            for (value, write) in values.iter_mut().zip(writes) {
                if let Some(new) = write {
                    *value = new.map(Vec::from);
                }
            }
            if values[LIVE] != values[CANDIDATE] {
                self.differing_bytes += entry_size(key, &values);
                store.entries.insert(key.into(), values);
            }
        }
        ensure!(
            self.differing_bytes <= MAX_DIFFERING_BYTES,
            "over {} MiB of state differs",
            MAX_DIFFERING_BYTES >> 20
        );
        Ok(())
    }

    /// All findings, including the state that differs at present.
    pub fn report(&self) -> ShadowReport {
        let mut report = self.report.clone();
        for StoreDifferences { step, entries } in self.stores.values() {
            for (key, values) in entries {
                let meaning = DecodedKey::of(key);
                let show = |value: &Option<Vec<u8>>| {
                    value.as_ref().map(|value| {
                        meaning
                            .value(value)
                            .map_or("some".into(), |value| clip(as_json(value, &mut Vec::new())))
                    })
                };
                report.add_difference(Subject::State, &meaning.location(step), || {
                    Example::new(meaning.key.as_deref(), values.each_ref().map(show))
                });
            }
        }
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a record. Gives the pairs that differ, with `-` for none.
    fn pairs(live: &str, candidate: &str) -> String {
        let record = |value| Record { value: Some(value), ..Record::default() };
        let found = mismatches(
            [live, candidate].map(|text| text.as_bytes().chunks(1).map(record).collect()),
        );
        let found = found
            .into_iter()
            .map(|pair| describe(pair).map(|text| text.unwrap_or("-".into())).concat());
        Vec::from_iter(found).join(" ")
    }

    #[test]
    fn one_missing_record_is_one_difference_and_order_counts() {
        assert_eq!(pairs("abc", "abc"), "");
        assert_eq!(pairs("abcd", "acd"), "b-");
        assert_eq!(pairs("aab", "aaab"), "-a");
        assert_eq!(pairs("abc", "axc"), "bx");
        assert_eq!(pairs("abc", "acb"), "bc cb");
    }
}
