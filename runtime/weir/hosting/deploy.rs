//! Deploys, rolls back, pauses and deletes applications.
//!
//! # One deploy, step by step
//!
//! On the node that gets the request:
//!
//! 1. `PUT /v1/apps/APP` (`api/hosted/apps.rs`) decodes the body into an [`Upload`], and calls
//!    [`Host::deploy`].
//! 2. `compile_upload` compiles the manifest and the components, and checks them against the tenant's rights.
//! 3. `check_next_version` numbers the version. It checks that the version can read the state that the
//!    current version has written, and that it fits the tenant's quotas.
//! 4. The components go to the components topic (`components.rs`), where every node can fetch them.
//! 5. `publish_version` repeats step 3 on the latest catalog, and appends a [`Change::Version`] to the
//!    control topic (`control_topic.rs`). If the version drops a repartition topic, the running version
//!    first empties that topic (`drain.rs`). The request then returns, though no task has switched yet.
//!
//! On every node, including that one:
//!
//! 6. The node reads the record, and its catalog makes the version the application's current one
//!    (`catalog.rs`). The catalog watcher wakes the application's reconciler (`catalog_watcher.rs`).
//! 7. The reconciler (`reconciler.rs`) sees that its run has an earlier version. It fetches and compiles the
//!    new version with `load_version` on a background thread, while the earlier version keeps running.
//! 8. The reconciler calls `Node::reload` (`runtime/engine/node/run/reload.rs`), which creates any new
//!    internal topics and offers the version to the run. If there is no run yet, the reconciler starts one.
//! 9. The run's driver stops feeding its tasks, and waits until all their work is committed. It then rebuilds
//!    each task with the new code, around the same state and fetched records. There is no rebalance. A task
//!    whose inputs have changed is restored, as after a rebalance. A version that does not fit the run's
//!    Kafka clients or global tables makes the run leave the consumer group and join it again.
//! 10. Tasks commit their offsets with the new version's number, so a node that still has the earlier version
//!     cannot take them over. `weir deploy` polls the status until every task shows that number.
//!
//! # A rollback
//!
//! Version numbers only rise. A rollback copies an earlier version from the catalog's history, gives the copy
//! the next number, and publishes it. Nodes then follow steps 6 to 10, as for any other version.
//!
//! - A user's rollback is [`Host::roll_back`]. It begins at step 5, so it is checked like a deploy.
//! - A deployed version is **on trial** for 30 seconds from when it is published, or first resumed if it was
//!   deployed paused, however long the nodes take to load it. It is not if it resets a step or raises a
//!   processor's state version, since the previous code could not read the state then. If a record or a timer
//!   stops it on trial, the reconciler tries the previous version on the same input
//!   (`Node::passes_dry_run`). If the previous version succeeds, the reconciler calls `roll_back_failed`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use weir_engine::node::{self, Application, Definition};
use weir_log::Unavailable;
use weir_model::record::time;
use weir_plan::sql::{Relation, SchemaAccess};
use weir_plan::{
    AppVersion, Invalid, Manifest, Plan, StateLayout, check_compatibility, retired_repartitions,
    rewind_fresh_tables,
};
use weir_sandbox::digest;

use super::catalog::{BY_WEIR, Change};
use super::takeover::Predecessor;
use super::version::StoredComponent;
use super::{Access, App, AppId, Cause, Denial, Host, Tenant, Version};

/// The most components in one application. Each may take minutes to compile.
const MAX_COMPONENTS: usize = 16;

/// A version must fit in one record of the control topic.
const MAX_VERSION_BYTES: usize = 512 << 10;

/// What a user deploys.
pub struct Upload {
    /// The manifest or the SQL. Its path is only used in errors, and to tell SQL from TOML.
    pub definition: Definition,
    /// The texts of schema files, by their paths in the manifest.
    pub files: BTreeMap<String, String>,
    /// The WebAssembly components, by their paths in the manifest.
    pub components: BTreeMap<String, Vec<u8>>,
    pub is_paused: bool,
    /// The steps whose state is to be discarded.
    pub reset: BTreeSet<String>,
}

