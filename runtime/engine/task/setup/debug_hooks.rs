//! How an application's tasks are watched on one node. The hooks outlast runs and versions.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::capsule::Capsules;
use crate::task::observer::TaskObserver;

#[derive(Default)]
pub struct DebugHooks {
    /// Where capsules of guests' failures are saved. With `None`, no capsule is made.
    pub capsules: Option<Capsules>,
    /// The application's shadow, if it has one.
    pub(crate) observer: Mutex<Option<Arc<dyn TaskObserver>>>,
}

impl DebugHooks {
    pub fn with_capsules(capsules: Capsules) -> Arc<Self> {
        Self { capsules: Some(capsules), ..Self::default() }.into()
    }

    /// The observer that the tasks of a version are to report to.
    pub(crate) fn observer_of(&self, version: u32) -> Option<Arc<dyn TaskObserver>> {
        let observer = self.observer.lock();
        observer
            .clone()
            .filter(|observer| observer.is_open() && observer.observed_version() == version)
    }
}
