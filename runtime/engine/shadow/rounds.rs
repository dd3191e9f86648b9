//! Decides how many source records have been compared together with all that follows from them.
//!
//! A round takes the records that the live tasks have read so far, and waits until they are compared
//! and committed. What they sent then lies before the end offsets of the repartitions, so the round
//! waits until all before those offsets is compared and committed too, once for each repartition that a
//! record can pass on its way.
//! Each wait is for offsets that are fixed, so a round ends under steady input as well.

use std::collections::BTreeMap;
use std::ops::Range;

use super::coverage::{Coverage, CoveragePosition, EndOffsets};

pub struct Rounds {
    /// The most repartitions that one record can pass.
    depth: usize,
    /// The source records of the last round that has ended.
    records: u64,
    current: Option<Round>,
}

struct Round {
    /// The source records that the live tasks had read since the baseline when the round began.
    records: u64,
    repartitions_left: usize,
    /// What the round is waiting to have compared, by the partition's name.
    awaited: BTreeMap<String, Range<CoveragePosition>>,
}

impl Rounds {
    pub fn new(depth: usize) -> Self {
        Self { depth, records: 0, current: None }
    }

    /// Goes as far as the coverage of all nodes allows, and returns the records that are wholly
    /// compared. `end_offsets` asks the log, and gives `None` if the log does not answer.
    pub fn advance(
        &mut self,
        coverage: &Coverage,
        end_offsets: impl Fn() -> Option<EndOffsets>,
    ) -> u64 {
        let Some(baseline) = &coverage.baseline else { return self.records };
        let records = coverage.records.saturating_sub(baseline.records);
        loop {
            if self.current.is_none() && records > self.records {
                let counted = coverage.partitions.iter().filter_map(|(name, partition)| {
                    Some((name.clone(), partition.compared.first()?.start..partition.counted?))
                });
                self.current = Some(Round {
                    records,
                    repartitions_left: self.depth,
                    awaited: counted.collect(),
                });
            }
            let Some(round) = self.current.as_mut().filter(|round| round.has_finished(coverage))
            else {
                return self.records;
            };
            if round.repartitions_left == 0 {
                self.records = round.records;
                self.current = None;
                continue;
            }
            let Some(ends) = end_offsets() else { return self.records };
            let sent = ends.into_iter().map(|(name, end)| {
                let start = baseline.end_offsets.get(&name).copied().unwrap_or(0);
                (name, (start, 0)..(end, 0))
            });
            round.awaited = sent.filter(|(_, range)| !range.is_empty()).collect();
            round.repartitions_left -= 1;
        }
    }
}

impl Round {
    fn has_finished(&self, coverage: &Coverage) -> bool {
        self.awaited.iter().all(|(name, range)| {
            coverage.partitions.get(name).is_some_and(|partition| partition.has_finished(range))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shadow::coverage::{Baseline, PartitionCoverage};

    fn done(offsets: Range<i64>) -> PartitionCoverage {
        let end = Some((offsets.end, 0));
        let mut partition = PartitionCoverage {
            compared_with_timers: end,
            committed_with_timers: end,
            ..PartitionCoverage::default()
        };
        partition.add_compared((offsets.start, 0)..(offsets.end, 0));
        partition
    }

    /// Five records of a source are compared. The repartition ended at 10 when the shadow began.
    fn with_repartition(repartition: PartitionCoverage) -> Coverage {
        let source = PartitionCoverage { counted: Some((5, 0)), ..done(0..5) };
        let end_offsets = [("repartition".into(), 10)].into();
        Coverage {
            baseline: Some(Baseline { nodes: [].into(), records: 0, end_offsets }),
            records: 5,
            partitions: [("source".into(), source), ("repartition".into(), repartition)].into(),
            ..Coverage::default()
        }
    }

    fn ends_at(offset: i64) -> impl Fn() -> Option<EndOffsets> {
        move || Some([("repartition".into(), offset)].into())
    }

    #[test]
    fn a_round_waits_for_the_repartition_but_not_for_later_input() {
        let mut rounds = Rounds::new(1);
        assert_eq!(rounds.advance(&with_repartition(done(10..11)), ends_at(12)), 0);
        assert_eq!(rounds.advance(&with_repartition(done(10..12)), ends_at(99)), 5);
    }

    #[test]
    fn a_gap_a_due_timer_or_an_open_commit_keeps_records_uncounted() {
        for repartition in [
            done(11..12),
            PartitionCoverage { compared_with_timers: Some((11, 3)), ..done(10..12) },
            PartitionCoverage { committed_with_timers: None, ..done(10..12) },
        ] {
            assert_eq!(Rounds::new(1).advance(&with_repartition(repartition), ends_at(12)), 0);
        }
    }
}
