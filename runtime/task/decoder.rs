//! Gives the records of a source or a table their key and time, and refuses those it cannot use.

use anyhow::{Result, bail, ensure};

use super::frozen::Counts;
use crate::expr::{Guests, Scratch};
use crate::operators::{Remark, Tally};
use crate::record::time::Millis;
use crate::record::{Record, check_size};
use crate::topology::{Input, Joined, Reading, Source};

/// Leaves room for windows and grace to be added, and no record can end time.
const LATEST: Millis = Millis::MAX / 2;

pub struct Decoder {
    pub source: Source,
    name: String,
    partitions: u32,
    key: Vec<u8>,
    scratch: Scratch,
    tally: Tally,
}

/// A source's expressions are compiled with no guest functions.
struct NoGuests;

impl Guests for NoGuests {
    fn call(&mut self, _: usize, _: &[u8]) -> Result<String> {
        bail!("a source cannot call a guest")
    }
}

impl Decoder {
    pub fn new(input: &Input, source: &Source) -> Self {
        let (key, scratch, tally) = Default::default();
        Self {
            source: source.clone(),
            name: input.name.clone(),
            partitions: input.partitions,
            key,
            scratch,
            tally,
        }
    }

    pub fn decode<'a>(
        &'a mut self,
        record: Record<'a>,
        partition: u32,
        now: Millis,
    ) -> Result<Record<'a>> {
        check_size("the record", record.size())?;
        let record = match &self.source.reading {
            None => record,
            Some(Reading::Fields(extractor)) => extractor.apply(record, &mut self.key)?,
            Some(Reading::Expressions(projection)) => {
                projection.apply(record, &mut self.scratch, &mut NoGuests)?.unwrap_or(record)
            }
        };
        check_size("the record with its key", record.size())?;
        let time = record.timestamp;
        ensure!(
            time <= LATEST,
            "its time, {time}, is millions of years ahead; times are in milliseconds"
        );
        ensure!(
            self.source.max_future.is_none_or(|future| time <= now.saturating_add(future)),
            "its time, {time}, is further ahead than the source's `max-future` allows"
        );
        if let Some(Joined { step, strict }) = &self.source.joined
            && record.partition(self.partitions, partition) != partition
        {
            ensure!(
                !strict,
                "its key is not on the partition where Java's murmur2 puts it, so step `{step}` would miss \
                 its matches; add `repartition = true` to `{}`",
                self.name
            );
            self.tally.add(Remark::Misplaced);
        }
        Ok(record)
    }

    /// Hands over what it has noticed since it last did.
    pub fn report(&mut self, counts: &mut Counts) {
        counts.remark(&self.name, std::mem::take(&mut self.tally));
        if let Some(Reading::Expressions(projection)) = &self.source.reading {
            counts.remarks.sight(&self.name, projection.sightings(&mut self.scratch));
        }
    }
}
