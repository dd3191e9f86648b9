//! The thread that removes what deleted applications and reset steps have left behind.
//!
//! The old topics of a reset step are never used again, so any node may delete them at any time. The name of a
//! deleted application may be used again. So the catalog records when that name has been **cleared** of its
//! topics and groups, and no janitor touches the name after that.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use weir_engine::node::{self, Steppable};
use weir_engine::task::CommittedProgress;
use weir_log::{Signal, TopicPartition, offsets_topic};
use weir_plan::AppVersion;

use super::catalog::{BY_WEIR, CLUSTER, Change};
use super::redrive::redrive_group;
use super::{AppId, Host, Version};

/// The longest time between two clean-ups.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);

/// While some task still uses topics that are to be deleted, the delay between clean-ups grows from this.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(200);

/// How long a request waits for a deleted application to be cleared, and how often it checks.
const CLEAR_TIMEOUT: Duration = Duration::from_secs(15);
const CLEAR_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Compiled code that is newer than this may be for a version that is about to be deployed.
const LONGEST_DEPLOY: Duration = Duration::from_secs(600);

/// How many of each application's latest versions keep their compiled code on disk.
const CACHED_VERSIONS: usize = 2;

pub struct Janitor {
    host: Arc<Host>,
    pub signal: Arc<Signal>,
    retry_delay: Duration,
    /// For each application with shared changelogs, the resets whose state has been deleted from them.
    deleted_resets: BTreeMap<AppId, BTreeMap<String, u32>>,
}

impl Janitor {
    pub fn new(host: Arc<Host>) -> Self {
        Self {
            host,
            signal: Arc::default(),
            retry_delay: MIN_RETRY_DELAY,
            deleted_resets: BTreeMap::new(),
        }
    }

    /// Deletes all that can be deleted. Returns whether anything must wait for a later clean-up.
    fn clean_up(&mut self, is_ending: &dyn Fn() -> bool) -> Result<bool> {
        let tenants = Vec::from_iter(self.host.control_topic.catalog().tenants().cloned());
        self.discard_unused_components()?;
        let mut is_unfinished = false;
        for tenant in &tenants {
            for name in tenant.uncleared.iter().take_while(|_| !is_ending()) {
                let id = AppId { tenant: tenant.name.clone(), name: name.clone() };
                if !self.clear_deleted_app(&id)? {
                    is_unfinished = true;
                }
            }
        }
        // Topics are listed only if some application's state has been reset.
        let mut app_versions =
            tenants.iter().flat_map(|it| it.apps.values()).map(|app| &app.current.app_version);
        if app_versions.any(|it| it.generation > 0 || !it.generations.is_empty()) {
            is_unfinished |= self.delete_obsolete_topics(is_ending)?;
        }
        self.deleted_resets.retain(|id, _| self.host.app(id).is_ok());
        for tenant in &tenants {
            for (name, app) in tenant.apps.iter().take_while(|_| !is_ending()) {
                let id = AppId { tenant: tenant.name.clone(), name: name.clone() };
                is_unfinished |= self.delete_obsolete_stores(id, &app.current)?;
            }
        }
        Ok(is_unfinished)
    }

    /// Deletes the state of reset steps from an application's shared changelogs. Returns whether that must wait.
    fn delete_obsolete_stores(&mut self, id: AppId, version: &Version) -> Result<bool> {
        let AppVersion { shared, generations: resets, .. } = &version.app_version;
        if shared.is_empty() || resets.is_empty() || self.deleted_resets.get(&id) == Some(resets) {
            return Ok(false);
        }
        if !self.have_all_tasks_switched(&id, version)? {
            return Ok(true);
        }
        node::delete_obsolete_stores(&*self.host.node.log, &version.plan(&id.name)?.1)?;
        self.deleted_resets.insert(id, resets.clone());
        Ok(false)
    }

    /// Deletes the old topics of steps that have been reset. Returns whether any topic must wait, because a
    /// task of an earlier version may still use it.
    fn delete_obsolete_topics(&self, is_ending: &dyn Fn() -> bool) -> Result<bool> {
        let mut is_unfinished = false;
        let mut has_switched_by_app = BTreeMap::new();
        for (topic, _) in self.host.node.log.topics()?.into_iter().take_while(|_| !is_ending()) {
            let Some(id) = topic_owner(&topic) else { continue };
            let Ok(app) = self.host.app(&id) else { continue };
            if !app.current.app_version.is_obsolete_topic(&id.name, &topic) {
                continue;
            }
            let has_switched = match has_switched_by_app.get(&id) {
                Some(&known) => known,
                None => self.have_all_tasks_switched(&id, &app.current)?,
            };
            if has_switched {
                self.delete_topic(&topic, &id)?;
            } else {
                is_unfinished = true;
            }
            has_switched_by_app.insert(id, has_switched);
        }
        Ok(is_unfinished)
    }

    fn delete_topic(&self, topic: &str, id: &AppId) -> Result<()> {
        self.host.node.log.delete(topic)?;
        tracing::info!("deleted topic {topic}, which {id} has left behind");
        Ok(())
    }

