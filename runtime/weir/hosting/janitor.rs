//! Removes what deleted applications and reset steps have left behind.
//!
//! A reset step's topics never come into use again, so any node may delete them, and at any time. A
//! deleted application's name may, so the catalog says when it has been cleared, and no node touches
//! it after that.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use weir_engine::node::Steppable;
use weir_engine::task::Recorded;
use weir_log::{Signal, TopicPartition, offsets_topic};

use super::catalog::Change;
use super::redrive::redrive_group;
use super::{AppId, Host, Version};

const LOOK_EVERY: Duration = Duration::from_secs(60);

/// While some task has yet to leave its old topics, the pause grows from this.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

/// How long a request waits for a deleted application to be cleared.
const CLEARING: Duration = Duration::from_secs(15);

/// Machine code that is newer than this may be for a version that is about to be deployed.
const LONGEST_DEPLOY: Duration = Duration::from_secs(600);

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
        let tenants = Vec::from_iter(self.host.registry.catalog().tenants().cloned());
        self.discard_components()?;
        let mut is_unfinished = false;
        for tenant in &tenants {
            for name in tenant.uncleared.iter().take_while(|_| !is_ending()) {
                is_unfinished |=
                    !self.clear(&AppId { tenant: tenant.name.clone(), name: name.clone() })?;
            }
        }
        let mut app_versions =
            tenants.iter().flat_map(|it| it.apps.values()).map(|app| &app.current.app_version);
        if app_versions.any(|it| it.generation > 0 || !it.generations.is_empty()) {
            is_unfinished |= self.delete_outlived(is_ending)?;
        }
        Ok(is_unfinished)
    }

    /// Deletes the topics of steps that have been reset. Returns whether some must wait.
    fn delete_outlived(&self, is_ending: &dyn Fn() -> bool) -> Result<bool> {
        let (mut is_unfinished, mut taken_over) = (false, BTreeMap::new());
        for (topic, _) in self.host.node.log.topics()?.into_iter().take_while(|_| !is_ending()) {
            let Some((id, app)) =
                owner(&topic).and_then(|id| Some((id.clone(), self.host.app(&id).ok()?)))
            else {
                continue;
            };
            if !app.current.app_version.has_outlived(&id.name, &topic) {
                continue;
            }
            let known = taken_over.get(&id).copied();
            let is_free = known.map_or_else(|| self.has_taken_over(&id, &app.current), Ok)?;
            if is_free {
                self.delete(&topic, &id)?;
            }
            is_unfinished |= !is_free;
            taken_over.insert(id, is_free);
        }
        Ok(is_unfinished)
    }

    fn delete(&self, topic: &str, id: &AppId) -> Result<()> {
        self.host.node.log.delete(topic)?;
        tracing::info!("deleted topic {topic}, which {id} has left behind");
        Ok(())
    }

    /// Deletes a deleted application's topics and groups. Returns false if some node still runs it.
    fn clear(&self, id: &AppId) -> Result<bool> {
        let (host, log, group) = (&self.host, &*self.host.node.log, id.group());
        if host.apps.lock().contains_key(id) || log.members(&group)? > 0 {
            return Ok(false);
        }
        // It is asked before each deletion, since the name may have been taken again.
        let is_uncleared = || {
            host.registry
                .sync()
                .map(|()| host.registry.catalog().tenant(&id.tenant).uncleared.contains(&id.name))
        };
        let groups = [redrive_group(&group), group];
        let is_offsets_topic =
            |topic: &str| groups.iter().any(|group| offsets_topic(group) == topic);
        // An offsets topic goes last, with its group, or the rest would look as if it had lost its offsets.
        for (topic, _) in log.topics()? {
            if topic.starts_with(&id.prefix()) && !is_offsets_topic(&topic) && is_uncleared()? {
                self.delete(&topic, id)?;
            }
        }
        for group in &groups {
            if is_uncleared()? {
                log.delete_group(group)?;
            }
        }
        host.registry.change((&id.tenant, "weir"), |tenant| {
            Ok((
                tenant
                    .uncleared
                    .contains(&id.name)
                    .then(|| Change::Cleared { app: id.name.clone() }),
                true,
            ))
        })
    }

    /// Removes the components that no version in any history has.
    fn discard_components(&self) -> Result<()> {
        let (registry, unused) = (&self.host.registry, self.host.registry.catalog().unused());
        for (digest, (bytes, offsets)) in unused {
            let is_discarded = registry.change(("", "weir"), |_| {
                let catalog = registry.catalog();
                let is_unused = catalog.uploads.contains_key(&digest) && !catalog.is_used(&digest);
                Ok((is_unused.then(|| Change::Discard { digest: digest.clone() }), is_unused))
            })?;
            if is_discarded {
                self.host.components.remove(&digest, bytes, &offsets)?;
            }
        }
        self.host.prune_machine_code();
        Ok(())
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

impl Steppable for Janitor {
    fn signal(&self) -> Arc<Signal> {
        self.signal.clone()
    }

    fn turn(&mut self, is_ending: &dyn Fn() -> bool) -> Duration {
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
    /// Gives the janitors time to clear a name, so that whatever takes it next finds nothing there.
    pub(super) fn wait_until_cleared(&self, id: &AppId) {
        let began = Instant::now();
        while self.registry.catalog().tenant(&id.tenant).uncleared.contains(&id.name)
            && began.elapsed() < CLEARING
        {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Removes the state of applications that were deleted while this node was away.
    pub(super) fn tidy_disk(&self) -> Result<()> {
        for tenant in self.registry.catalog().tenants() {
            for name in tenant.deleted.keys() {
                let id = AppId { tenant: tenant.name.clone(), name: name.clone() };
                self.node.state()?.forget(&id.prefix(), |_| true)?;
                self.node.data.capsules(&id.tenant, &id.name).clear();
            }
        }
        self.node.state()?.forget(weir_engine::shadow::SHADOW_PREFIX, |_| true)
    }

    /// Keeps that of each application's last two versions.
    fn prune_machine_code(&self) {
        let tenants = self.tenants();
        let versions =
            tenants.iter().flat_map(|it| it.apps.values()).flat_map(|app| app.history().take(2));
        let wanted = HashSet::<&str>::from_iter(
            versions.flat_map(|it| it.components.values()).map(|it| &*it.digest),
        );
        let catalog = self.registry.catalog();
        let is_discarded = |digest: &str| {
            !catalog.uploads.contains_key(digest)
                && catalog.discarded.iter().any(|it| it.0 == digest)
        };
        self.components.sandbox.prune(|digest, age| {
            !wanted.contains(digest) && (age > LONGEST_DEPLOY || is_discarded(digest))
        });
    }
}
