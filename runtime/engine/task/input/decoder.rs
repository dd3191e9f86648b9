//! Gives the records of a source or a table their value, key and time, and refuses those it cannot use.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use parking_lot::Mutex;

use weir_model::codec::{Buffers, Encoding, Outage, Pending, TopicCodec, Unusable};
use weir_model::expr::{FieldStats, Guests, Scratch};
use weir_model::fields::LIKELY_SECONDS;
use weir_model::quota::OverQuota;
use weir_model::record::time::{self, Millis};
use weir_model::record::{Record, check_size};
use weir_plan::{DEFAULT_MAX_FUTURE, Input, Reading, Source};
use weir_sandbox::Journal;

use crate::operators::{Fatal, Functions, Launcher};
use crate::task::frozen::Counts;
use crate::task::pipeline::stage::bind;
use crate::task::setup::Setup;

/// Leaves room for windows and grace to be added, and no record can end time.
const LATEST: Millis = Millis::MAX / 2;

pub struct Decoder {
    pub source: Source,
    name: String,
    partitions: u32,
    /// Records' own timestamps are as any Kafka producer wrote them: perhaps none, or in seconds.
    checks_timestamps: bool,
    codec: Option<(Arc<TopicCodec>, Box<Buffers>)>,
    /// The guest that decodes values, if one does.
    guest: Functions,
    journal: Arc<Mutex<Journal>>,
    /// How many it has logged since this was last taken.
    pub lines: u64,
    key: Vec<u8>,
    scratch: [Scratch; 2],
}

/// A source's expressions are compiled with no guest functions.
struct NoGuests;

impl Guests for NoGuests {
    fn call(&mut self, _: usize, _: &[u8]) -> Result<String> {
        bail!("a source cannot call a guest")
    }
}

/// A time as a message gives it.
pub fn show_time(time: Millis) -> String {
    jiff::Timestamp::from_millisecond(time)
        .map_or_else(|_| time.to_string(), |it| format!("{time} ({it})"))
}

/// Whether an error of decoding says nothing of the record.
pub fn is_hindrance(error: &Error) -> bool {
    error.is::<Pending>()
        || error.is::<Outage>()
        || error.is::<Unusable>()
        || error.is::<Fatal>()
        || error.is::<OverQuota>()
}

impl Decoder {
    pub fn new(setup: &Setup, (input, source): (&Input, &Source), partition: u32) -> Self {
        let plain = Self::plain(input, source);
        let guest = source.guest.as_ref().map(|guest| {
            let (component, binding) = bind(setup, (&input.name, guest), partition, &plain.journal);
            Launcher { component, binding, functions: guest.functions.clone() }
        });
        let codec = setup.codecs.decoders.get(&input.name).map(|it| (it.clone(), Box::default()));
        let checks_timestamps = setup.topics[&input.topic].may_lack_timestamps;
        Self { codec, guest: Functions::new(guest), checks_timestamps, ..plain }
    }

    /// One that takes values as they come.
    pub fn plain(input: &Input, source: &Source) -> Self {
        let (key, scratch, journal) = Default::default();
        Self {
            source: source.clone(),
            name: input.name.clone(),
            partitions: input.partitions,
            checks_timestamps: false,
            codec: None,
            guest: Functions::new(None),
            journal,
            lines: 0,
            key,
            scratch,
        }
    }

    /// Whether records may come out other than they went in.
    pub fn changes_records(&self) -> bool {
        self.codec.is_some() || self.source.reading.is_some()
    }

    /// None for a record that means nothing here.
    pub fn decode<'a>(
        &'a mut self,
        mut record: Record<'a>,
        partition: u32,
        now: Millis,
    ) -> Result<Option<Record<'a>>> {
        check_size("the record", record.size())?;
        let mut is_deletion = false;
        if let Some((codec, buffers)) = &mut self.codec {
            // The event before it has deleted the row, whose key this tombstone does not have.
            let is_debezium = codec.coding.value.encoding == Encoding::Debezium;
            if is_debezium && record.value.is_none() && self.source.keying.is_some() {
                return Ok(None);
            }
            let (guest, journal, name) = (&mut self.guest, &self.journal, &self.name);
            let mut call = |json: &str| {
                let answer = guest.call(0, json.as_bytes());
                guest.end_batch(answer.is_ok());
                answer
            };
            // As in a step, only a second failure, on a new instance, is the record's.
            let read = codec.read(record, buffers, &mut |json| call(json).or_else(|_| call(json)));
            if self.source.guest.is_some() {
                self.lines += journal.lock().publish_lines(name, partition);
            }
            (record, is_deletion) = read?;
        }
        let (reading, scratch) = match (&mut self.scratch, is_deletion) {
            ([scratch, _], false) => (&self.source.reading, scratch),
            ([_, scratch], true) => (&self.source.keying, scratch),
        };
        let record = match reading {
            None => record,
            Some(Reading::Fields(extractor)) => extractor.apply(record, &mut self.key)?,
            Some(Reading::Expressions(projection)) => {
                projection.apply(record, scratch, &mut NoGuests)?.unwrap_or(record)
            }
        };
        check_size("the record with its key", record.size())?;
        let time = record.timestamp;
        ensure!(
            time <= LATEST,
            "its time, {time}, is millions of years ahead; times are in milliseconds, unless `time-unit` says otherwise"
        );
        let limit = self.source.max_future.unwrap_or(DEFAULT_MAX_FUTURE);
        // A scenario's wall clock starts in 1970, which the default limit does not hold against it.
        let is_near = time <= now.saturating_add(limit)
            || (self.source.max_future.is_none() && time <= time::now() + limit);
        ensure!(
            is_near,
            "its time, {}, is further ahead than the source's `max-future` allows, which is {}; correct the \
             clock that wrote it or the source's `time-unit`, or raise `max-future` (in SQL, MAX_FUTURE)",
            show_time(time),
            humantime::format_duration(Duration::from_millis(limit.unsigned_abs()))
        );
        if let Some(step) =
            self.source.timestamps_needed_by.as_ref().filter(|_| self.checks_timestamps)
        {
            ensure!(
                time != 0,
                "it has no timestamp, and step `{step}` needs one; take it from the value with `time`, and \
                 `time-unit` if need be"
            );
            ensure!(
                !LIKELY_SECONDS.contains(&time),
                "its timestamp, {time}, looks like epoch seconds; set `time = \"ROWTIME\"`, and say which \
                 unit it is in with `time-unit`"
            );
        }
        if let Some(step) = &self.source.murmur2_needed_by {
            // The topic's producers are at fault, so `on-error` must not drop most of its records.
            ensure!(
                record.partition(self.partitions, partition) == partition,
                Fatal(format!(
                    "its key is not on the partition where Java's murmur2 puts it, so step `{step}` could miss its \
         matches; add `repartition = true` to `{}`, or `copartitioned = true` if that step's inputs \
         are all topics with the same partitioner",
                    self.name
                ))
            );
        }
        Ok(Some(Record { value: record.value.filter(|_| !is_deletion), ..record }))
    }

    /// Hands over what it has noticed since it last did.
    pub fn report(&mut self, counts: &mut Counts) {
        if let Some(Reading::Expressions(projection)) = &self.source.reading {
            counts.warnings.sight(&self.name, projection.field_stats(&mut self.scratch[0]));
        }
        if let Some((_, buffers)) = &mut self.codec {
            let columns = buffers.presence.take().into_iter().map(FieldStats::from);
            counts.warnings.sight(&self.name, columns.collect());
        }
        for (name, update) in self.journal.lock().take_metrics() {
            counts.measure(format!("{}.{name}", self.name), update);
        }
    }
}
