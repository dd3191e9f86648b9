//! Removes what deleted applications and reset steps have left behind.
//!
//! Such topics never come into use again, so any node may delete them, and at any time. The one
//! exception is a group's anchor, which holds nothing, and is made again by a run that lacks it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{AppId, Host, Tenant, Version};
use crate::log::{Signal, TopicPartition};
use crate::node::Chore;
use crate::task::Recorded;
use crate::topology::Edition;

const LOOK_EVERY: Duration = Duration::from_secs(60);

/// While some task has yet to leave its old topics, the pause grows from this.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub struct Janitor {
    host: Arc<Host>,
    pub signal: Arc<Signal>,
    pause: Duration,
}

impl Janitor {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, signal: Arc::default(), pause: LOOK_AGAIN }
    }

    /// Returns whether anything is left to do.
    fn sweep(&self, is_ending: &dyn Fn() -> bool) -> Result<bool> {
        let (host, log) = (&self.host, &*self.host.node.log);
        let has_leftovers = |tenant: &Arc<Tenant>| {
            let mut editions = tenant.apps.values().map(|app| &app.current.edition);
            !tenant.deleted.is_empty()
                || editions.any(|it| it.generation > 0 || !it.generations.is_empty())
        };
        if !host.registry.catalog().tenants().any(has_leftovers) {
            return Ok(false);
        }
        let (mut is_unfinished, mut taken_over) = (false, BTreeMap::new());
        for (topic, _) in log.topics()?.into_iter().take_while(|_| !is_ending()) {
            let Some(id) = owner(&topic) else { continue };
            let is_anchor = topic.ends_with(".tasks");
            if is_anchor
                && host.registry.catalog().tenant(&id.tenant).deleted.contains_key(&id.name)
            {
                host.registry.sync()?;
            }
            let tenant = host.registry.catalog().tenant(&id.tenant);
            let is_free = match (tenant.apps.get(&id.name), tenant.deleted.get(&id.name)) {
                (Some(app), _) if app.current.edition.has_outlived(&id.name, &topic) => {
                    let known = taken_over.get(&id).copied();
                    let is_free =
                        known.map_or_else(|| self.has_taken_over(&id, &app.current), Ok)?;
                    *taken_over.entry(id.clone()).or_insert(is_free)
                }
                (None, Some(&first))
                    if is_anchor
                        || Edition::new(&id.tenant, first, first)
                            .has_outlived(&id.name, &topic) =>
                {
                    !host.apps.lock().contains_key(&id)
                }
                _ => continue,
            };
            if is_free {
                log.delete(&topic)?;
                tracing::info!("deleted topic {topic}, which {id} has left behind");
            }
            is_unfinished |= !is_free;
        }
        Ok(is_unfinished)
    }

    /// Whether every task has committed as a version.
    fn has_taken_over(&self, id: &AppId, version: &Version) -> Result<bool> {
        let (_, plan) = version.plan(&id.name)?;
        let inputs = plan.inputs().flat_map(|input| {
            (0..input.partitions).map(|partition| TopicPartition::new(&input.topic, partition))
        });
        let offsets = self.host.node.log.last_committed(&plan.group, &Vec::from_iter(inputs))?;
        Ok(offsets.iter().all(|committed| {
            let stamp = committed.as_ref().and_then(|it| Recorded::decode(it).ok()?.1);
            stamp.is_some_and(|stamp| stamp.version >= version.number())
        }))
    }
}

/// The application that an internal topic would be of.
fn owner(topic: &str) -> Option<AppId> {
    let ["weir", tenant, name, _] = Vec::from_iter(topic.splitn(4, '.'))[..] else { return None };
    Some(AppId { tenant: tenant.to_owned(), name: name.to_owned() })
}

impl Chore for Janitor {
    fn signal(&self) -> Arc<Signal> {
        self.signal.clone()
    }

    fn turn(&mut self, is_ending: &dyn Fn() -> bool) -> Duration {
        self.host.prune_machine_code();
        match self.sweep(is_ending) {
            Ok(true) => {
                self.pause = LOOK_EVERY.min(self.pause * 3 / 2);
                return self.pause;
            }
            Ok(false) => self.pause = LOOK_AGAIN,
            Err(error) => tracing::warn!("cannot delete topics that are left behind: {error:#}"),
        }
        LOOK_EVERY
    }
}

impl Host {
    /// Removes the state of applications that were deleted while this node was away.
    pub(super) fn tidy_disk(&self) -> Result<()> {
        for tenant in self.registry.catalog().tenants() {
            for name in tenant.deleted.keys() {
                let id = AppId { tenant: tenant.name.clone(), name: name.clone() };
                self.node.state()?.forget(&id.prefix(), |_| true)?;
                self.node.data.capsules(&id.tenant, &id.name).clear();
            }
        }
        self.node.state()?.forget(crate::task::SHADOW_PREFIX, |_| true)
    }

    /// Keeps that of each application's last two versions.
    fn prune_machine_code(&self) {
        let tenants = self.tenants();
        let versions =
            tenants.iter().flat_map(|it| it.apps.values()).flat_map(|app| app.history().take(2));
        let wanted = HashSet::<&str>::from_iter(
            versions.flat_map(|it| it.components.values()).map(|it| &*it.digest),
        );
        self.components.sandbox.prune(|digest| wanted.contains(digest));
    }
}