/// A version that has been numbered, and may follow the application's current version.
struct CheckedVersion {
    version: Version,
    plan: Plan,
    /// The plan that has run before, if any has.
    old_plan: Option<Plan>,
    /// The output topics that the version will create, with their partition counts.
    new_topics: BTreeMap<String, u32>,
}

impl Host {
    /// Publishes a new version and returns its number. Each node switches to the version in its own time.
    pub fn deploy(&self, id: &AppId, by: &str, upload: &Upload) -> Result<u32> {
        self.wait_until_cleared(id);
        let tenant = self.tenant(&id.tenant)?;
        let tenant_state = self.tenant_state(&id.tenant);
        check_app_quota(&tenant, &id.name)?;
        let (application, relations, components) =
            self.compile_upload(&tenant, id, upload, AppVersion::new(&id.tenant, 1, 0))?;
        self.create_declared_topics(&tenant, by, &application.manifest)?;
        // `check_next_version` fills in the number, the footprint, the time and the trial.
        let mut draft = Version {
            app_version: application.manifest.app_version.clone(),
            manifest: application.manifest.toml.clone(),
            relations,
            files: application.manifest.files.clone(),
            components,
            partitions: self.input_partition_counts(&application)?,
            footprint: 0,
            cause: Cause::Deploy,
            previous: None,
            is_on_trial: false,
            by: by.to_owned(),
            at: 0,
        };
        let message =
            "with its schemas and its columns, the application is over the limit of 512 KiB";
        ensure!(draft.size() <= MAX_VERSION_BYTES, Denial::Invalid(message.into()));
        // This early check keeps the components of a version that would be refused out of the log.
        self.check_next_version(&tenant, &id.name, draft.clone(), &upload.reset)?;
        for (file, stored) in &mut draft.components {
            let known = self.control_topic.catalog().component_offsets.get(&stored.digest).copied();
            stored.offset = match known {
                Some(offset) => offset,
                None => {
                    tenant_state.charge_upload(stored.bytes)?;
                    self.components.store(&stored.digest, &upload.components[file])?
                }
            };
        }
        self.publish_version(id, by, &upload.reset, upload.is_paused, |_| Ok(draft.clone()))
    }

    /// Compiles an upload, tries its components, and checks it against the tenant's rights. Nothing is
    /// stored. Returns the application, the streams and tables of its SQL, and its components by path.
    pub(super) fn compile_upload(
        &self,
        tenant: &Tenant,
        id: &AppId,
        upload: &Upload,
        app_version: AppVersion,
    ) -> Result<(Application, Vec<Relation>, BTreeMap<String, StoredComponent>)> {
        let tenant_state = self.tenant_state(&id.tenant);
        let message = format!("an application may have at most {MAX_COMPONENTS} components");
        ensure!(upload.components.len() <= MAX_COMPONENTS, Denial::Invalid(message));
        let (mut manifest, relations) = tenant_state.run_slow_work(|_| {
            let read = &mut |file: &str| {
                upload.files.get(file).cloned().with_context(|| format!("{file} was not uploaded"))
            };
            let admit = &|subject: &str| tenant.check_subject(Access::Read, subject);
            upload.definition.compile(SchemaAccess {
                registry: &self.schemas,
                read,
                check_subject: admit,
                outage: None,
            })
        })?;
        manifest.rename(&id.name).map_err(|error| Invalid(error.to_string()))?;
        manifest.app_version = app_version;
        tenant.admit_manifest(&manifest)?;

        let mut components = BTreeMap::new();
        let application = tenant_state.run_slow_work(|account| {
            Application::new(manifest, &self.schemas, account, |file, limits| {
                let wasm = upload.components.get(file).context("it was not uploaded")?;
                let digest = digest(wasm);
                let loaded = self.components.load(file, &digest, limits, account, || Ok(wasm))?;
                let functions = loaded.functions().to_vec();
                components.insert(
                    file.to_owned(),
                    StoredComponent { digest, bytes: wasm.len(), offset: 0, functions },
                );
                Ok(loaded)
            })
        })?;
        tenant.admit(&application.manifest, &application.plan)?;
        Ok((application, relations, components))
    }

