//! Compares what the two versions have sent, stored and failed on. In each pair the live one is first.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use parking_lot::Mutex;

use weir_model::record::{Batch, Record};
use weir_plan::OnError;
use weir_state::{Meaning, Shard, keys};

use super::recorder::{Fault, Outcome, Sent};
use super::report::{Example, ShadowReport, Subject, clip};

/// Of the keys and values of the entries that differ.
const MAX_DIFFERING_BYTES: usize = 16 << 20;

type Values = [Option<Vec<u8>>; 2];
type Differing = BTreeMap<Vec<u8>, Values>;

pub struct Findings {
    /// But for state, in which a difference may yet be undone.
    report: ShadowReport,
    /// By fork and changelog: the step, and the entries that differ at present.
    state: BTreeMap<(usize, String), (String, Differing)>,
    state_bytes: usize,
}

/// What one task has done since its last commit.
#[derive(Default)]
pub struct Passage {
    pub bytes: usize,
    sent: [Vec<Sent>; 2],
    cpu: [Duration; 2],
}

impl Passage {
    /// Takes what the outcome has sent.
    pub fn add(&mut self, side: usize, outcome: &mut Outcome) {
        self.bytes += outcome.sent.iter().map(|it| it.records.size()).sum::<usize>();
        self.sent[side].append(&mut outcome.sent);
        self.cpu[side] += outcome.cpu;
    }

    pub fn compare(self, findings: &Mutex<Findings>) {
        let mut keyed = IndexMap::<_, [Vec<Record>; 2], foldhash::fast::RandomState>::default();
        for (side, sent) in self.sent.iter().enumerate() {
            for Sent { to, records } in sent {
                records.iter().for_each(|record| {
                    keyed.entry((to, record.key)).or_default()[side].push(record)
                });
            }
        }
        let mut report = ShadowReport {
            outputs: keyed.values().map(|[live, _]| live.len() as u64).sum(),
            live_cpu_seconds: self.cpu[0].as_secs_f64(),
            candidate_cpu_seconds: self.cpu[1].as_secs_f64(),
            ..ShadowReport::default()
        };
        for ((to, key), sides) in keyed {
            for pair in mismatches(sides) {
                report.note(Subject::Output, to, || Example::new(key, describe(pair)));
            }
        }
        findings.lock().report.merge(report);
    }
}

fn contents<'a>(record: &Record<'a>) -> (Option<&'a [u8]>, i64, &'a [u8]) {
    (record.value, record.timestamp, record.headers.packed())
}

/// Pairs the records of one key that only one side has or, if there are none, those that are out of order.
fn mismatches<'a>(mut sides: [Vec<Record<'a>>; 2]) -> Vec<[Option<Record<'a>>; 2]> {
    if sides[0].iter().map(contents).eq(sides[1].iter().map(contents)) {
        return Vec::new();
    }
    let mut surplus = BTreeMap::<_, i64>::new();
    for (records, sign) in sides.iter().zip([1, -1]) {
        records.iter().for_each(|record| *surplus.entry(contents(record)).or_default() += sign);
    }
    if surplus.values().any(|&count| count != 0) {
        for (records, sign) in sides.iter_mut().zip([1, -1]) {
            records.retain(|record| {
                let left =
                    surplus.get_mut(&contents(record)).filter(|count| count.signum() == sign);
                left.map(|count| *count -= sign).is_some()
            });
        }
    }
    let pairs = (0..sides[0].len().max(sides[1].len()))
        .map(|at| sides.each_ref().map(|it| it.get(at).copied()));
    pairs.filter(|[a, b]| a.as_ref().map(contents) != b.as_ref().map(contents)).collect()
}

