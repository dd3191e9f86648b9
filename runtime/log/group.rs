//! An application's consumer group: its members, its committed offsets, and the topic that it assigns.

use std::any::Any;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Guarantee;

/// Describes a node as a member of an application's consumer group.
#[derive(Clone)]
pub struct Member {
    pub group: String,
    /// The node's id, which stays the same across restarts.
    pub node: String,
    /// The least count of partition numbers that the group must assign. The member that has number N runs
    /// task N of every subtopology, so that each subtopology is spread over the nodes.
    pub partitions: u32,
    pub guarantee: Guarantee,
    /// The smallest `max.message.bytes` among the topics that the member writes.
    pub max_message_bytes: usize,
    /// Whether the node may host hundreds of applications. Idling cheaply then matters more than hearing of
    /// a rebalance soon.
    pub is_hosted: bool,
}

/// A group's offset in one partition, as in Kafka's `OffsetAndMetadata`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommittedOffset {
    pub offset: i64,
    pub metadata: String,
}

/// A snapshot of group membership, which lets the log reject the commit of a member that has lost its
/// partitions. On Kafka it holds the member id and the generation. Only the log that made it can read it.
pub struct GroupMetadata(pub Arc<dyn Any + Send + Sync>);

/// Names a group's anchor: an empty topic whose partitions the group assigns, in order to place tasks.
/// The topic exists once the group has had a member.
pub fn anchor_topic(group: &str) -> String {
    format!("{group}.tasks")
}
