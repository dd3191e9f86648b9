//! Runs a batch, keeps or undoes it, and applies the policy to a unit that is at fault.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Error, Result};

use super::failure::{Culprit, Failure, Owner};
use super::frozen::Counts;
use super::pace::Pace;
use super::pipeline::{Pipeline, Ticks};
use super::setup::{Setup, TaskId};
use crate::operators::repartition::Origin;
use crate::operators::{Firing, Halt};
use crate::record::Record;
use crate::record::time::{INFINITY, Millis};
use crate::sandbox::TimerKind;

pub struct Attempts {
    setup: Arc<Setup>,
    id: TaskId,
    pub pace: Pace,
    /// Since the last freeze.
    pub counts: Counts,
    failures: u64,
}

pub enum Outcome {
    Kept,
    /// To be run again, in smaller batches.
    Undone,
    /// Undone, and its one unit is at fault.
    Blamed(Owner, Error),
}

impl Attempts {
    pub fn new(setup: Arc<Setup>, id: TaskId) -> Self {
        Self {
            pace: Pace::new(setup.batch_size),
            setup,
            id,
            counts: Counts::default(),
            failures: 0,
        }
    }

    /// Runs the units that are in the pipeline's input flows; `origins` has one for each.
    pub fn read(
        &mut self,
        pipeline: &mut Pipeline,
        ticks: &Ticks,
        origins: &[Option<Origin<'_>>],
        now: Millis,
    ) -> Result<Outcome> {
        // A unit that runs alone leaves its timers to later batches, so that each is blamed apart.
        let firing = if origins.len() == 1 { Firing::Later } else { Firing::WhenDue };
        let began = Instant::now();
        let ran = pipeline
            .run(ticks, |_| firing, now)
            .map(|()| pipeline.keep(origins, &mut self.counts, now));
        self.judge(pipeline, ran, origins.len(), began)
    }

    /// Fires some of one node's due timers.
    pub fn fire(
        &mut self,
        pipeline: &mut Pipeline,
        ticks: &Ticks,
        node: usize,
        kind: TimerKind,
        now: Millis,
    ) -> Result<()> {
        let (units, began) = (self.pace.size(), Instant::now());
        let firing = |other| if other == node { Firing::Now(kind, units) } else { Firing::Later };
        let ran =
            pipeline.run(ticks, firing, now).map(|()| pipeline.keep(&[], &mut self.counts, now));
        let (Outcome::Blamed(owner, cause), Some(state)) =
            (self.judge(pipeline, ran, units, began)?, pipeline.state(node))
        else {
            return Ok(());
        };
        let timer = state.lock().begin_firing(kind, INFINITY, 1)?;
        let handled = self.blame(pipeline, (owner, cause), timer.get(0), Culprit::Timer(node), now);
        let mut state = state.lock();
        state.end_firing(handled.is_ok().into());
        state.keep();
        handled
    }

    fn judge(
        &mut self,
        pipeline: &mut Pipeline,
        ran: Result<usize, (Owner, Halt)>,
        units: usize,
        began: Instant,
    ) -> Result<Outcome> {
        match ran {
            Ok(bytes) => {
                self.pace.succeeded(units, began.elapsed(), bytes);
                Ok(Outcome::Kept)
            }
            Err((owner, Halt::Failed(cause))) => {
                let blamed = self.pace.failed(units);
                pipeline.undo(blamed);
                Ok(if blamed { Outcome::Blamed(owner, cause) } else { Outcome::Undone })
            }
            Err((_, Halt::Fatal(error))) => {
                pipeline.undo(true);
                Err(error)
            }
        }
    }

    /// Returns an error if the policy is to stop.
    pub fn blame(
        &mut self,
        pipeline: &mut Pipeline,
        (owner, cause): (Owner, Error),
        record: Record<'_>,
        culprit: Culprit<'_>,
        now: Millis,
    ) -> Result<()> {
        let (subtopology, locate) = (self.setup.subtopology(self.id), self.setup.locate.as_ref());
        Failure { subtopology, owner, cause, record, culprit, locate }.handle(
            pipeline,
            self.failures,
            now,
        )?;
        self.failures += 1;
        self.counts.failed += 1;
        Ok(())
    }
}