/// By their values, unless the difference lies elsewhere.
fn describe(pair: [Option<Record<'_>>; 2]) -> [Option<String>; 2] {
    let are_alike = matches!(pair, [Some(a), Some(b)] if a.value == b.value);
    pair.map(|record| {
        let Record { value, timestamp, headers, .. } = record?;
        let mut text = value.map_or("null".into(), clip);
        if are_alike {
            text += &format!(" at {timestamp}");
            text.extend(
                headers.iter().take(10).map(|(name, it)| {
                    format!(", {}: {}", clip(name), clip(it.unwrap_or_default()))
                }),
            );
        }
        Some(text)
    })
}

fn fate(Fault { error, policy, .. }: &Fault) -> String {
    let fate = match policy.topic() {
        Some(topic) => format!("sent to topic {topic}"),
        None if *policy == OnError::Skip => "skipped".into(),
        None => "stops the application".into(),
    };
    clip(format!("{fate}: {error}").as_bytes())
}

impl Findings {
    /// `report` has the differences that are known before any record.
    pub fn new(report: ShadowReport) -> Self {
        Self { report, state: BTreeMap::new(), state_bytes: 0 }
    }

    /// On one record or timer. Two failures agree if the same becomes of it.
    pub fn add_failures(&mut self, key: Option<&[u8]>, failures: [Option<Fault>; 2]) {
        self.report.live_failures += u64::from(failures[0].is_some());
        self.report.candidate_failures += u64::from(failures[1].is_some());
        let (step, shown) = match &failures {
            [Some(a), Some(b)] if a.policy != b.policy => (&a.step, [a, b].map(fate).map(Some)),
            [Some(one), None] | [None, Some(one)] => {
                (&one.step, failures.each_ref().map(|it| Some(clip(it.as_ref()?.error.as_bytes()))))
            }
            _ => return,
        };
        self.report.note(Subject::Failure, &format!("step `{step}`"), || Example::new(key, shown));
    }

    /// `shard` is the candidate's, which has yet to get its changes.
    pub fn add_changes(
        &mut self,
        (fork, changelog, step): (usize, &str, &str),
        changes: [&Batch; 2],
        shard: &Shard,
    ) -> Result<()> {
        let mut written = BTreeMap::<_, [Option<Option<&[u8]>>; 2]>::new();
        for (side, changes) in changes.into_iter().enumerate() {
            for change in changes.iter() {
                written.entry(change.key.unwrap_or_default()).or_default()[side] =
                    Some(change.value);
            }
        }
        let size = |key: &[u8], values: &Values| {
            100 + key.len() + values.iter().flatten().map(Vec::len).sum::<usize>()
        };
        let (_, differing) = self
            .state
            .entry((fork, changelog.into()))
            .or_insert_with(|| (step.into(), BTreeMap::new()));
        for (key, new) in written.into_iter().filter(|(key, _)| !keys::is_bookkeeping(key)) {
            let mut values =
                differing.remove(key).inspect(|old| self.state_bytes -= size(key, old));
            if new[0] == new[1] {
                continue;
            } else if values.is_none() {
                let agreed = shard.get(key, <[u8]>::to_vec)?;
                values = Some([agreed.clone(), agreed]);
            }
            let mut values = values.unwrap_or_default();
            values
                .iter_mut()
                .zip(new)
                .for_each(|(value, new)| _ = new.map(|new| *value = new.map(Vec::from)));
            if values[0] != values[1] {
                self.state_bytes += size(key, &values);
                differing.insert(key.into(), values);
            }
        }
        ensure!(
            self.state_bytes <= MAX_DIFFERING_BYTES,
            "over {} MiB of state differs",
            MAX_DIFFERING_BYTES >> 20
        );
        Ok(())
    }

    pub fn report(&self) -> ShadowReport {
        let mut report = self.report.clone();
        for (step, differing) in self.state.values() {
            for (key, values) in differing {
                let meaning = Meaning::of(key);
                let shown = || {
                    values.each_ref().map(|it| {
                        it.as_ref().map(|it| meaning.value(it).map_or("some".into(), clip))
                    })
                };
                report.note(Subject::State, &meaning.place(step), || {
                    Example::new(meaning.key.as_deref(), shown())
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
        let found =
            mismatches([live, candidate].map(|it| it.as_bytes().chunks(1).map(record).collect()));
        let found = found
            .into_iter()
            .map(|pair| describe(pair).map(|it| it.unwrap_or("-".into())).concat());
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
