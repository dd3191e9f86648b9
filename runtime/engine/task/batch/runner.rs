//! Runs a batch, keeps or undoes it, and has `on-error` handle a unit that is at fault.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use weir_model::record::Record;
use weir_model::record::time::Millis;
use weir_sandbox::thread_cpu;

use super::failure::{FailedUnit, UnitFailure};
use super::outcome::{BatchFailure, BatchOutcome, FailureOwner};
use super::sizer::BatchSizer;
use super::spec::{BatchKind, BatchSpec, BatchWatermarks};
use crate::capsule::{Capsule, Label};
use crate::operators::repartition::Origin;
use crate::operators::{FiringMode, WakeReason, should_isolate_unit};
use crate::task::counts::{Counts, is_failure_logged};
use crate::task::id::TaskId;
use crate::task::observer::TaskRecorder;
use crate::task::pipeline::Pipeline;
use crate::task::setup::Setup;

/// Runs one task's batches.
pub struct BatchRunner {
    setup: Arc<Setup>,
    id: TaskId,
    pub sizer: BatchSizer,
    /// What the task has done since it last prepared a commit.
    pub counts: Counts,
    /// How many units have been skipped or dead-lettered since the task was opened.
    failures: u64,
    /// Set while a shadow follows the task.
    pub recorder: Option<Box<dyn TaskRecorder>>,
}

impl BatchRunner {
    pub fn new(setup: Arc<Setup>, id: TaskId) -> Self {
        Self {
            sizer: BatchSizer::new(setup.batch_size),
            setup,
            id,
            counts: Counts::default(),
            failures: 0,
            recorder: None,
        }
    }

