//! How an application's tasks are watched on one node, from one run and one version to the next.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::capsule::Capsules;
use crate::shadow::Shadow;

#[derive(Default)]
pub struct DebugHooks {
    /// With none, no capsule is kept.
    pub capsules: Option<Capsules>,
    pub shadow: Mutex<Option<Arc<Shadow>>>,
}

impl DebugHooks {
    pub fn keeping(capsules: Capsules) -> Arc<Self> {
        Self { capsules: Some(capsules), ..Self::default() }.into()
    }

    /// The one that tasks of a version are to feed.
    pub(crate) fn shadow_of(&self, version: u32) -> Option<Arc<Shadow>> {
        self.shadow.lock().clone().filter(|it| it.is_open() && it.live_version == version)
    }
}
