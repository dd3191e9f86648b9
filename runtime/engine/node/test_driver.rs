//! Runs an application on the caller's thread, by a wall clock that the caller moves, like Kafka's
//! `TopologyTestDriver`. Tasks, commits and restores use the same code as in any other run.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rand::rngs::StdRng;
use rand::seq::SliceRandom as _;

use weir_log::{
    Commit, Consumer, ConsumerEvent, EmbeddedLog, Log, Output, TopicPartition, TopicPurpose, Topics,
};
use weir_model::record::time::Millis;
use weir_state::{Durability, StateDb, Tuning};

use super::application::Application;
use super::commit::writer::{CommitWriter, PendingCommit};
use super::data_dir::DataDir;
use super::run::globals::GlobalTableUpdater;
use super::startup::topics;
use crate::restore::{RestoreRequest, Restorer};
use crate::task::{Counts, RecordLocator, Setup, Task, TaskOutcome};

/// Bounds [`TestDriver::run_until_idle`]. The wall clock stands still, so a timer that keeps setting itself
/// for the present would otherwise fire for ever.
const MAX_BATCHES: usize = 100_000;

/// A throwaway log and local state, on which a [`TestDriver`] runs.
#[derive(Clone)]
pub struct TestEnvironment {
    log: Arc<EmbeddedLog>,
    state: StateDb,
}

impl TestEnvironment {
    pub fn open(data: &DataDir) -> Result<Self> {
        Ok(Self {
            log: data.open_embedded_log(Durability::Flushed)?.into(),
            state: data.open_state(&Tuning::default())?,
        })
    }

    /// Creates a source's topic. A topic that is not created like this gets one partition.
    pub fn create_topic(&self, topic: &str, partitions: u32) -> Result<()> {
        self.log.create(topic, partitions, TopicPurpose::Records)?;
        Ok(())
    }
}

pub struct TestDriver {
    /// The wall clock.
    pub now: Millis,
    /// Decides the order of the tasks in each turn. With `None`, tasks run in the order of their ids.
    pub shuffler: Option<StdRng>,
    pub(super) setup: Arc<Setup>,
    tasks: Vec<Task>,
    globals: GlobalTableUpdater,
    writer: CommitWriter,
    totals: Counts,
    consumer: Box<dyn Consumer>,
    log: Arc<EmbeddedLog>,
    state: StateDb,
}

impl TestDriver {
    /// Opens all of the application's tasks. The environment must not have run the application yet.
    pub fn start(
        application: &Application,
        TestEnvironment { log, state }: TestEnvironment,
        batch_size: usize,
        locate: Option<RecordLocator>,
        now: Millis,
    ) -> Result<Self> {
        for (input, _) in application.plan.read_topics() {
            log.create(&input.topic, 1, TopicPurpose::Records)?;
        }
        let setup = Setup {
            is_throwaway: true,
            batch_size,
            locate,
            ..topics::set_up(&*log, &state, application, &Tuning::default(), &Arc::default())?
        };
        let (consumer, producer) = log.join(&setup.member(), Arc::default())?;
        let setup = Arc::new(setup);
        let globals = GlobalTableUpdater::open(&*log, &setup)?;
        let mut driver = Self {
            now,
            shuffler: None,
            setup,
            tasks: Vec::new(),
            globals,
            writer: CommitWriter::new(producer),
            totals: Counts::default(),
            consumer,
            log,
            state,
        };
        driver.restart()?;
        Ok(driver)
    }

    /// Drops the tasks and their local state, and rebuilds them from the changelogs.
    pub fn restart(&mut self) -> Result<()> {
        self.tasks.clear();
        for (_, changelog) in self.setup.tasks().flat_map(|id| self.setup.changelogs(id)) {
            // Opening a shard with no usable checkpoint empties the shard.
            self.state.shard(&changelog.topic, changelog.partition, |_| false)?;
        }
        let mut restorer = Restorer::new(
            self.setup.clone(),
            self.log.clone(),
            self.state.clone(),
            Arc::default(),
            Arc::default(),
        );
        restorer.set_request(RestoreRequest {
            open: self.setup.tasks().map(|id| (id, 0)).collect(),
            ..RestoreRequest::default()
        });
        let mut restored = Vec::new();
        while restored.len() < self.setup.tasks().count() {
            restorer.turn(&mut restored)?;
        }
        self.tasks.extend(restored.into_iter().map(|(_, task)| task));
        self.tasks.sort_by_key(|task| task.id);
        self.consumer.assign(&self.next_offsets())
    }

    /// Returns each input partition of each task, with the offset that the task will process next.
    fn next_offsets(&self) -> Vec<(TopicPartition, i64)> {
        let inputs = self.tasks.iter().flat_map(Task::inputs);
        inputs.map(|(partition, offset, _)| (partition, offset)).collect()
    }

    #[cfg(test)]
    pub fn write(&mut self, topic: &str, record: weir_model::record::Record<'_>) -> Result<()> {
        let records = weir_model::record::Batch::from_iter([record]);
        self.write_all(vec![Output { to: TopicPartition::new(topic, 0), records }])
    }