    /// Fetches a component by its digest. Returns `None` if no version in the application's history has
    /// the component, or if it is larger than `max_bytes`.
    pub fn fetch_component(
        &self,
        id: &AppId,
        digest: &str,
        max_bytes: usize,
    ) -> Result<Option<Vec<u8>>> {
        let app = self.app(id)?;
        let mut components = app.history().flat_map(|version| version.components.values());
        let found = components.find(|stored| stored.digest == digest && stored.bytes <= max_bytes);
        found.map(|stored| self.components.fetch(stored)).transpose()
    }

    /// Deploys an earlier version again under a new number, and returns that number. The earlier version is
    /// `to`, or else the one that the current code replaced.
    pub fn roll_back(
        &self,
        id: &AppId,
        by: &str,
        to: Option<u32>,
        reset: &BTreeSet<String>,
    ) -> Result<u32> {
        let draft = |tenant: &Tenant| rollback_draft(tenant.app(&id.name)?, to, by, None);
        self.publish_version(id, by, reset, false, draft)
    }

    /// Rolls back a version that has failed on trial, unless it has been replaced meanwhile. The steps that
    /// only the failed version had lose their state.
    pub(super) fn roll_back_failed(&self, id: &AppId, failed: u32, failure: &str) -> Result<()> {
        self.control_topic.change(&id.tenant, BY_WEIR, |tenant| {
            let app = tenant.app(&id.name)?;
            if app.current.number() != failed {
                return Ok(None);
            }
            let failure = format!("version {failed} failed: {failure}");
            let mut version = rollback_draft(app, None, BY_WEIR, Some(failure))?;
            let failed_layout = layout(&app.current, &id.name)?;
            let restored_layout = layout(&version, &id.name)?;
            let added_steps = failed_layout
                .steps()
                .difference(&restored_layout.steps())
                .map(|&step| step.to_owned())
                .collect();
            version.app_version = app.current.app_version.next(&added_steps);
            Ok(Some(Change::Version {
                app: id.name.clone(),
                version: version.into(),
                paused: app.is_paused,
                topics: BTreeMap::new(),
            }))
        })
    }

    /// Pauses or resumes an application on every node. If it has failed, this node retries it at once.
    pub fn set_paused(&self, id: &AppId, by: &str, paused: bool) -> Result<()> {
        self.control_topic.change(&id.tenant, by, |tenant| {
            let is_change = tenant.app(&id.name)?.is_paused != paused;
            Ok(is_change.then(|| Change::Pause { app: id.name.clone(), paused }))
        })?;
        // A node that dies while it waits for a drain never ends the drain, so resuming ends it.
        self.control_topic.change(&id.tenant, by, |tenant| {
            let ends_drain = !paused && tenant.app(&id.name)?.is_draining();
            Ok(ends_drain.then(|| Change::Drain { app: id.name.clone(), begins: false }))
        })?;
        self.hosted_app(id)?.retry_now();
        Ok(())
    }

    /// Deletes an application with its state and internal topics. Its source and sink topics stay.
    pub fn delete(&self, id: &AppId, by: &str) -> Result<()> {
        self.control_topic.change(&id.tenant, by, |tenant| {
            tenant.app(&id.name)?;
            Ok(Some(Change::Delete { app: id.name.clone() }))
        })?;
        self.wait_until_cleared(id);
        Ok(())
    }

    /// Makes a version from the catalog ready to run, by fetching and compiling its components.
    pub(super) fn load_version(&self, id: &AppId, version: &Version) -> Result<Application> {
        self.tenant_state(&id.tenant).run_slow_work(|account| {
            Application::new(version.manifest(&id.name)?, &self.schemas, account, |file, limits| {
                let stored = version.components.get(file).context("it was not uploaded")?;
                let fetch = || self.components.fetch(stored);
                let loaded = self.components.load(file, &stored.digest, limits, account, fetch)?;
                ensure!(
                    loaded.functions() == stored.functions,
                    "it lists other functions than when it was deployed"
                );
                Ok(loaded)
            })
        })
    }