    /// Runs the units that are in the pipeline's input flows. `origins` has an entry for each unit.
    pub fn run_input(
        &mut self,
        pipeline: &mut Pipeline,
        watermarks: &BatchWatermarks,
        origins: &[Option<Origin<'_>>],
        now: Millis,
    ) -> Result<BatchOutcome> {
        let kind = BatchKind::Input { units: origins.len() };
        self.run(pipeline, BatchSpec { kind, watermarks, now }, origins)
    }

    /// Fires some of one operator's due timers. A timer that is at fault is handled by `on-error`.
    pub fn fire_timers(
        &mut self,
        pipeline: &mut Pipeline,
        watermarks: &BatchWatermarks,
        operator: usize,
        wake: WakeReason,
        now: Millis,
    ) -> Result<()> {
        let kind = BatchKind::Timers { operator, wake, at_most: self.sizer.size() };
        let outcome = self.run(pipeline, BatchSpec { kind, watermarks, now }, &[])?;
        let BatchOutcome::UnitFailed(failure) = outcome else { return Ok(()) };
        let handled = pipeline.abandon_timer(operator, wake, now).and_then(|timer| {
            let record = timer.iter().next().unwrap_or_default();
            self.handle_failure(pipeline, failure, record, FailedUnit::Timer { operator }, now)
        });
        pipeline.end_batch(handled.is_ok());
        handled
    }

    /// Runs a batch, and keeps or undoes it. A batch of timers has no `origins`.
    fn run(
        &mut self,
        pipeline: &mut Pipeline,
        batch: BatchSpec<'_>,
        origins: &[Option<Origin<'_>>],
    ) -> Result<BatchOutcome> {
        let (BatchKind::Input { units } | BatchKind::Timers { at_most: units, .. }) = batch.kind;
        let firing = |index| match batch.kind {
            BatchKind::Input { .. } => FiringMode::of_records(units),
            BatchKind::Timers { operator, wake, .. } => {
                FiringMode::of_timers(index, Some(operator), wake, units)
            }
        };
        // Guests keep a transcript for a capsule only on a unit's last try, and only if its failure would be
        // logged.
        let is_recording = units == 1
            && self.sizer.is_retrying()
            && is_failure_logged(self.failures + 1)
            && self.setup.debug_hooks.capsules.is_some();

        let began = self.setup.wall_clock.instant();
        let cpu_before = self.recorder.is_some().then(thread_cpu);
        let result = pipeline.run(batch.watermarks, firing, batch.now, is_recording);
        if let (Some(recorder), Some(cpu_before)) = (&mut self.recorder, cpu_before) {
            let cpu = thread_cpu().saturating_sub(cpu_before);
            recorder.on_batch_run(pipeline, batch, &result, cpu);
        }
        let outcome = match result {
            Ok(()) => {
                self.keep(pipeline, origins, units, batch.now, began);
                Ok(BatchOutcome::Kept)
            }
            Err(failure) => self.undo(pipeline, failure, units),
        };
        if let Some(recorder) = &mut self.recorder {
            recorder.on_batch_end(pipeline, &outcome);
        }
        outcome
    }

    fn keep(
        &mut self,
        pipeline: &mut Pipeline,
        origins: &[Option<Origin<'_>>],
        units: usize,
        now: Millis,
        began: Instant,
    ) {
        let bytes = pipeline.keep(origins, &mut self.counts, now);
        let took = self.setup.wall_clock.instant() - began;
        self.sizer.on_success(units, took, bytes > self.setup.max_batch_bytes());
    }

    /// Undoes a batch that failed. Returns the error if no unit is at fault.
    fn undo(
        &mut self,
        pipeline: &mut Pipeline,
        failure: BatchFailure,
        units: usize,
    ) -> Result<BatchOutcome> {
        if !should_isolate_unit(&failure.cause, units) {
            pipeline.undo(true);
            return Err(failure.cause);
        }
        let is_unit_at_fault = self.sizer.on_failure(units);
        pipeline.undo(is_unit_at_fault);
        Ok(if is_unit_at_fault { BatchOutcome::UnitFailed(failure) } else { BatchOutcome::Undone })
    }

    /// Applies `on-error` to a unit that is at fault. Returns an error if the policy is to stop.
    pub fn handle_failure(
        &mut self,
        pipeline: &mut Pipeline,
        failure: BatchFailure,
        record: Record<'_>,
        unit: FailedUnit<'_>,
        now: Millis,
    ) -> Result<()> {
        let failure = UnitFailure {
            plan: &self.setup.plan,
            subtopology: self.setup.subtopology(self.id),
            owner: failure.owner,
            cause: failure.cause,
            record,
            unit,
            locate: self.setup.locate.as_ref(),
        };
        if let Err(error) = self.save_capsule(pipeline, &failure, now) {
            tracing::warn!("cannot keep a capsule of a failure: {error:#}");
        }
        failure.apply_policy(pipeline, self.failures + 1, now)?;
        self.failures += 1;
        self.counts.failed += 1;
        self.counts.last_failure = Some(failure.to_string().into());
        Ok(())
    }

    /// Saves a capsule of the failure, if it is a guest's and the guest left a transcript.
    fn save_capsule(
        &self,
        pipeline: &Pipeline,
        failure: &UnitFailure<'_>,
        now: Millis,
    ) -> Result<()> {
        let FailureOwner::Operator(operator) = failure.owner else { return Ok(()) };
        let Setup { plan, debug_hooks, components, .. } = &*self.setup;
        let transcript = pipeline.stages[operator].env.as_ref().and_then(|env| env.take_failure());
        let Some(transcript) = transcript else { return Ok(()) };
        let Some(guest) = &failure.subtopology.operators[operator].guest else { return Ok(()) };
        let Some(capsules) = &debug_hooks.capsules else { return Ok(()) };
        let label = Label {
            id: String::new(),
            app: plan.name.clone(),
            version: plan.app_version.number,
            at: now,
            failure: failure.to_string(),
        };
        let digest = &components[&guest.component].digest;
        let capsule = Capsule::new(label, &guest.component, digest, transcript)?;
        let file = capsules.save(&capsule)?;
        if plan.app_version.is_standalone {
            tracing::info!("to see a failure again: weir reproduce {}", file.display());
        } else {
            tracing::info!(
                "to get a failure's capsule: weir capsules {} {}",
                plan.name,
                capsule.label.id
            );
        }
        Ok(())
    }
}
