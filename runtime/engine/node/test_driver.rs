//! Runs an application on the caller's thread, by a wall clock that the caller
//! moves. Its tasks, commits and restores are those of any other run.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rand::rngs::StdRng;
use rand::seq::SliceRandom as _;

use weir_log::{Commit, Consumer, EmbeddedLog, Event, Log, Output, Purpose, Topics};
use weir_model::record::time::Millis;
use weir_state::{Durability, StateDb, Tuning};

use super::application::Application;
use super::commit::writer::{CommitWriter, Entry};
use super::data_dir::DataDir;
use super::run::globals::Globals;
use super::startup::topics;
use crate::restore::{Orders, Restorer};
use crate::task::{Counts, Locate, Setup, Step, Task};

/// The wall clock stands still, so a timer that keeps setting itself would never let go.
const MAX_BATCHES: usize = 100_000;

/// A throwaway log and local state.
#[derive(Clone)]
pub struct Workbench {
    log: Arc<EmbeddedLog>,
    state: StateDb,
}

impl Workbench {
    pub fn open(data: &DataDir) -> Result<Self> {
        Ok(Self {
            log: data.log(Durability::Flushed)?.into(),
            state: data.state(&Tuning::default())?,
        })
    }

    /// Gives a source's topic more partitions than the one that it would have.
    pub fn create(&self, topic: &str, partitions: u32) -> Result<()> {
        self.log.create(topic, partitions, Purpose::Records).map(drop)
    }
}

pub struct TestDriver {
    /// The wall clock.
    pub now: Millis,
    /// Decides the order of the tasks in each turn. With none, they go in the order of their ids.
    pub shuffler: Option<StdRng>,
    pub(super) setup: Arc<Setup>,
    tasks: Vec<Task>,
    globals: Globals,
    writer: CommitWriter,
    totals: Counts,
    consumer: Box<dyn Consumer>,
    log: Arc<EmbeddedLog>,
    state: StateDb,
}

impl TestDriver {
    /// The workbench must not have run the application yet.
    pub fn start(
        application: &Application,
        Workbench { log, state }: Workbench,
        batch_size: usize,
        locate: Option<Locate>,
        now: Millis,
    ) -> Result<Self> {
        for (input, _) in application.plan.read_topics() {
            log.create(&input.topic, 1, Purpose::Records)?;
        }
        let setup = Setup {
            is_throwaway: true,
            batch_size,
            locate,
            ..topics::provide(&*log, &state, application, &Tuning::default(), &Arc::default())?
        };
        let (consumer, producer) = log.join(&setup.member(), Arc::default())?;
        let setup = Arc::new(setup);
        let (globals, writer) = (Globals::open(&*log, &setup)?, CommitWriter::new(producer));
        let (shuffler, tasks, totals) = Default::default();
        let mut started =
            Self { now, shuffler, setup, tasks, globals, writer, totals, consumer, log, state };
        started.restart()?;
        Ok(started)
    }

    /// Drops the tasks and their local state, and rebuilds them from the changelogs.
    pub fn restart(&mut self) -> Result<()> {
        self.tasks.clear();
        for (_, changelog) in self.setup.tasks().flat_map(|id| self.setup.changelogs(id)) {
            self.state.shard(&changelog.topic, changelog.partition, |_| false)?;
        }
        let (setup, log, state) = (self.setup.clone(), self.log.clone(), self.state.clone());
        let mut restorer = Restorer::new(setup, log, state, Arc::default(), Arc::default());
        restorer.obey(Orders {
            open: self.setup.tasks().map(|id| (id, 0)).collect(),
            ..Orders::default()
        });
        let mut opened = Vec::new();
        while opened.len() < self.setup.tasks().count() {
            restorer.turn(&mut opened)?;
        }
        self.tasks.extend(opened.into_iter().map(|(_, task)| task));
        self.tasks.sort_by_key(|task| task.id);
        let starts = self.tasks.iter().flat_map(Task::inputs).map(|(at, offset, _)| (at, offset));
        self.consumer.assign(&Vec::from_iter(starts))
    }

    #[cfg(test)]
    pub fn write(&mut self, topic: &str, record: weir_model::record::Record<'_>) -> Result<()> {
        let records = weir_model::record::Batch::from_iter([record]);
        self.write_all(vec![Output { to: weir_log::TopicPartition::new(topic, 0), records }])
    }

    pub fn write_all(&mut self, outputs: Vec<Output>) -> Result<()> {
        self.log.writer(0)?.commit(&mut Commit { outputs, ..Commit::default() })?;
        Ok(())
    }

    /// Drops what the tasks are done with from the topics that they read.
    pub fn forget_input(&mut self) -> Result<()> {
        let done = self.tasks.iter().flat_map(Task::inputs).map(|(at, offset, _)| (at, offset));
        self.log.purge(&Vec::from_iter(done))
    }

    /// Takes the clocks of the steps that read sources to `time`, if they are behind it.
    pub fn advance(&mut self, time: Millis) {
        self.tasks.iter_mut().for_each(|task| task.advance(time));
    }

    /// Runs until nothing is left to do, and adds what the user's topics got to `written`.
    pub fn settle(&mut self, written: &mut Vec<Output>) -> Result<()> {
        let mut batches = 0;
        while let spent @ 1.. = self.turn(MAX_BATCHES, written)? {
            batches += spent;
            ensure!(
                batches < MAX_BATCHES,
                "there is no end to the work; does a timer keep setting itself for a time that has come?"
            );
        }
        Ok(())
    }

    /// Lets each task run at most so many batches, and commits. Returns 0 if there was nothing to do.
    pub fn turn(&mut self, batches: usize, written: &mut Vec<Output>) -> Result<usize> {
        while self.globals.poll(self.now)? {}
        let (mut work, mut order) = (0, Vec::from_iter(0..self.tasks.len()));
        if let Some(shuffler) = &mut self.shuffler {
            order.shuffle(shuffler);
        }
        for index in order {
            self.deliver()?;
            let (task, now) = (&mut self.tasks[index], self.now);
            let steps = std::iter::repeat_with(|| task.step(now)).take(batches);
            let worked =
                steps.take_while(|step| !matches!(step, Ok(Step::Waiting { .. } | Step::Full)));
            let worked = worked.into_iter().try_fold(0, |count, step| step.map(|_| count + 1));
            // What was done before a failure is kept, as in any run.
            task.flush(now)?;
            if task.has_changed(now) {
                let mut entry = Entry::new(&self.setup, vec![task.freeze(now)]);
                self.writer.commit(&mut entry)?;
                self.totals.add(entry.counts);
                written.extend(entry.diverted);
                work += 1;
            }
            work += worked?;
        }
        Ok(work)
    }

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
                if let Event::Fetched(partition, fetched) = event {
                    inboxes[&partition].push(fetched);
                }
            }
        }
    }

    /// What a query of a store needs. Between turns, all is committed.
    #[cfg(test)]
    pub fn stored(&self, place: &crate::query::StorePlace) -> (weir_state::Shard, Vec<Millis>) {
        use crate::query::StorePlace::{Global, Tasks};

        match place {
            Global(table) => (self.setup.globals[*table].shard.clone(), Vec::new()),
            Tasks { subtopology, changelog } => {
                let (shard, _) = self.state.shard(changelog, 0, |_| true).unwrap();
                (shard, self.tasks[*subtopology].watermarks())
            }
        }
    }

    /// Of all that has been committed.
    pub fn counts(&self) -> Counts {
        let mut counts = self.totals.clone();
        counts.add(self.globals.counts.clone());
        counts
    }
}
