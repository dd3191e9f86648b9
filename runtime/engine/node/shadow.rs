//! Sets a candidate up to run beside a live version, without making a topic or registering a schema.

use std::sync::Arc;

use anyhow::Result;

use weir_model::quota::AppContext;

use super::Node;
use super::application::Application;
use super::pool::Job;
use super::startup::topics;
use crate::shadow::{ReplicaQueue, Shadow};
use crate::task::Setup;

impl Node {
    /// Tasks feed it once it is in their lookout. Its turns are its tenant's.
    pub fn shadow(
        &self,
        (live, live_toml): (&Setup, &str),
        candidate: &Application,
    ) -> Result<Arc<Shadow>> {
        let (plan, mut known) = topics::plan(&*self.log, candidate)?;
        for own in &plan.subtopologies {
            let changelogs =
                own.operators.iter().filter_map(|operator| operator.changelog.as_deref());
            let inputs = own.inputs.iter().map(|input| &*input.topic);
            for topic in own.written_topics().into_iter().chain(changelogs).chain(inputs) {
                let found = live
                    .topics
                    .get(topic)
                    .cloned()
                    .map_or_else(|| self.log.describe(topic), |it| Ok(Some(it)))?;
                // One that would be created has the usual limits, as its neighbours do.
                let neighbour = known.values().max_by_key(|it| it.max_message_bytes).cloned();
                known.extend(found.or(neighbour).map(|info| (topic.to_owned(), info)));
            }
        }
        let (account, workers) = (live.app_context.account.clone(), self.pool.queue());
        let app_context = Arc::new(AppContext::new(account.spare()));
        let setup = Setup {
            globals: live.globals.clone(),
            throttle: Some(self.pool.throttle()),
            ..topics::set_up(
                (plan, known),
                candidate,
                &candidate.registry.scratch(),
                &live.tuning,
                &app_context,
            )?
        };
        let schedule = Box::new(move |lane: Arc<ReplicaQueue>| workers.push(&account, lane));
        Shadow::new((live, live_toml), (setup, &candidate.manifest.toml), self.state()?, schedule)
    }
}

impl Job for ReplicaQueue {
    fn take_turn(self: Arc<Self>) {
        ReplicaQueue::take_turn(self);
    }
}
