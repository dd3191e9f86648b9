//! A global table: all of a topic, kept by every node for all its tasks to read.
//!
//! The topic is its own changelog. The offsets that a node has reached are entries in the node's copy, and
//! so are written together with the rows.

use anyhow::{Context, Result};
use parking_lot::Mutex;

use weir_log::{Fetched, Log, TopicPartition};
use weir_model::codec::fill_in_unchanged;
use weir_model::record::time::{self, Millis};
use weir_model::types::Format;
use weir_model::value::has_unchanged;
use weir_plan::{Input, OnError, Plan, Retention, Source};
use weir_state::keys::StoredNumber;
use weir_state::{Checkpoint, Shard, StateDb};

use super::{RecordLocator, Setup};
use crate::operators::{Fatal, SharedState, TableRows, Warning, WarningCounts};
use crate::task::counts::{Counts, is_failure_logged};
use crate::task::input::decoder::{Decoder, is_records_fault};

/// One node's copy of a global table.
pub struct GlobalTable {
    pub input: Input,
    state: SharedState,
    pub shard: Shard,
    /// Stands for the topic's id in the shard's checkpoint. It changes with the topic, and with how the topic's
    /// rows are read.
    identity: String,
    decoder: Mutex<Decoder>,
}

impl GlobalTable {
    /// Opens the node's copy, and empties it unless reading on from where it stopped can complete it.
    pub fn open(
        state: &StateDb,
        log: &dyn Log,
        setup: &Setup,
        (input, source): (&Input, &Source),
    ) -> Result<Self> {
        let info = &setup.topics[&input.topic];
        let name = shard_name(&setup.plan.group, input);
        let identity = format!("{} {} {}", info.id, source.format, source.decoding_fingerprint);
        let open = |may_keep: bool| {
            let (shard, _) = state.shard(&name, 0, |checkpoint| {
                may_keep
                    && checkpoint.topic_id == identity
                    && time::now().saturating_sub(checkpoint.current_at) < info.tombstone_retention
            })?;
            shard.set_budget(&setup.cache_budget);
            anyhow::Ok(Self {
                input: input.clone(),
                state: setup.open_state(shard.clone(), &input.topic),
                shard,
                identity: identity.clone(),
                decoder: Mutex::new(Decoder::new(setup, input, source, 0)),
            })
        };
        let kept = open(true)?;
        for (at, offset) in kept.offsets()? {
            let range = log.offset_range(&at)?;
            if offset.is_some_and(|offset| !(range.start..=range.end).contains(&offset)) {
                return open(false);
            }
        }
        Ok(kept)
    }

    /// Whether a shard is that of a global table which a plan does not have.
    pub fn is_unused(plan: &Plan, shard: &str) -> bool {
        shard.ends_with(".global")
            && plan.global_tables.iter().all(|input| shard_name(&plan.group, input) != shard)
    }

    /// Each partition, with the offset to read next if it has been read from.
    pub fn offsets(&self) -> Result<Vec<(TopicPartition, Option<i64>)>> {
        let offset = |partition| {
            Ok((
                TopicPartition::new(&self.input.topic, partition),
                self.state.lock().number(StoredNumber::Offset(partition))?,
            ))
        };
        (0..self.input.partitions).map(offset).collect()
    }

    pub fn rows(&self) -> TableRows {
        TableRows::new(self.state.clone(), Retention::default(), false)
    }

    /// Writes a fetch to the table. Every node reads the topic, so a record that fails is never dead-lettered.
    pub fn apply(
        &self,
        at: &TopicPartition,
        fetched: &Fetched,
        locate: Option<&RecordLocator>,
        counts: &mut Counts,
        now: Millis,
    ) -> Result<()> {
        let mut decoder = self.decoder.lock();
        let mut state = self.state.lock();
        let name = &self.input.name;
        let format = decoder.source.format;
        let mut filled = Vec::new();
        let mut warnings = WarningCounts::default();
        for (record, &offset) in fetched.records.iter().zip(&fetched.offsets) {
            let row = decoder.decode(record, at.partition, now).and_then(|row| {
                let Some(mut row) = row else { return Ok(None) };
                TableRows::check(row.value, format)?;
                if let Some(update) =
                    row.value.filter(|value| format == Format::Json && has_unchanged(value))
                {
                    let before = TableRows::loaded(&mut state, row)
                        .map_err(|error| Fatal(format!("{error:#}")))?;
                    fill_in_unchanged(update, before.as_deref(), &mut filled)?;
                    row.value = Some(&filled);
                }
                Ok(Some(row))
            });
            let row = row.with_context(|| {
                let place = locate.and_then(|locate| locate(at, offset));
                format!(
                    "table `{name}` failed on {}",
                    place.unwrap_or_else(|| format!("{at} offset {offset}"))
                )
            });
            match row {
                Ok(None) => {}
                Ok(Some(row)) if row.key.is_none() => warnings.add(Warning::NullKey),
                Ok(Some(row)) => TableRows::load(&mut state, row),
                Err(error) if self.input.on_error == OnError::Stop || !is_records_fault(&error) => {
                    state.end_batch(false);
                    return Err(error);
                }
                Err(error) => {
                    counts.failed += 1;
                    if is_failure_logged(counts.failed) {
                        tracing::warn!("skipped: {error:#}");
                    }
                }
            }
        }
        counts.read += fetched.records.len() as u64;
        counts.add_warnings(name, warnings);
        decoder.move_counts_to(counts);
        if let Some(offset) = fetched.next_offset() {
            state.set_number(StoredNumber::Offset(at.partition), offset);
        }
        state.end_batch(true);
        let checkpoint =
            Checkpoint { topic_id: self.identity.clone(), offset: 0, current_at: time::now() };
        self.shard.apply(&state.store.take_changes(), checkpoint).map(drop)
    }
}

fn shard_name(group: &str, input: &Input) -> String {
    format!("{group}.{}.global", input.name)
}
