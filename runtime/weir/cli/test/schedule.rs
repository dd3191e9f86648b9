//! Chooses the order in which a scenario's inputs arrive on their partitions, and maps offsets back to lines.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use rand::RngExt as _;
use rand::rngs::StdRng;
use rand::seq::SliceRandom as _;

use weir_engine::task::RecordLocator;
use weir_log::TopicPartition;
use weir_model::format::scenario::Line;

/// A line of a scenario, ready to be played.
pub struct ScheduledLine {
    /// The line's number in its file.
    pub number: u64,
    pub line: Line,
    /// The partition that an input is written to. Other lines have 0.
    pub partition: u32,
    /// Whether the application runs until it is idle before the next line is played.
    pub settles: bool,
}

impl ScheduledLine {
    fn topic(&self) -> Option<&str> {
        if let Line::Input { topic, .. } = &self.line { Some(topic) } else { None }
    }
}

/// Interleaves the partitions within each run of consecutive inputs to one topic. Each partition
/// keeps its order, as on Kafka, and a run is fully processed before the line that follows it.
pub fn interleave(lines: Vec<ScheduledLine>, random: &mut StdRng) -> Vec<ScheduledLine> {
    let mut lines = lines.into_iter().peekable();
    let mut shuffled = Vec::new();
    while let Some(first) = lines.next() {
        let mut run = vec![first];
        while let Some(next) =
            lines.next_if(|next| next.topic().is_some() && next.topic() == run[0].topic())
        {
            run.push(next);
        }
        // The shuffled list says which partition gives the next line.
        let mut partition_order = Vec::from_iter(run.iter().map(|line| line.partition));
        partition_order.shuffle(random);
        let mut queues = BTreeMap::<_, VecDeque<_>>::new();
        for line in run {
            queues.entry(line.partition).or_default().push_back(line);
        }
        for (index, partition) in partition_order.iter().enumerate() {
            let settles = index + 1 == partition_order.len() || random.random_bool(0.5);
            let next = queues.get_mut(partition).and_then(VecDeque::pop_front);
            debug_assert!(next.is_some(), "partition {partition} has more turns than lines");
            if let Some(next) = next {
                shuffled.push(ScheduledLine { settles, ..next });
            }
        }
    }
    shuffled
}

/// Returns a function that gives the scenario's file and line for the record at an offset.
pub fn locate(path: &Path, lines: &[ScheduledLine]) -> RecordLocator {
    let path = path.display().to_string();
    let mut numbers = HashMap::<_, Vec<_>>::new();
    for line in lines {
        if let Some(topic) = line.topic() {
            numbers
                .entry(TopicPartition::new(topic, line.partition))
                .or_default()
                .push(line.number);
        }
    }
    Arc::new(move |at, offset| {
        Some(format!("{path}:{}", numbers.get(at)?.get(usize::try_from(offset).ok()?)?))
    })
}
