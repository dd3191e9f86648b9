//! Takes a run over to a later version of its application, and tries an earlier one on a record.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use weir_log::{Event, Log, Signal, TopicInfo};
use weir_model::record::time;
use weir_state::StateDb;

use super::RunOptions;
use super::globals::Globals;
use crate::node::Node;
use crate::node::application::Application;
use crate::node::startup::topics;
use crate::node::status::control::Control;
use crate::restore::{Orders, Reload, Restorer};
use crate::task::{Setup, Step, Stuck, Task};

/// A rehearsal that has not come to the record by then has failed.
const LONGEST_REHEARSAL: Duration = Duration::from_secs(20);

/// A rehearsal of timers has passed after so many, if they do not run out first.
const MOST_TIMERS: usize = 256;

impl Node {
    /// Readies a later version on this thread, and has the run take it up after its next commit. A
    /// run that must join its group anew, or load other global tables, begins again instead.
    pub fn reload(&self, application: Arc<Application>, control: &Control) -> Result<()> {
        offer(&*self.log, &self.state()?, application, control)
    }

    /// Whether an application gets past what has stopped a task. Nothing is committed. Its run on
    /// this node must be over.
    pub fn rehearse(
        &self,
        application: &Application,
        options: &RunOptions,
        stuck: &Stuck,
    ) -> Result<bool> {
        let (log, state, signal) = (&self.log, self.state()?, Arc::<Signal>::default());
        let setup = Arc::new(Setup {
            batch_size: 1,
            throttle: Some(self.pool.throttle()),
            ..topics::provide(
                &**log,
                &state,
                application,
                &self.tuning_for(options),
                &options.app_context,
            )?
        });
        let Some(id) = setup.tasks().find(|&id| setup.inputs(id).any(|(_, at)| at == stuck.at))
        else {
            // It never reads that record.
            return Ok(true);
        };
        let _globals = Globals::open(&**log, &setup)?.follow(&Control::default())?;
        let deadline = Instant::now() + LONGEST_REHEARSAL;
        let time_left =
            || deadline.checked_duration_since(Instant::now()).context("it took too long");
        let mut restorer = Restorer::new(setup, log.clone(), state, signal.clone(), signal.clone());
        restorer.obey(Orders { open: [(id, 0)].into(), ..Orders::default() });
        let mut opened = Vec::new();
        let mut task = loop {
            let wait = restorer.turn(&mut opened)?;
            match opened.pop() {
                Some((_, task)) => break task,
                None => signal.wait(wait.min(time_left()?)),
            }
        };
        let mut reader = log.reader(signal.clone())?;
        reader.assign(&Vec::from_iter(task.inputs().map(|(at, offset, _)| (at, offset))))?;
        let inboxes = HashMap::<_, _>::from_iter(task.inputs().map(|(at, _, inbox)| (at, inbox)));
        let mut steps = 0;
        while !stuck.position.map_or(steps >= MOST_TIMERS, |at| task.is_past(&stuck.at, at)) {
            match task.step(time::now()) {
                Err(_) => return Ok(false),
                Ok(Step::Worked) => steps += 1,
                Ok(Step::Waiting { .. }) if !task.is_drained() => {
                    signal.wait(Duration::from_millis(10));
                    for event in reader.poll()? {
                        if let Event::Fetched(at, fetched) = event {
                            inboxes[&at].push(fetched);
                        }
                    }
                }
                Ok(_) => return Ok(stuck.position.is_none() && is_sound(&mut task)),
            }
            time_left()?;
        }
        Ok(is_sound(&mut task))
    }
}

pub(crate) fn offer(
    log: &dyn Log,
    state: &StateDb,
    application: Arc<Application>,
    control: &Control,
) -> Result<()> {
    loop {
        let running = control.app_status.lock().setup.clone();
        let prepare = |old: &Arc<Setup>| {
            reload(
                log,
                old,
                topics::provide_for_tasks(log, state, &application, &old.tuning, &old.app_context)?,
            )
        };
        let reload = running.as_ref().map_or(Ok(None), prepare)?;
        let mut app_status = control.app_status.lock();
        if app_status.setup.as_ref().map(Arc::as_ptr) == running.as_ref().map(Arc::as_ptr) {
            (app_status.successor, app_status.reload) = (Some(application), reload);
            control.signal.raise();
            return Ok(());
        }
    }
}

fn is_sound(task: &mut Task) -> bool {
    task.flush(time::now()).is_ok() && !task.has_passed_over()
}

/// None if `new` cannot take the place of `old` within one attempt.
fn reload(log: &dyn Log, old: &Setup, mut new: Setup) -> Result<Option<Reload>> {
    let (before, after) = (old.member(), new.member());
    let globals = old.plan.globals.iter().zip(&new.plan.globals);
    let is_same_topic = |(topic, info)| {
        let id = |info: &TopicInfo| (info.id.clone(), info.partitions);
        old.topics.get::<String>(topic).is_none_or(|known| id(known) == id(info))
    };
    let fits = (before.partitions, before.guarantee) == (after.partitions, after.guarantee)
        && before.max_message_bytes <= after.max_message_bytes
        && old.plan.globals.len() == new.plan.globals.len()
        && globals
            .into_iter()
            .all(|(a, b)| a.decodes_as(b) && (&a.name, &a.on_error) == (&b.name, &b.on_error))
        && new.topics.iter().all(is_same_topic);
    if !fits {
        return Ok(None);
    }
    for (step, usage) in &mut new.usage {
        old.usage.get(step).inspect(|kept| usage.clone_from(kept));
    }
    let setup = Setup {
        globals: old.globals.clone(),
        batch_size: old.batch_size,
        throttle: old.throttle.clone(),
        wall_clock: old.wall_clock.clone(),
        node_id: old.node_id.clone(),
        address: old.address.clone(),
        debug_hooks: old.debug_hooks.clone(),
        commit_limit: old.commit_limit.clone(),
        ..new
    };
    Reload::new(log, old, Arc::new(setup)).map(Some)
}
