//! Reads consumer groups' offsets and members, with a client that does nothing else.
//!
//! librdkafka's requests about groups need care. They crash on a client that is not a consumer if the
//! coordinator has moved. The client never forgets a coordinator. A request that times out and is then served
//! aborts the process. So librdkafka is given its longest timeout, Weir stops waiting much sooner, and a
//! client whose request fails is replaced.

use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rdkafka::bindings as c;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaType};
use rdkafka::{ClientConfig, Offset};

use super::admin::SHORT_TIMEOUT;
use super::closer::Closer;
use super::errors;
use super::raw::{self, ListEntry, Owned, Queue, error_code, partition_list, set_timeout};
use super::settings::KafkaSettings;
use crate::{CommittedOffset, TopicPartition, Unavailable};

/// The longest timeout that librdkafka allows a request.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// Answers questions about any group. Its client is opened on first use, and again after a failure.
#[derive(Default)]
pub struct GroupReader {
    client: Mutex<Option<Arc<GroupClient>>>,
}

struct GroupClient {
    /// The client's log lines and connection errors.
    events: Queue<Client>,
    client: Arc<Client>,
    _closer: Closer<Client>,
}

impl GroupReader {
    fn client(&self, settings: &KafkaSettings, group: &str) -> Result<Arc<GroupClient>> {
        let mut current = self.client.lock();
        if let Some(client) = &*current {
            return Ok(client.clone());
        }
        let client = Arc::new(GroupClient::new(&settings.group_reader(group))?);
        *current = Some(client.clone());
        Ok(client)
    }

    /// Lists a group's members by their instance ids. Only a static member has an instance id.
    pub fn members(&self, settings: &KafkaSettings, group: &str) -> Result<Vec<Option<String>>> {
        let client = self.client(settings, group)?;
        let members = client.members(group);
        if members.is_err() {
            self.discard(&client);
        }
        members.with_context(|| format!("cannot describe group `{group}`"))
    }

    /// Drops a client that has failed, unless another thread has replaced it already.
    fn discard(&self, failed: &Arc<GroupClient>) {
        self.client.lock().take_if(|current| Arc::ptr_eq(current, failed));
    }

    /// Reads a group's offsets. Returns `None` while the coordinator is loading them or, with
    /// `require_stable`, while an open transaction may change them.
    pub fn committed(
        &self,
        settings: &KafkaSettings,
        group: &str,
        partitions: &[TopicPartition],
        require_stable: bool,
    ) -> Result<Option<Vec<Option<CommittedOffset>>>> {
        let client = self.client(settings, group)?;
        let entries = match client.list_offsets(group, partitions, require_stable) {
            Ok(entries) => entries,
            Err(error) if error.is::<Unavailable>() => {
                self.discard(&client);
                return Err(error);
            }
            Err(error) if error.downcast_ref().is_some_and(|&code| are_offsets_pending(code)) => {
                return Ok(None);
            }
            Err(error) => {
                return Err(error).context(format!("cannot read the offsets of group `{group}`"));
            }
        };
        let find = |partition: &TopicPartition| {
            let entry = entries.iter().find(|entry| entry.partition == *partition)?;
            Some(entry.committed.clone()).filter(|committed| committed.offset >= 0)
        };
        Ok(Some(partitions.iter().map(find).collect()))
    }
}

impl GroupClient {
    fn new(config: &ClientConfig) -> Result<Self> {
        let native_config = config.create_native_config()?;
        let kind = RDKafkaType::RD_KAFKA_CONSUMER;
        let client = Arc::new(Client::new(config, native_config, kind, DefaultClientContext)?);
        Ok(Self { events: Queue::main(&client)?, _closer: Closer::new(&client), client })
    }

    fn members(&self, group: &str) -> Result<Vec<Option<String>>> {
        let group = CString::new(group)?;
        // SAFETY: librdkafka copies the group's name. The response is the result of this request, and owns
        // all that is read from it within the block. Each member's index is below the count of members.
        unsafe {
            let response = raw::request(&self.client, SHORT_TIMEOUT, |client, options, queue| {
                set_timeout(options, LONGEST_TIMEOUT);
                c::rd_kafka_DescribeConsumerGroups(client, &mut group.as_ptr(), 1, options, queue);
            })?;
            let result = c::rd_kafka_event_DescribeConsumerGroups_result(response.pointer());
            let mut count = 0;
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
                code => Err(errors::from_code(code)),
            }
        }
    }

    fn list_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
        require_stable: bool,
    ) -> Result<Vec<ListEntry>> {
        self.events.log_pending_events();
        let group = CString::new(group)?;
        let list = partition_list(partitions.iter().map(|partition| (partition, Offset::Invalid)))?;
        // SAFETY: `_request` keeps the request alive, and librdkafka copies its arguments. The error from
        // setting the option is null, or the caller's to destroy. The response is the result of this request,
        // and owns all that is read from it within the block.
        let (code, entries) = unsafe {
            let mut request = c::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            let _request = Owned::new(request, c::rd_kafka_ListConsumerGroupOffsets_destroy);
            let response = raw::request(&self.client, SHORT_TIMEOUT, |client, options, queue| {
                set_timeout(options, LONGEST_TIMEOUT);
                let error = c::rd_kafka_AdminOptions_set_require_stable_offsets(
                    options,
                    require_stable.into(),
                );
                if !error.is_null() {
                    c::rd_kafka_error_destroy(error);
                }
                c::rd_kafka_ListConsumerGroupOffsets(client, &mut request, 1, options, queue);
            })?;
            let result = c::rd_kafka_event_ListConsumerGroupOffsets_result(response.pointer());
            let mut count = 0;
            let groups = c::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
            let &group = raw::slice(groups, count).and_then(<[_]>::first).ok_or(Unavailable)?;
            (
                error_code(c::rd_kafka_group_result_error(group)),
                ListEntry::read_all(c::rd_kafka_group_result_partitions(group)),
            )
        };
        let mut codes = entries.iter().map(|entry| entry.code.into()).chain([code]);
        match codes.find(|&code| code != RDKafkaErrorCode::NoError) {
            Some(code) => Err(errors::from_code(code)),
            None => Ok(entries),
        }
    }
}

/// Whether an error means that a group's offsets are not known yet, but soon will be.
fn are_offsets_pending(code: RDKafkaErrorCode) -> bool {
    matches!(
        code,
        RDKafkaErrorCode::UnstableOffsetCommit | RDKafkaErrorCode::CoordinatorLoadInProgress
    )
}
