//! Deals a scenario's inputs to partitions, and chooses the order in which they arrive.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use rand::RngExt as _;
use rand::rngs::StdRng;
use rand::seq::SliceRandom as _;

use weir_engine::task::RecordLocator;
use weir_log::TopicPartition;
use weir_model::format::scenario::Line;

/// A line of a scenario, in its turn.
pub struct Scheduled {
    pub number: u64,
    pub line: Line,
    /// Where an input is written.
    pub partition: u32,
    /// Whether the application does all that it can before the next line.
    pub settles: bool,
}

impl Scheduled {
    fn topic(&self) -> Option<&str> {
        if let Line::Input { topic, .. } = &self.line { Some(topic) } else { None }
    }
}

/// Interleaves the partitions within each run of consecutive inputs to one topic. Each partition
/// keeps its order, as on Kafka, and a run is fully processed before the line that follows it.
pub fn interleave(lines: Vec<Scheduled>, random: &mut StdRng) -> Vec<Scheduled> {
    let (mut lines, mut shuffled) = (lines.into_iter().peekable(), Vec::new());
    while let Some(first) = lines.next() {
        let mut run = vec![first];
        while let Some(next) =
            lines.next_if(|next| next.topic().is_some() && next.topic() == run[0].topic())
        {
            run.push(next);
        }
        let mut turns = Vec::from_iter(run.iter().map(|it| it.partition));
        turns.shuffle(random);
        let mut queues = BTreeMap::<_, VecDeque<_>>::new();
        run.into_iter().for_each(|it| queues.entry(it.partition).or_default().push_back(it));
        for (index, partition) in turns.iter().enumerate() {
            let settles = index + 1 == turns.len() || random.random_bool(0.5);
            let next = queues.get_mut(partition).and_then(VecDeque::pop_front);
            shuffled.extend(next.map(|next| Scheduled { settles, ..next }));
        }
    }
    shuffled
}

/// Finds the line of each record.
pub fn locate(path: &Path, lines: &[Scheduled]) -> RecordLocator {
    let (path, mut numbers) = (path.display().to_string(), HashMap::<_, Vec<_>>::new());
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
