//! Reuses producers between the requests that write records, since a producer is slow to open.

use anyhow::Result;
use parking_lot::Mutex;

use weir_log::{Commit, Producer, TopicInfo, Topics};

const MAX_IDLE_PRODUCERS: usize = 8;

/// The idle producers, the oldest first, each with the limit on a message's size that it was opened with.
#[derive(Default)]
pub struct ProducerPool(Mutex<Vec<(usize, Box<dyn Producer>)>>);

impl ProducerPool {
    /// Writes a commit with a producer that has the topic's size limit. A producer that fails is not reused.
    pub fn commit(&self, log: &dyn Topics, info: &TopicInfo, commit: &mut Commit) -> Result<()> {
        let limit = info.max_message_bytes;
        let pooled = self.0.lock().extract_if(.., |(own_limit, _)| *own_limit == limit).next();
        let mut producer = match pooled {
            Some((_, producer)) => producer,
            None => log.writer(limit)?,
        };
        producer.commit(commit)?;
        let mut idle = self.0.lock();
        idle.push((limit, producer));
        if idle.len() > MAX_IDLE_PRODUCERS {
            let oldest = idle.remove(0);
            // Closing a producer may block, so the lock is released first.
            drop(idle);
            drop(oldest);
        }
        Ok(())
    }
}
