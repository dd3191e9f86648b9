//! Gives the records of a source or a table their value, key and time, and refuses unusable records.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, ensure};
use parking_lot::Mutex;

use weir_model::codec::{
    CodecBuffers, Encoding, RegistryOutage, SchemaPending, TopicCodec, UnusableSchema,
};
use weir_model::expr::{FieldStats, NoGuests, Scratch};
use weir_model::fields::LIKELY_SECONDS;
use weir_model::quota::OverQuota;
use weir_model::record::time::{self, Millis};
use weir_model::record::{HeadersBuf, Record, check_size};
use weir_model::value::Timestamp;
use weir_plan::{DEFAULT_MAX_FUTURE, Extraction, Input, Source};
use weir_sandbox::Journal;

use crate::operators::{Fatal, GuestInstances, GuestLauncher, SAVED_KEY};
use crate::task::counts::Counts;
use crate::task::setup::Setup;

/// The latest timestamp that a record may have. It leaves room for windows and grace to be added, and no
/// record can take a watermark to infinity.
const MAX_TIMESTAMP: Millis = Millis::MAX / 2;

/// Decodes the records of one source on one task, or those of a global table.
pub struct Decoder {
    pub source: Source,
    name: String,
    partitions: u32,
    /// Whether a record's own timestamp of 0 stands for none, as it does on Kafka.
    may_lack_timestamps: bool,
    /// Whether a record's own timestamp is refused if it looks like epoch seconds. It is not in scenarios and
    /// files, whose times are often small on purpose.
    refuses_seconds: bool,
    /// `None` if keys and values need no decoding.
    codec: Option<(Arc<TopicCodec>, Box<CodecBuffers>)>,
    /// Whether columns that nothing reads are decoded too.
    decodes_all: bool,
    /// The guest that decodes values, if one does.
    guest: GuestInstances,
    journal: Arc<Mutex<Journal>>,
    /// How many lines the guest has logged since the tenant was last charged.
    pub logged_lines: u64,
    /// Holds the key that was last taken from a value.
    key: Vec<u8>,
    /// Holds the headers of a record whose primary key is saved.
    headers: HeadersBuf,
    /// For the expressions that give a record its key and time.
    scratch: Scratch,
    /// For the expressions that give a deletion its key.
    deletion_scratch: Scratch,
}

/// A time as messages show it: in milliseconds, and as a date.
pub fn show_time(time: Millis) -> String {
    format!("{time} ({})", Timestamp::from_millis(time))
}

/// Whether an error of decoding is the record's fault, and so is handled by `on-error`. An outage of the
/// schema registry, for instance, says nothing of the record.
pub fn is_records_fault(error: &Error) -> bool {
    !(error.is::<SchemaPending>()
        || error.is::<RegistryOutage>()
        || error.is::<UnusableSchema>()
        || error.is::<Fatal>()
        || error.is::<OverQuota>())
}

impl Decoder {
    pub fn new(setup: &Setup, input: &Input, source: &Source, partition: u32) -> Self {
        let plain = Self::plain(input, source);
        let guest = source.guest.as_ref().map(|guest| {
            let (component, binding) =
                setup.bind_guest(&input.name, guest, partition, &plain.journal);
            GuestLauncher { component, binding, functions: guest.functions.clone() }
        });
        let codec = setup.codecs.decoders.get(&input.name).map(|codec| {
            let mut buffers = Box::<CodecBuffers>::default();
            buffers.allows_unchanged = source.is_table;
            buffers.keeps_original = source.keeps_original;
            codec.decode_only(source.used_columns.as_deref(), &mut buffers);
            (codec.clone(), buffers)
        });
        Self {
            codec,
            guest: GuestInstances::new(guest),
            may_lack_timestamps: setup.topics[&input.topic].may_lack_timestamps,
            refuses_seconds: !setup.is_throwaway,
            ..plain
        }
    }

    /// A decoder with no codec and no guest, which takes values as they come.
    pub fn plain(input: &Input, source: &Source) -> Self {
        Self {
            source: source.clone(),
            name: input.name.clone(),
            partitions: input.partitions,
            may_lack_timestamps: false,
            refuses_seconds: false,
            codec: None,
            decodes_all: false,
            guest: GuestInstances::new(None),
            journal: Arc::default(),
            logged_lines: 0,
            key: Vec::new(),
            headers: HeadersBuf::default(),
            scratch: Scratch::default(),
            deletion_scratch: Scratch::default(),
        }
    }

    /// Has every column decoded, or only those that are read. Returns whether that changes anything.
    pub fn set_decodes_all(&mut self, decodes_all: bool) -> bool {
        let (Some((codec, buffers)), Some(used)) = (&mut self.codec, &self.source.used_columns)
        else {
            return false;
        };
        let is_changed = std::mem::replace(&mut self.decodes_all, decodes_all) != decodes_all;
        if is_changed {
            codec.decode_only(Some(&used[..]).filter(|_| !decodes_all), buffers);
        }
        is_changed
    }

