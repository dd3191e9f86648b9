//! Where partitions end, for measuring lag. It answers soon even when the log does not.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::log::{Log, TopicPartition};

const PATIENCE: Duration = Duration::from_secs(1);

pub struct Ends {
    log: Arc<dyn Log>,
    shared: Arc<(Mutex<Known>, Condvar)>,
}

#[derive(Default)]
struct Known {
    ends: HashMap<TopicPartition, i64>,
    is_asking: bool,
}

impl Ends {
    pub fn new(log: Arc<dyn Log>) -> Self {
        Self { log, shared: Arc::default() }
    }

    /// Those that the log is slow to give are as they were last found, or missing.
    pub fn of(&self, partitions: Vec<TopicPartition>) -> HashMap<TopicPartition, i64> {
        let (mut known, answered) = (self.shared.0.lock(), &self.shared.1);
        let is_asking = |known: &mut Known| known.is_asking;
        if !answered.wait_while_for(&mut known, is_asking, PATIENCE).timed_out() {
            let (log, shared) = (self.log.clone(), self.shared.clone());
            let asking = std::thread::Builder::new().name("weir-lag".into()).spawn(move || {
                for at in partitions {
                    let Ok(range) = log.watermarks(&at) else { break };
                    shared.0.lock().ends.insert(at, range.end);
                }
                drop(log);
                shared.0.lock().is_asking = false;
                shared.1.notify_all();
            });
            known.is_asking = asking.is_ok();
            answered.wait_while_for(&mut known, is_asking, PATIENCE);
        }
        known.ends.clone()
    }
}
