//! A reload: takes a running application to a later version, without leaving the consumer group.
//!
//! Tasks keep their shards and the records that have been fetched for them. So a reload needs no rebalance
//! and usually no restore, and processing pauses for about one commit.
//!
//! # The steps
//!
//! On the caller's thread, in `offer_version`, while the old version keeps running:
//!
//! 1. **The new version is set up** (`topics::set_up_tasks` in `node/startup/topics.rs`). It is planned,
//!    and the topics that it lacks are created. The result is a `Setup`: the plan, the components and all else
//!    that the version's tasks share.
//! 2. **The versions are compared** (`can_reload_in_place`). The consumer, the producer and the global tables
//!    stay as they are. So the new version must have the same guarantee, the same greatest number of tasks and
//!    the same global tables. It must not write to a topic with a lower limit on a message's size, and no topic
//!    may have been re-created or have gained partitions.
//! 3. **The version is offered.** It is left in the run's `AppStatus`, and the driver is woken.
//!
//! On the driver's thread, in `Driver::reload_if_offered` (`driver.rs`):
//!
//! 4. **Every task is suspended**, which makes a commit due at once (see `node/commit/mod.rs`). The driver
//!    goes on taking turns until all work is committed and no revocation is pending.
//! 5. **The tasks are rebuilt** (`ActiveTasks::apply_reload` in `node/tasks/mod.rs`). The new setup replaces
//!    the old. `restore/carry_over.rs` rebuilds each task around its shards and inputs.
//! 6. **A task that cannot be carried over is restored**, as after a rebalance. It keeps its shards, and its
//!    records are fetched again. It cannot be if its inputs or their decoding have changed, if the version resets
//!    their offsets or watermarks, or if it needs a changelog that has records and that the old task did not have.
//! 7. **The tasks commit**, and their offsets' metadata then names the new version. A processor with a new
//!    state version migrates its stores (`operators/process/migration.rs`) before its task reads on.
//!
//! If the new version does not fit in step 2, the node commits, leaves the group, and joins it again with the
//! new version (`Node::run_attempts` in `node/run/mod.rs`). An *attempt* is the life of one driver and its clients.
//!
//! Each node reloads by itself, so two versions may share the group for a while. A node that is behind
//! cannot restore a task whose offsets name a later version (`OffsetStamp::check_not_superseded` in
//! `task/offsets/progress.rs`). It retries until it has that version too.

use std::sync::Arc;

use anyhow::Result;

use weir_log::Log;
use weir_state::StateDb;

use crate::node::Node;
use crate::node::application::Application;
use crate::node::startup::topics;
use crate::node::status::control::RunControl;
use crate::restore::Reload;
use crate::task::Setup;

impl Node {
    /// Sets up a later version on this thread, and has the run switch to it after its next commit. If the
    /// version must join the group again or load other global tables, the run starts a new attempt instead.
    pub fn reload(&self, application: Arc<Application>, control: &RunControl) -> Result<()> {
        offer_version(&*self.log, &self.state()?, application, control)
    }
}

/// Does the work of [`Node::reload`]. The simulator, which has no `Node`, calls this directly.
pub(crate) fn offer_version(
    log: &dyn Log,
    state: &StateDb,
    application: Arc<Application>,
    control: &RunControl,
) -> Result<()> {
    loop {
        let running = control.app_status.lock().setup.clone();
        let reload = match &running {
            Some(old) => {
                let new =
                    topics::set_up_tasks(log, state, &application, &old.tuning, &old.app_context)?;
                prepare_reload(log, old, new)?
            }
            // The run is between attempts, and its next attempt starts with the new version.
            None => None,
        };
        let mut app_status = control.app_status.lock();
        // If the run has changed its setup meanwhile, the reload is prepared again for that setup.
        if app_status.setup.as_ref().map(Arc::as_ptr) == running.as_ref().map(Arc::as_ptr) {
            app_status.latest_application = Some(application);
            // With a later application and no reload, the driver ends its attempt.
            app_status.reload = reload;
            control.driver_signal.raise();
            return Ok(());
        }
    }
}

/// Completes `new` with what it takes over from `old`. Returns `None` if `new` needs a new attempt.
fn prepare_reload(log: &dyn Log, old: &Setup, mut new: Setup) -> Result<Option<Reload>> {
    if !can_reload_in_place(old, &new) {
        return Ok(None);
    }
    for (step, usage) in &mut new.usage {
        if let Some(old_usage) = old.usage.get(step) {
            usage.clone_from(old_usage);
        }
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

/// Whether `new` can take the place of `old` within one attempt.
fn can_reload_in_place(old: &Setup, new: &Setup) -> bool {
    let (old_member, new_member) = (old.member(), new.member());
    let fits_clients = old_member.partitions == new_member.partitions
        && old_member.guarantee == new_member.guarantee
        && old_member.max_message_bytes <= new_member.max_message_bytes;
    let has_same_globals = old.plan.global_tables.len() == new.plan.global_tables.len()
        && old.plan.global_tables.iter().zip(&new.plan.global_tables).all(|(old, new)| {
            old.decodes_same_as(new) && old.name == new.name && old.on_error == new.on_error
        });
    // No topic that both versions use has been re-created or has gained partitions.
    let has_same_topics = new.topics.iter().all(|(topic, info)| {
        let known = old.topics.get(topic);
        known.is_none_or(|known| known.id == info.id && known.partitions == info.partitions)
    });
    fits_clients && has_same_globals && has_same_topics
}
