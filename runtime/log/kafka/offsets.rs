//! Reads groups' offsets and members, with a client that does nothing else.
//!
//! librdkafka's request needs care. It crashes on a client that is not a consumer if the coordinator
//! has moved, it never forgets a coordinator, and it aborts the process if it times out and is then
//! served. So it is given no timeout to speak of, and a client that fails it is replaced.

use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rdkafka::bindings as c;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaType};
use rdkafka::{ClientConfig, Offset};

use super::admin::{GLANCE, ask, error_code, failure, list, set_timeout};
use super::raw::{self, ListEntry, Owned, Queue};
use super::settings::KafkaSettings;
use crate::{Committed, TopicPartition, Unavailable};

/// The most that librdkafka allows a request.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Offsets(Mutex<Option<Arc<Asker>>>);

struct Asker {
    /// The client's log lines and connection errors.
    notices: Queue,
    client: Client,
}

impl Offsets {
    fn asker(&self, settings: &KafkaSettings, group: &str) -> Result<Arc<Asker>> {
        let mut known = self.0.lock();
        let open = || Asker::new(&settings.onlooker(group)).map(Arc::new);
        let asker = known.take().map_or_else(open, Ok)?;
        Ok(known.insert(asker).clone())
    }

    /// Each member's instance id, if it is a static member.
    pub fn members(&self, settings: &KafkaSettings, group: &str) -> Result<Vec<Option<String>>> {
        let asker = self.asker(settings, group)?;
        let members = asker.members(group).inspect_err(|_| self.replace(&asker));
        members.with_context(|| format!("cannot describe group `{group}`"))
    }

    fn replace(&self, failed: &Arc<Asker>) {
        self.0.lock().take_if(|known| Arc::ptr_eq(known, failed));
    }
    /// None while they cannot be known, but soon will be.
    pub fn read(
        &self,
        settings: &KafkaSettings,
        group: &str,
        partitions: &[TopicPartition],
        stable: bool,
    ) -> Result<Option<Vec<Option<Committed>>>> {
        let asker = self.asker(settings, group)?;
        let entries = match asker.ask(group, partitions, stable) {
            Ok(entries) => entries,
            Err(error) if error.is::<Unavailable>() => {
                self.replace(&asker);
                return Err(error);
            }
            Err(error) if error.downcast_ref().is_some_and(|&code| is_unsettled(code)) => {
                return Ok(None);
            }
            Err(error) => {
                return Err(error).context(format!("cannot read the offsets of group `{group}`"));
            }
        };
        let find = |at: &TopicPartition| {
            let entry = entries.iter().find(|entry| entry.partition == *at)?;
            Some(entry.committed.clone()).filter(|committed| committed.offset >= 0)
        };
        Ok(Some(partitions.iter().map(find).collect()))
    }
}

impl Asker {
    fn new(config: &ClientConfig) -> Result<Self> {
        let (native, kind) = (config.create_native_config()?, RDKafkaType::RD_KAFKA_CONSUMER);
        let client = Client::new(config, native, kind, DefaultClientContext)?;
        Ok(Self { notices: Queue::of(&client, c::rd_kafka_queue_get_main)?, client })
    }

    fn members(&self, group: &str) -> Result<Vec<Option<String>>> {
        let group = CString::new(group)?;
        // SAFETY: the request copies its arguments, and the answer owns all that is read from it.
        unsafe {
            let answer = ask(&self.client, GLANCE, |client, options, queue| {
                set_timeout(options, LONGEST_TIMEOUT);
                c::rd_kafka_DescribeConsumerGroups(client, &mut group.as_ptr(), 1, options, queue);
            })?;
            let (result, mut count) =
                (c::rd_kafka_event_DescribeConsumerGroups_result(answer.pointer()), 0);
            let groups = c::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
            let &group = raw::slice(groups, count).and_then(<[_]>::first).ok_or(Unavailable)?;
            match error_code(c::rd_kafka_ConsumerGroupDescription_error(group)) {
                RDKafkaErrorCode::NoError => {
                    let instance_id = |index| {
                        let member = c::rd_kafka_ConsumerGroupDescription_member(group, index);
                        let id = c::rd_kafka_MemberDescription_group_instance_id(member);
                        (!id.is_null()).then(|| raw::text(id).into_owned())
                    };
                    let count = c::rd_kafka_ConsumerGroupDescription_member_count(group);
                    Ok((0..count).map(instance_id).collect())
                }
                RDKafkaErrorCode::GroupIdNotFound => Ok(Vec::new()),
                code => Err(failure(code)),
            }
        }
    }

    fn ask(
        &self,
        group: &str,
        partitions: &[TopicPartition],
        stable: bool,
    ) -> Result<Vec<ListEntry>> {
        while let Some(event) = self.notices.poll(Duration::ZERO) {
            event.log();
        }
        let (group, list) =
            (CString::new(group)?, list(partitions.iter().map(|at| (at, Offset::Invalid)))?);
        // SAFETY: the request copies its arguments, and the answer owns all that is read from it.
        let (code, entries) = unsafe {
            let mut request = c::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            let _request = Owned::new(request, c::rd_kafka_ListConsumerGroupOffsets_destroy);
            let answer = ask(&self.client, GLANCE, |client, options, queue| {
                set_timeout(options, LONGEST_TIMEOUT);
                let error =
                    c::rd_kafka_AdminOptions_set_require_stable_offsets(options, stable.into());
                drop(Owned::new(error, c::rd_kafka_error_destroy));
                c::rd_kafka_ListConsumerGroupOffsets(client, &mut request, 1, options, queue);
            })?;
            let (result, mut count) =
                (c::rd_kafka_event_ListConsumerGroupOffsets_result(answer.pointer()), 0);
            let groups = c::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
            let &group = raw::slice(groups, count).and_then(<[_]>::first).ok_or(Unavailable)?;
            (
                error_code(c::rd_kafka_group_result_error(group)),
                ListEntry::read_all(c::rd_kafka_group_result_partitions(group)),
            )
        };
        let mut codes = entries.iter().map(|entry| entry.code.into()).chain([code]);
        match codes.find(|&code| code != RDKafkaErrorCode::NoError) {
            Some(code) => Err(failure(code)),
            None => Ok(entries),
        }
    }
}

fn is_unsettled(code: RDKafkaErrorCode) -> bool {
    matches!(
        code,
        RDKafkaErrorCode::UnstableOffsetCommit | RDKafkaErrorCode::CoordinatorLoadInProgress
    )
}
