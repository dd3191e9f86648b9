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
use crate::operators::{Fatal, Firing, Wake};
use crate::quota::OverQuota;
use crate::record::Record;
use crate::record::time::Millis;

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
        let began = self.setup.clock.instant();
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
        wake: Wake,
        now: Millis,
    ) -> Result<()> {
        let (units, began) = (self.pace.size(), self.setup.clock.instant());
        let firing = |other| if other == node { Firing::Now(wake, units) } else { Firing::Later };
        let ran =
            pipeline.run(ticks, firing, now).map(|()| pipeline.keep(&[], &mut self.counts, now));
        let Outcome::Blamed(owner, cause) = self.judge(pipeline, ran, units, began)? else {
            return Ok(());
        };
        let handled = pipeline.abandon(node, wake, now).and_then(|timer| {
            self.blame(
                pipeline,
                (owner, cause),
                timer.iter().next().unwrap_or_default(),
                Culprit::Timer(node),
                now,
            )
        });
        pipeline.end_batch(handled.is_ok());
        handled
    }

    fn judge(
        &mut self,
        pipeline: &mut Pipeline,
        ran: Result<usize, (Owner, Error)>,
        units: usize,
        began: Instant,
    ) -> Result<Outcome> {
        match ran {
            Ok(bytes) => {
                self.pace.succeeded(units, self.setup.clock.instant() - began, bytes);
                Ok(Outcome::Kept)
            }
            Err((_, error)) if error.is::<Fatal>() || (units == 1 && error.is::<OverQuota>()) => {
                pipeline.undo(true);
                Err(error)
            }
            Err((owner, cause)) => {
                let blamed = self.pace.failed(units);
                pipeline.undo(blamed);
                Ok(if blamed { Outcome::Blamed(owner, cause) } else { Outcome::Undone })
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
        Failure { plan: &self.setup.plan, subtopology, owner, cause, record, culprit, locate }
            .handle(pipeline, self.failures, now)?;
        self.failures += 1;
        self.counts.failed += 1;
        Ok(())
    }
}