    /// Deletes a deleted application's topics and groups. Returns false if some node still runs it.
    fn clear_deleted_app(&self, id: &AppId) -> Result<bool> {
        let host = &self.host;
        let log = &*host.node.log;
        let group = id.group();
        if host.apps.lock().contains_key(id) || log.member_count(&group)? > 0 {
            return Ok(false);
        }
        // The catalog is checked before each deletion, since a new application may have taken the name.
        let is_uncleared = || -> Result<bool> {
            host.control_topic.sync()?;
            Ok(host.control_topic.catalog().tenant(&id.tenant).uncleared.contains(&id.name))
        };
        let groups = [redrive_group(&group), group];
        let is_offsets_topic =
            |topic: &str| groups.iter().any(|group| offsets_topic(group) == topic);
        // An offsets topic is deleted last, with its group. Otherwise the remaining topics would look like
        // state whose offsets were lost.
        for (topic, _) in log.topics()? {
            if topic.starts_with(&id.topic_prefix()) && !is_offsets_topic(&topic) && is_uncleared()?
            {
                self.delete_topic(&topic, id)?;
            }
        }
        for group in &groups {
            if is_uncleared()? {
                log.delete_group(group)?;
            }
        }
        host.control_topic.change(&id.tenant, BY_WEIR, |tenant| {
            let is_uncleared = tenant.uncleared.contains(&id.name);
            Ok(is_uncleared.then(|| Change::Cleared { app: id.name.clone() }))
        })?;
        Ok(true)
    }

    /// Removes the components that no version in any application's history has.
    fn discard_unused_components(&self) -> Result<()> {
        let control_topic = &self.host.control_topic;
        let unused = control_topic.catalog().unused_components();
        for (digest, copies) in unused {
            let is_discarded = control_topic.change_returning(CLUSTER, BY_WEIR, |_| {
                let catalog = control_topic.catalog();
                let is_unused = catalog.component_offsets.contains_key(&digest)
                    && !catalog.is_component_used(&digest);
                Ok((is_unused.then(|| Change::Discard { digest: digest.clone() }), is_unused))
            })?;
            if is_discarded {
                self.host.components.remove(&digest, copies.bytes, &copies.offsets)?;
            }
        }
        self.host.prune_compiled_code();
        Ok(())
    }

    /// Whether every task has committed its offsets under this version or a later one.
    fn have_all_tasks_switched(&self, id: &AppId, version: &Version) -> Result<bool> {
        let (_, plan) = version.plan(&id.name)?;
        let inputs = plan.inputs().flat_map(|input| {
            (0..input.partitions).map(|partition| TopicPartition::new(&input.topic, partition))
        });
        let offsets = self.host.node.log.last_committed(&plan.group, &Vec::from_iter(inputs))?;
        Ok(offsets.iter().all(|committed| {
            let stamp = committed.as_ref().and_then(|it| CommittedProgress::decode(it).ok()?.1);
            stamp.is_some_and(|stamp| stamp.version >= version.number())
        }))
    }
}

/// The application that a topic belongs to, if the topic is named like an internal one.
fn topic_owner(topic: &str) -> Option<AppId> {
    let ["weir", tenant, name, _] = Vec::from_iter(topic.splitn(4, '.'))[..] else { return None };
    Some(AppId { tenant: tenant.to_owned(), name: name.to_owned() })
}

impl Steppable for Janitor {
    fn signal(&self) -> Arc<Signal> {
        self.signal.clone()
    }

    fn turn(&mut self, is_ending: &dyn Fn() -> bool) -> Duration {
        match self.clean_up(is_ending) {
            Ok(true) => {
                self.retry_delay = CLEANUP_INTERVAL.min(self.retry_delay * 3 / 2);
                return self.retry_delay;
            }
            Ok(false) => self.retry_delay = MIN_RETRY_DELAY,
            Err(error) => tracing::warn!("cannot delete topics that are left behind: {error:#}"),
        }
        CLEANUP_INTERVAL
    }
}

impl Host {
    /// Waits a while for some node's janitor to clear the name of a deleted application, so that the next
    /// application with that name finds no old topics.
    pub(super) fn wait_until_cleared(&self, id: &AppId) {
        let started_at = Instant::now();
        while self.control_topic.catalog().tenant(&id.tenant).uncleared.contains(&id.name)
            && started_at.elapsed() < CLEAR_TIMEOUT
        {
            std::thread::sleep(CLEAR_POLL_INTERVAL);
        }
    }

    /// Removes the local state of applications that were deleted while this node was down, and of old shadows.
    pub(super) fn clean_up_disk(&self) -> Result<()> {
        for tenant in self.control_topic.catalog().tenants() {
            for name in tenant.deleted.keys() {
                let id = AppId { tenant: tenant.name.clone(), name: name.clone() };
                self.node.state()?.delete_shards(&id.topic_prefix(), |_| true)?;
                self.node.data.capsules(&id.tenant, &id.name).clear();
            }
        }
        self.node.state()?.delete_shards(weir_engine::shadow::SHADOW_PREFIX, |_| true)
    }

    /// Removes compiled code from the cache on disk, except for that of each application's latest versions.
    fn prune_compiled_code(&self) {
        let tenants = self.tenants();
        let versions = tenants
            .iter()
            .flat_map(|it| it.apps.values())
            .flat_map(|app| app.history().take(CACHED_VERSIONS));
        let wanted = HashSet::<&str>::from_iter(
            versions.flat_map(|it| it.components.values()).map(|it| &*it.digest),
        );
        let catalog = self.control_topic.catalog();
        let is_discarded = |digest: &str| {
            !catalog.component_offsets.contains_key(digest)
                && catalog.discarded.iter().any(|(discarded, _)| discarded == digest)
        };
        self.components.sandbox.prune(|digest, age| {
            !wanted.contains(digest) && (age > LONGEST_DEPLOY || is_discarded(digest))
        });
    }
}
