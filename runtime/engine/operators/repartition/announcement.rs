//! Tells a repartition's receivers how far all of a node's senders are, in one short message for each commit.
//!
//! If each sender wrote to each receiver, a commit would cost the square of the partitions. But a receiver goes by
//! the slowest of its senders, or by the fastest if all are idle. So among the senders that have the same status,
//! only those two are named with their own watermarks. The others are all named with the least of theirs, which
//! is true of each of them and holds nothing back that the slowest does not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use weir_log::{Output, TopicPartition};
use weir_model::record::time::Millis;
use weir_model::record::{Batch, Record};

use super::{MessageEntry, SenderSet, SenderWatermark};

/// Where one sender stood in the last commit that it prepared.
#[derive(Clone)]
pub struct SenderProgress {
    pub topic: Arc<str>,
    pub partitions: u32,
    pub sender: u32,
    pub watermark: SenderWatermark,
    /// Whether every receiver must be told of `watermark`.
    pub is_news: bool,
    /// The partitions to which the commit writes the sender's records.
    pub written: Vec<u32>,
}

impl SenderProgress {
    /// The sender's last watermark with no records and no news, which stands for it in commits that its task is
    /// not part of.
    pub fn unchanged(&self) -> Self {
        Self { topic: self.topic.clone(), is_news: false, written: Vec::new(), ..*self }
    }

    fn takes_part(&self) -> bool {
        self.is_news || !self.written.is_empty()
    }
}

/// The messages that must follow a commit's records. `senders` must have all of the node's, and
/// once one has left the node, the rest must be announced again. Otherwise a receiver could wait for ever at a
/// watermark that a sender was only named with.
pub fn announce(senders: &[SenderProgress], now: Millis) -> Vec<Output> {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    // A receiver may be awaiting an idle sender, and must not take old news for its answer.
    for sender in senders.iter().filter(|it| it.takes_part() || !it.watermark.is_passive()) {
        by_topic.entry(&sender.topic).or_default().push(sender);
    }
    let mut outputs = Vec::new();
    for (topic, mut senders) in by_topic {
        let partitions = match senders.iter().find(|sender| sender.is_news) {
            Some(sender) => BTreeSet::from_iter(0..sender.partitions),
            None => senders.iter().flat_map(|sender| sender.written.clone()).collect(),
        };
        let mut message = Vec::new();
        for (set, watermark) in summarize(&mut senders) {
            MessageEntry::Watermark(set, watermark).write(&mut message, senders[0].sender);
        }
        let record = Record { value: Some(&message), timestamp: now, ..Record::default() };
        outputs.extend(partitions.into_iter().map(|partition| Output {
            to: TopicPartition { topic: topic.clone(), partition },
            records: Batch::from_iter([record]),
        }));
    }
    outputs
}

fn summarize(senders: &mut [&SenderProgress]) -> Vec<(SenderSet, SenderWatermark)> {
    let class = |sender: &SenderProgress| (sender.watermark.is_passive(), sender.watermark.status);
    senders.sort_by_key(|sender| (class(sender), sender.watermark.watermark));
    let mut entries = Vec::new();
    for alike in senders.chunk_by(|a, b| class(a) == class(b)) {
        let (slowest, rest) = alike.split_at(1);
        let (others, fastest) = rest.split_at(rest.len().saturating_sub(1));
        for part in [slowest, others, fastest].into_iter().filter(|part| !part.is_empty()) {
            entries.push((part.iter().map(|sender| sender.sender).collect(), part[0].watermark));
        }
    }
    // A receiver acts on each entry in turn. It must hear of a slow sender that has woken before it hears that
    // others have gone on or become idle.
    entries.sort_by_key(|(_, sent): &(_, SenderWatermark)| (sent.is_passive(), sent.watermark));
    entries
}
