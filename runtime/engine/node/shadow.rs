//! Sets up a shadow: a candidate version that runs beside the live version, and whose results are only
//! compared. Setting it up creates no topic and registers no schema.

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
    /// Makes a shadow of `candidate`. The live tasks begin to feed the shadow once it is in their
    /// `DebugHooks`. Its turns on the workers are charged to the live application's tenant.
    pub fn set_up_shadow(
        &self,
        (live, live_toml): (&Setup, &str),
        candidate: &Application,
    ) -> Result<Arc<Shadow>> {
        let (plan, mut known_topics) = topics::plan_application(&*self.log, candidate)?;
        for subtopology in &plan.subtopologies {
            let changelogs = subtopology.changelog_topics();
            let inputs = subtopology.inputs.iter().map(|input| &*input.topic);
            for topic in subtopology.written_topics().into_iter().chain(changelogs).chain(inputs) {
                let found = match live.topics.get(topic) {
                    Some(info) => Some(info.clone()),
                    None => self.log.describe(topic)?,
                };
                // A topic that does not exist yet would be created with the usual limits, so another topic
                // of the application stands in for it.
                let stand_in = known_topics.values().max_by_key(|info| info.max_message_bytes);
                if let Some(info) = found.or_else(|| stand_in.cloned()) {
                    known_topics.insert(topic.to_owned(), info);
                }
            }
        }
        let account = live.app_context.account.clone();
        let workers = self.pool.queue();
        let app_context = Arc::new(AppContext::new(account.for_shadow()));
        let setup = Setup {
            globals: live.globals.clone(),
            throttle: Some(self.pool.throttle()),
            ..topics::build_setup(
                plan,
                known_topics,
                candidate,
                &candidate.registry.scratch(),
                &live.tuning,
                &app_context,
            )?
        };
        let schedule = Box::new(move |queue: Arc<ReplicaQueue>| workers.push(&account, queue));
        Shadow::new((live, live_toml), (setup, &candidate.manifest.toml), self.state()?, schedule)
    }
}

impl Job for ReplicaQueue {
    fn take_turn(self: Arc<Self>) {
        ReplicaQueue::take_turn(self);
    }
}
