//! Runs a batch, keeps or undoes it, and applies the policy to a unit that is at fault.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Error, Result};

use weir_model::record::Record;
use weir_model::record::time::Millis;
use weir_sandbox::thread_cpu;

use super::failure::{Culprit, Failure, Owner};
use super::pace::Pace;
use crate::capsule::{Capsule, Label};
use crate::operators::repartition::Origin;
use crate::operators::{Firing, Wake, is_units_fault};
use crate::shadow::ShadowRecorder;
use crate::task::frozen::Counts;
use crate::task::pipeline::{Pipeline, Ticks};
use crate::task::setup::{Setup, TaskId};

pub struct Attempts {
    setup: Arc<Setup>,
    id: TaskId,
    pub pace: Pace,
    /// Since the last freeze.
    pub counts: Counts,
    failures: u64,
    /// While a shadow follows it.
    pub recorder: Option<ShadowRecorder>,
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
            recorder: None,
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
        let units = origins.len();
        self.attempt(pipeline, (None, ticks, now), origins, |_| Firing::of_records(units))
    }

    /// Fires some of one node's due timers.
    pub fn fire(
        &mut self,
        pipeline: &mut Pipeline,
        ticks: &Ticks,
        operator: usize,
        wake: Wake,
        now: Millis,
    ) -> Result<()> {
        let units = self.pace.size();
        let firing = |other| Firing::of_timers(other, Some(operator), wake, units);
        let Outcome::Blamed(owner, cause) =
            self.attempt(pipeline, (Some((wake, units)), ticks, now), &[], firing)?
        else {
            return Ok(());
        };
        let handled = pipeline.abandon(operator, wake, now).and_then(|timer| {
            self.blame(
                pipeline,
                (owner, cause),
                timer.iter().next().unwrap_or_default(),
                Culprit::Timer(operator),
                now,
            )
        });
        pipeline.end_batch(handled.is_ok());
        handled
    }

    /// A batch is of so many timers of a kind, or else has a unit for each origin.
    fn attempt(
        &mut self,
        pipeline: &mut Pipeline,
        batch @ (timers, ticks, now): (Option<(Wake, usize)>, &Ticks, Millis),
        origins: &[Option<Origin<'_>>],
        firing: impl Fn(usize) -> Firing,
    ) -> Result<Outcome> {
        let units = timers.map_or(origins.len(), |(_, units)| units);
        // Of a flood of failures, those that are logged.
        let is_notable = self.failures < 10 || (self.failures + 1).is_power_of_two();
        let is_witnessed = units == 1
            && self.pace.is_retrying()
            && is_notable
            && self.setup.debug_hooks.capsules.is_some();
        let (began, cpu) =
            (self.setup.wall_clock.instant(), self.recorder.as_ref().map(|_| thread_cpu()));
        let ran = pipeline.run(ticks, firing, now, is_witnessed);
        let copy = cpu.map(|cpu| {
            ShadowRecorder::copy(pipeline, batch, &ran, thread_cpu().saturating_sub(cpu))
        });
        let ran = ran.map(|()| pipeline.keep(origins, &mut self.counts, now));
        let outcome = self.judge(pipeline, ran, units, began);
        if let Some((recorder, copy)) = self.recorder.as_ref().zip(copy) {
            if let Ok(Outcome::Kept | Outcome::Blamed(..)) = outcome {
                recorder.batch(copy);
            }
            if !matches!(outcome, Ok(Outcome::Kept)) {
                recorder.restart(pipeline);
            }
        }
        outcome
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
                let took = self.setup.wall_clock.instant() - began;
                self.pace.succeeded(units, took, bytes > self.setup.batch_bytes());
                Ok(Outcome::Kept)
            }
            Err((_, error)) if !is_units_fault(&error, units) => {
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
        let failure =
            Failure { plan: &self.setup.plan, subtopology, owner, cause, record, culprit, locate };
        if let Err(error) = self.keep_capsule(pipeline, &failure, now) {
            tracing::warn!("cannot keep a capsule of a failure: {error:#}");
        }
        failure.handle(pipeline, self.failures, now)?;
        self.failures += 1;
        self.counts.failed += 1;
        self.counts.last_failure = Some(failure.to_string().into());
        Ok(())
    }

    fn keep_capsule(&self, pipeline: &Pipeline, failure: &Failure<'_>, at: Millis) -> Result<()> {
        let (Owner::Operator(operator), Setup { plan, debug_hooks, components, .. }) =
            (failure.owner, &*self.setup)
        else {
            return Ok(());
        };
        let transcript = pipeline.stages[operator].env.as_ref().and_then(|env| env.take_failure());
        if let (Some(transcript), Some(guest), Some(capsules)) =
            (transcript, &failure.subtopology.operators[operator].guest, &debug_hooks.capsules)
        {
            let (app, version) = (plan.name.clone(), plan.app_version.number);
            let label = Label { id: String::new(), app, version, at, failure: failure.to_string() };
            let capsule = Capsule::new(
                label,
                (&guest.component, &components[&guest.component].digest),
                transcript,
            )?;
            let file = capsules.keep(&capsule)?;
            match plan.app_version.is_standalone {
                true => tracing::info!("to see a failure again: weir reproduce {}", file.display()),
                false => tracing::info!(
                    "to get a failure's capsule: weir capsules {} {}",
                    plan.name,
                    capsule.label.id
                ),
            }
        }
        Ok(())
    }
}