    /// Appends records to the log, for the next turns to read.
    pub fn write_all(&mut self, outputs: Vec<Output>) -> Result<()> {
        self.log.writer(0)?.commit(&mut Commit { outputs, ..Commit::default() })?;
        Ok(())
    }

    /// Deletes the records that the tasks have processed from the topics that the tasks read.
    pub fn purge_processed_input(&mut self) -> Result<()> {
        self.log.purge(&self.next_offsets())
    }

    /// Moves the watermarks of the steps that read sources to `time`, if they are behind it.
    pub fn advance_watermarks(&mut self, time: Millis) {
        for task in &mut self.tasks {
            task.advance_watermarks(time);
        }
    }

    /// Runs until nothing is left to do, and adds the records for the user's topics to `written`.
    pub fn run_until_idle(&mut self, written: &mut Vec<Output>) -> Result<()> {
        let mut batches = 0;
        loop {
            let work = self.turn(MAX_BATCHES, written)?;
            if work == 0 {
                return Ok(());
            }
            batches += work;
            ensure!(
                batches < MAX_BATCHES,
                "there is no end to the work; does a timer keep setting itself for a time that has come?"
            );
        }
    }

    /// Lets each task run at most `max_batches` batches and then commit. Returns the number of batches and
    /// commits, which is 0 if there was nothing to do.
    pub fn turn(&mut self, max_batches: usize, written: &mut Vec<Output>) -> Result<usize> {
        while self.globals.poll(self.now)? {}
        let mut work = 0;
        let mut order = Vec::from_iter(0..self.tasks.len());
        if let Some(shuffler) = &mut self.shuffler {
            order.shuffle(shuffler);
        }
        for index in order {
            self.deliver()?;
            let now = self.now;
            let task = &mut self.tasks[index];
            let batches = run_batches(task, now, max_batches);
            // What was done before a failure is committed, as in any run.
            task.flush(now)?;
            if task.has_changed(now) {
                let prepared = vec![task.prepare_commit(now)];
                let mut pending = PendingCommit::new(&self.setup, prepared, Vec::new());
                self.writer.commit(&mut pending)?;
                self.totals.add(pending.counts);
                written.extend(pending.diverted);
                work += 1;
            }
            work += batches?;
        }
        Ok(work)
    }

    /// Puts all the records that the log has for the tasks into their inboxes.
    fn deliver(&mut self) -> Result<()> {
        let inputs = self.tasks.iter().flat_map(Task::inputs);
        let inboxes: HashMap<_, _> =
            inputs.map(|(partition, _, inbox)| (partition, inbox)).collect();
        loop {
            let events = self.consumer.poll()?;
            if events.is_empty() {
                return Ok(());
            }
            for event in events {
                if let ConsumerEvent::Fetched(partition, fetched) = event {
                    inboxes[&partition].push(fetched);
                }
            }
        }
    }

    /// Returns a store's shard and its task's watermarks, for a query. Between turns, all work is committed.
    #[cfg(test)]
    pub fn stored(
        &self,
        place: &crate::query::StoreLocation,
    ) -> (weir_state::Snapshot, Vec<Millis>) {
        use crate::query::StoreLocation::{Global, Tasks};

        match place {
            Global(table) => (self.setup.globals[*table].shard.snapshot().unwrap(), Vec::new()),
            Tasks { subtopology, changelog } => {
                let (shard, _) = self.state.shard(changelog, 0, |_| true).unwrap();
                (shard.snapshot().unwrap(), self.tasks[*subtopology].watermarks())
            }
        }
    }

    /// Reads every changelog from its start.
    #[cfg(test)]
    pub fn changelogs(&self) -> Vec<(TopicPartition, weir_model::record::Batch)> {
        let changelogs = self.setup.tasks().flat_map(|id| self.setup.changelogs(id));
        let mut reader = self.log.reader(Arc::default()).unwrap();
        reader.assign(&Vec::from_iter(changelogs.map(|(_, partition)| (partition, 0)))).unwrap();
        let polls = std::iter::repeat_with(|| reader.poll().unwrap());
        let events = polls.take_while(|events| !events.is_empty()).flatten();
        Vec::from_iter(events.filter_map(|event| match event {
            ConsumerEvent::Fetched(partition, fetched) => Some((partition, fetched.records)),
            _ => None,
        }))
    }

    /// Returns the totals of all that has been committed.
    pub fn counts(&self) -> Counts {
        let mut counts = self.totals.clone();
        counts.add(self.globals.counts.clone());
        counts
    }
}

/// Runs a task until it must wait, for at most `max_batches` batches. Returns how many batches it ran.
fn run_batches(task: &mut Task, now: Millis, max_batches: usize) -> Result<usize> {
    let mut batches = 0;
    while batches < max_batches && matches!(task.run_once(now)?, TaskOutcome::Worked) {
        batches += 1;
    }
    Ok(batches)
}