    /// Whether records may come out other than they went in.
    pub fn changes_records(&self) -> bool {
        self.codec.is_some() || self.source.extraction.is_some()
    }

    /// Returns the record as operators get it, or `None` for a record that means nothing here.
    pub fn decode<'a>(
        &'a mut self,
        mut record: Record<'a>,
        partition: u32,
        now: Millis,
    ) -> Result<Option<Record<'a>>> {
        check_size("the record", record.size())?;
        let mut is_deletion = false;
        if let Some((codec, buffers)) = &mut self.codec {
            // Debezium follows a deletion with a tombstone. The deletion has removed the row already, and the
            // tombstone has no value to take the row's key from.
            let is_debezium = codec.coding.value.encoding == Encoding::Debezium;
            if is_debezium && record.value.is_none() && self.source.key_extraction.is_some() {
                return Ok(None);
            }
            let guest = &mut self.guest;
            let mut call = |json: &str| {
                let answer = guest.convert(json);
                guest.end_batch(answer.is_ok());
                answer
            };
            // As in a step, only a second failure, on a new instance, is the record's fault.
            let read =
                codec.decode(record, buffers, &mut |json| call(json).or_else(|_| call(json)));
            if self.source.guest.is_some() {
                self.logged_lines += self.journal.lock().publish_lines(&self.name, partition);
            }
            (record, is_deletion) = read?;
        }
        let (reading, scratch) = if is_deletion {
            (&self.source.key_extraction, &mut self.deletion_scratch)
        } else {
            (&self.source.extraction, &mut self.scratch)
        };
        let extracted = match reading {
            None => Ok(record),
            Some(Extraction::Fields(extractor)) => extractor.apply(record, &mut self.key),
            Some(Extraction::Expressions(projection)) => projection
                .apply(record, scratch, &mut NoGuests)
                .map(|applied| applied.unwrap_or(record)),
        };
        let record = if self.source.saves_primary_key {
            self.headers.set(record.headers);
            self.headers.push(SAVED_KEY, record.key);
            // A deletion may have nothing but the primary key, by which its row is then found.
            let lacks_key = is_deletion
                && record.key.is_some()
                && (record.value.is_none() || extracted.is_err());
            let extracted = if lacks_key { Record { key: None, ..record } } else { extracted? };
            Record { headers: self.headers.headers(), ..extracted }
        } else {
            extracted?
        };
        check_size("the record with its key", record.size())?;
        let time = record.timestamp;
        ensure!(
            time <= MAX_TIMESTAMP,
            "its time, {time}, is millions of years ahead; times are in milliseconds, unless `time-unit` says otherwise"
        );
        let limit = self.source.max_future.unwrap_or(DEFAULT_MAX_FUTURE);
        // A scenario's wall clock starts in 1970, so the default limit also goes by the real time.
        let is_near = time <= now.saturating_add(limit)
            || (self.source.max_future.is_none() && time <= time::now() + limit);
        ensure!(
            is_near,
            "its time, {}, is further ahead than the source's `max-future` allows, which is {}; correct the \
             clock that wrote it or the source's `time-unit`, or raise `max-future` (in SQL, MAX_FUTURE)",
            show_time(time),
            humantime::format_duration(Duration::from_millis(limit.unsigned_abs()))
        );
        if let Some(step) = &self.source.timestamps_needed_by {
            ensure!(
                !(self.may_lack_timestamps && time == 0),
                "it has no timestamp, and step `{step}` needs one; take it from the value with `time`, and \
                 `time-unit` if need be"
            );
            ensure!(
                !(self.refuses_seconds && LIKELY_SECONDS.contains(&time)),
                "its timestamp, {time}, looks like epoch seconds; set `time = \"ROWTIME\"`, and say which \
                 unit it is in with `time-unit`"
            );
        }
        if let Some(step) = &self.source.murmur2_needed_by {
            // The topic's producers are at fault, so `on-error` must not drop most of the topic's records.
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

    /// Adds the field statistics and the guest's metrics since the last call to `counts`.
    pub fn move_counts_to(&mut self, counts: &mut Counts) {
        if let Some(Extraction::Expressions(projection)) = &self.source.extraction {
            counts.warnings.add_field_stats(&self.name, projection.field_stats(&mut self.scratch));
        }
        if let Some((_, buffers)) = &mut self.codec {
            let columns = buffers.presence.take_stats().into_iter().map(FieldStats::from);
            counts.warnings.add_field_stats(&self.name, columns.collect());
        }
        for (name, update) in self.journal.lock().take_metrics() {
            counts.add_metric(format!("{}.{name}", self.name), update);
        }
    }
}