    /// Creates the topics that the manifest declares. A topic that exists must match its declaration.
    fn create_declared_topics(&self, tenant: &Tenant, by: &str, manifest: &Manifest) -> Result<()> {
        for declared in manifest.declared_topics() {
            if let Some((_, partitions)) = self.node.log.identify(declared.topic)? {
                node::check_declared_partitions(&declared, partitions)
                    .map_err(|error| Denial::Conflict(error.to_string()))?;
            } else {
                tenant.check_topics(Access::Write, [declared.topic])?;
                self.create_topic(
                    &tenant.name,
                    by,
                    declared.topic,
                    declared.partitions,
                    declared.purpose,
                )?;
            }
        }
        Ok(())
    }

    /// Asks the log for the partition count of each topic that the application reads.
    fn input_partition_counts(&self, application: &Application) -> Result<BTreeMap<String, u32>> {
        match node::plan_application(&*self.node.log, application) {
            Ok((_, topics)) => {
                Ok(topics.into_iter().map(|(name, info)| (name, info.partitions)).collect())
            }
            Err(error) if error.is::<Unavailable>() || error.is::<Invalid>() => Err(error),
            Err(error) => bail!(Denial::Conflict(format!("{error:#}"))),
        }
    }

    /// Appends the version that `draft` gives to the control topic, and returns its number. `draft` is
    /// called, and the version checked, again each time that another change to the tenant comes first.
    fn publish_version(
        &self,
        id: &AppId,
        by: &str,
        reset: &BTreeSet<String>,
        pause: bool,
        draft: impl Fn(&Tenant) -> Result<Version>,
    ) -> Result<u32> {
        let check =
            |tenant: &Tenant| self.check_next_version(tenant, &id.name, draft(tenant)?, reset);
        let to_change = |tenant: &Tenant, checked: CheckedVersion| {
            let CheckedVersion { version, new_topics: topics, .. } = checked;
            let message = "one of its components was removed as unused meanwhile; try again";
            ensure!(
                !self.control_topic.catalog().names_discarded_copy(&version),
                Denial::Busy(message.into())
            );
            let number = version.number();
            let paused = pause || tenant.apps.get(&id.name).is_some_and(|app| app.is_paused);
            let change =
                Change::Version { app: id.name.clone(), version: version.into(), paused, topics };
            Ok((Some(change), Some(number)))
        };
        // The records in a repartition topic that the new version retires would be lost. If there is such a
        // topic, the first pass publishes nothing, and leaves the old and the new plan in `needs_drain`.
        let mut needs_drain = None;
        let mut number = self.control_topic.change_returning(&id.tenant, by, |tenant| {
            let checked = check(tenant)?;
            match checked.old_plan {
                // `weir run` does not read the control topic, so it cannot be drained. It must have stopped.
                Some(ref old) if old.app_version.is_standalone => {
                    let retired = retired_repartitions(old, &checked.plan);
                    node::check_stopped(&*self.node.log, old, &retired)?;
                }
                Some(old) if !retired_repartitions(&old, &checked.plan).is_empty() => {
                    needs_drain = Some((old, checked.plan));
                    return Ok((None, None));
                }
                _ => {}
            }
            to_change(tenant, checked)
        })?;
        if let Some((old, new)) = needs_drain {
            let retired = retired_repartitions(&old, &new);
            number = self.change_when_drained(id, by, &old, &retired, |tenant| {
                to_change(tenant, check(tenant)?)
            })?;
        }
        number.context("no version was made")
    }

    /// Gives a draft the next version number and the rest of its fields. Fails unless the draft can read the
    /// state of whatever ran before it, and fits the tenant's rights and quotas.
    fn check_next_version(
        &self,
        tenant: &Tenant,
        name: &str,
        mut version: Version,
        reset: &BTreeSet<String>,
    ) -> Result<CheckedVersion> {
        tenant.check_exists()?;
        check_app_quota(tenant, name)?;
        let app = tenant.apps.get(name);
        let (old_app_version, old) = match app {
            Some(App { current, .. }) => {
                let (manifest, plan) = current.plan(name)?;
                let partitions = current.partitions.clone();
                (current.app_version.clone(), Some(Predecessor { manifest, plan, partitions }))
            }
            None => self.find_predecessor(tenant, name, &version, reset)?,
        };
        version.app_version = old_app_version.next(reset);
        version.at = time::now();
        if let Some(old) = &old {
            version.app_version.note_added_partitions(&old.partitions, &version.partitions);
        }
        let old_layout = old.as_ref().map(|old| StateLayout::of(&old.manifest, &old.plan));
        let old_steps = old_layout.as_ref().map(StateLayout::steps).unwrap_or_default();
        let starts_empty = |step: &str| reset.contains(step) || !old_steps.contains(step);
        version.plan(name)?.1.share_topics(&mut version.app_version, starts_empty);
        let (manifest, plan) = version.plan(name)?;
        tenant.admit(&manifest, &plan)?;

        let new_layout = StateLayout::of(&manifest, &plan);
        check_compatibility(old_layout.as_ref(), &new_layout, reset)?;
        // A table that is reset or added reads its topic again from the start.
        rewind_fresh_tables(&mut version.app_version, &plan, |step| {
            reset.contains(step)
                || old_layout.as_ref().is_some_and(|old| !old.steps().contains(step))
        });
        if let (Some(app), Some(old_layout), Cause::Deploy) = (app, old_layout, &version.cause) {
            version.previous = Some(app.current.number());
            // After a reset or a migration, the state is no longer what the previous version left.
            version.is_on_trial = reset.is_empty() && !old_layout.migrates_to(&new_layout);
        }

        version.footprint = footprint(&plan);
        let mut new_topics = BTreeMap::new();
        for subtopology in &plan.subtopologies {
            for topic in subtopology.written_topics() {
                if self.node.log.identify(topic)?.is_none() {
                    new_topics.entry(topic.to_owned()).or_insert(subtopology.task_count);
                }
            }
        }
        self.check_partition_quota(tenant, &new_topics, Some(name), version.footprint)?;
        if !reset.is_empty() {
            self.check_room_for_reset(tenant, version.footprint)?;
        }
        Ok(CheckedVersion { version, plan, old_plan: old.map(|old| old.plan), new_topics })
    }
}

/// Fails if `name` is a new application, and the tenant has as many applications as it may.
fn check_app_quota(tenant: &Tenant, name: &str) -> Result<()> {
    let quota = tenant.settings.quotas.applications;
    let message =
        format!("tenant `{}` has reached its quota of {quota} application(s)", tenant.name);
    ensure!(
        tenant.apps.contains_key(name) || (tenant.apps.len() as u64) < quota,
        Denial::Forbidden(message)
    );
    Ok(())
}

/// The layout of the state that a version of the application `name` keeps.
pub(super) fn layout(version: &Version, name: &str) -> Result<StateLayout> {
    let (manifest, plan) = version.plan(name)?;
    Ok(StateLayout::of(&manifest, &plan))
}

/// Copies version `to` from the history, or else the version that the current code replaced. The copy has
/// yet to be given its number. `failure` is the reason for an automatic rollback.
fn rollback_draft(
    app: &App,
    to: Option<u32>,
    by: &str,
    failure: Option<String>,
) -> Result<Version> {
    let to = to.or(app.current.previous).ok_or_else(|| {
        Denial::Conflict("no other code was deployed before this; name a version with --to".into())
    })?;
    let old = app.earlier.iter().find(|version| version.number() == to).ok_or_else(|| {
        Denial::Conflict(format!(
            "version {to} is not among the earlier ones that `weir history` shows"
        ))
    })?;
    Ok(Version {
        cause: Cause::Rollback { to, failure },
        by: by.to_owned(),
        at: time::now(),
        is_on_trial: false,
        ..Version::clone(old)
    })
}

/// Counts the partitions of a plan's changelogs and repartition topics, and of the empty topic through which
/// its group assigns tasks. They count against the tenant's quota.
pub(super) fn footprint(plan: &Plan) -> u64 {
    let mut partitions = 0;
    for subtopology in &plan.subtopologies {
        let changelogs = subtopology.changelog_topics().len();
        let repartitions = subtopology.inputs.iter().filter(|it| it.receiver().is_some()).count();
        partitions += u64::from(subtopology.task_count) * (changelogs + repartitions) as u64;
    }
    let max_tasks = plan.subtopologies.iter().map(|it| it.task_count).max().unwrap_or(0);
    partitions + u64::from(max_tasks)
}
