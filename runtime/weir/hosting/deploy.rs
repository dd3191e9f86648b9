//! Gives an application a new version, or an old one again, if that can read the state that it has.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use weir_engine::node::{self, Application, Definition};
use weir_log::Unavailable;
use weir_model::record::time;
use weir_plan::sql::{Relation, Surroundings};
use weir_plan::{
    AppVersion, Invalid, Layout, Manifest, Plan, check_compatibility, refill_tables,
    retired_repartitions,
};
use weir_sandbox::digest;

use super::catalog::{App, Change, Tenant};
use super::takeover::Predecessor;
use super::version::{Cause, Stored, Version, uploaded};
use super::{Access, AppId, Denial, Host};

/// Each may take a compiler minutes.
const MAX_COMPONENTS: usize = 16;

/// It is one record of the control topic.
const MAX_VERSION_BYTES: usize = 512 << 10;

/// What a user deploys.
pub struct Upload {
    /// Its path is only for errors, and to tell SQL.
    pub definition: Definition,
    /// The texts of schemas, by the path in the manifest.
    pub files: BTreeMap<String, String>,
    /// By the path in the manifest.
    pub components: BTreeMap<String, Vec<u8>>,
    pub is_paused: bool,
    /// The steps whose state is to start afresh.
    pub reset: BTreeSet<String>,
}

impl Host {
    /// Returns the number of the new version, which every node then takes up.
    pub fn deploy(&self, id: &AppId, by: &str, upload: &Upload) -> Result<u32> {
        self.wait_until_cleared(id);
        let (tenant, seat) = (self.tenant(&id.tenant)?, self.seat(&id.tenant));
        check_room(&tenant, &id.name)?;
        let (application, relations, components) =
            self.prepare(&tenant, id, upload, AppVersion::new(&id.tenant, 1, 0))?;
        self.provide_declared(&tenant, by, &application.manifest)?;
        let mut draft = Version {
            app_version: application.manifest.app_version.clone(),
            manifest: application.manifest.toml.clone(),
            relations,
            files: application.manifest.files.clone(),
            components,
            partitions: self.partitions(&application)?,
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
        // Before any bytes are stored for a version that would be refused.
        self.next_version(&tenant, &id.name, draft.clone(), &upload.reset)?;
        for (file, stored) in &mut draft.components {
            let known = self.registry.catalog().uploads.get(&stored.digest).copied();
            let store = || {
                seat.pay_for_upload(stored.bytes)?;
                self.components.store(&stored.digest, &upload.components[file])
            };
            stored.offset = known.map_or_else(store, Ok)?;
        }

        self.succeed((id, by), &upload.reset, upload.is_paused, |_| Ok(draft.clone()))
    }

    /// Compiles and tries an upload, and holds it to its tenant's rights. Nothing is stored.
    pub(super) fn prepare(
        &self,
        tenant: &Tenant,
        id: &AppId,
        upload: &Upload,
        app_version: AppVersion,
    ) -> Result<(Application, Vec<Relation>, BTreeMap<String, Stored>)> {
        let seat = self.seat(&id.tenant);
        let message = format!("an application may have at most {MAX_COMPONENTS} components");
        ensure!(upload.components.len() <= MAX_COMPONENTS, Denial::Invalid(message));
        let (mut manifest, relations) = seat.prepare(|_| {
            let (read, admit) = (&mut |file: &str| uploaded(&upload.files, file), &|it: &str| {
                tenant.check_subject(Access::Read, it)
            });
            upload.definition.compile(Surroundings {
                registry: &self.schemas,
                read,
                admit,
                hindrance: None,
            })
        })?;
        manifest.rename(&id.name).map_err(|error| Invalid(error.to_string()))?;
        manifest.app_version = app_version;
        tenant.admit_manifest(&manifest)?;

        let mut components = BTreeMap::new();
        let application = seat.prepare(|account| {
            Application::new(manifest, &self.schemas, account, |file, limits| {
                let wasm = upload.components.get(file).context("it was not uploaded")?;
                let digest = digest(wasm);
                let loaded =
                    self.components.load((file, &digest), (limits, account), || Ok(wasm))?;
                let functions = loaded.functions().to_vec();
                components.insert(
                    file.to_owned(),
                    Stored { digest, bytes: wasm.len(), offset: 0, functions },
                );
                Ok(loaded)
            })
        })?;
        tenant.admit(&application.manifest, &application.plan)?;
        Ok((application, relations, components))
    }

    /// A component of one of an application's versions, unless it is gone or larger than this.
    pub fn wasm(&self, id: &AppId, digest: &str, most: usize) -> Result<Option<Vec<u8>>> {
        let app = self.app(id)?;
        let mut all = app.history().flat_map(|version| version.components.values());
        all.find(|it| it.digest == digest && it.bytes <= most)
            .map(|it| self.components.fetch(it))
            .transpose()
    }

    /// Deploys an earlier version again: `to`, or else the one before the current.
    pub fn roll_back(
        &self,
        id: &AppId,
        by: &str,
        to: Option<u32>,
        reset: &BTreeSet<String>,
    ) -> Result<u32> {
        self.succeed((id, by), reset, false, |tenant| earlier(tenant.app(&id.name)?, to, by, None))
    }

    /// Rolls back a version that has failed on trial, unless it has been replaced meanwhile. What it
    /// has added to the state is given up.
    pub(super) fn give_up(&self, id: &AppId, failed: u32, failure: &str) -> Result<()> {
        self.registry.change((&id.tenant, "weir"), |tenant| {
            let app = tenant.app(&id.name)?;
            if app.current.number() != failed {
                return Ok((None, ()));
            }
            let mut version =
                earlier(app, None, "weir", Some(format!("version {failed} failed: {failure}")))?;
            let (old, new) = (layout(&app.current, &id.name)?, layout(&version, &id.name)?);
            let added = old.steps().difference(&new.steps()).map(|&step| step.to_owned()).collect();
            version.app_version = app.current.app_version.next(&added);
            let (paused, topics) = (app.is_paused, BTreeMap::new());
            Ok((
                Some(Change::Version {
                    app: id.name.clone(),
                    version: version.into(),
                    paused,
                    topics,
                }),
                (),
            ))
        })
    }

    pub fn set_paused(&self, id: &AppId, by: &str, paused: bool) -> Result<()> {
        self.registry.change((&id.tenant, by), |tenant| {
            let is_news = tenant.app(&id.name)?.is_paused != paused;
            Ok((is_news.then(|| Change::Pause { app: id.name.clone(), paused }), ()))
        })?;
        // A node that dies while it waits for a drain leaves that on.
        self.registry.change((&id.tenant, by), |tenant| {
            let ends_drain = !paused && tenant.app(&id.name)?.is_draining();
            Ok((ends_drain.then(|| Change::Drain { app: id.name.clone(), begins: false }), ()))
        })?;
        self.hosted(id).map(|hosted| hosted.hurry())
    }

    /// Its state goes too. The user's topics stay.
    pub fn delete(&self, id: &AppId, by: &str) -> Result<()> {
        self.registry.change((&id.tenant, by), |tenant| {
            tenant.app(&id.name).map(|_| (Some(Change::Delete { app: id.name.clone() }), ()))
        })?;
        self.wait_until_cleared(id);
        Ok(())
    }

    /// Loads a version that is in the catalog.
    pub(super) fn load(&self, id: &AppId, version: &Version) -> Result<Application> {
        self.seat(&id.tenant).prepare(|account| {
            Application::new(version.manifest(&id.name)?, &self.schemas, account, |file, limits| {
                let stored = version.components.get(file).context("it was not uploaded")?;
                let fetch = || self.components.fetch(stored);
                let loaded =
                    self.components.load((file, &stored.digest), (limits, account), fetch)?;
                ensure!(
                    loaded.functions() == stored.functions,
                    "it lists other functions than when it was deployed"
                );
                Ok(loaded)
            })
        })
    }

    fn provide_declared(&self, tenant: &Tenant, by: &str, manifest: &Manifest) -> Result<()> {
        for declared in manifest.declared_topics() {
            if let Some((_, actual)) = self.node.log.identify(declared.topic)? {
                node::check_declared(&declared, actual)
                    .map_err(|error| Denial::Conflict(error.to_string()))?;
            } else {
                tenant.check_topics(Access::Write, [declared.topic])?;
                self.create_topic(
                    (&tenant.name, by),
                    declared.topic,
                    declared.partitions,
                    declared.purpose,
                )?;
            }
        }
        Ok(())
    }

    fn partitions(&self, application: &Application) -> Result<BTreeMap<String, u32>> {
        match node::plan(&*self.node.log, application) {
            Ok((_, topics)) => {
                Ok(topics.into_iter().map(|(name, info)| (name, info.partitions)).collect())
            }
            Err(error) if error.is::<Unavailable>() || error.is::<Invalid>() => Err(error),
            Err(error) => bail!(Denial::Conflict(format!("{error:#}"))),
        }
    }

    /// Makes the version that `draft` gives the next one, and returns its number.
    fn succeed(
        &self,
        (id, by): (&AppId, &str),
        reset: &BTreeSet<String>,
        pause: bool,
        draft: impl Fn(&Tenant) -> Result<Version>,
    ) -> Result<u32> {
        let next = |tenant: &Tenant| self.next_version(tenant, &id.name, draft(tenant)?, reset);
        let change = |tenant: &Tenant, Next { version, topics, .. }: Next| {
            let message = "one of its components was removed as unused meanwhile; try again";
            ensure!(!self.registry.catalog().has_discarded(&version), Denial::Busy(message.into()));
            let (app, number) = (id.name.clone(), version.number());
            let paused = pause || tenant.apps.get(&app).is_some_and(|app| app.is_paused);
            Ok((
                Some(Change::Version { app, version: version.into(), paused, topics }),
                Some(number),
            ))
        };
        let mut to_drain = None;
        let mut number = self.registry.change((&id.tenant, by), |tenant| {
            let next = next(tenant)?;
            match next.old {
                Some(ref old) if old.app_version.is_standalone => {
                    node::check_stopped(
                        &*self.node.log,
                        old,
                        &retired_repartitions(old, &next.plan),
                    )?;
                }
                Some(old) if !retired_repartitions(&old, &next.plan).is_empty() => {
                    to_drain = Some((old, next.plan));
                    return Ok((None, None));
                }
                _ => {}
            }
            change(tenant, next)
        })?;
        if let Some((old, new)) = to_drain {
            let retired = retired_repartitions(&old, &new);
            number = self.change_when_drained((id, by), (&old, &retired), |tenant| {
                change(tenant, next(tenant)?)
            })?;
        }
        number.context("no version was made")
    }

    /// Checks that `version` may follow what there is, and completes it.
    fn next_version(
        &self,
        tenant: &Tenant,
        name: &str,
        mut version: Version,
        reset: &BTreeSet<String>,
    ) -> Result<Next> {
        tenant.check_exists()?;
        check_room(tenant, name)?;
        let app = tenant.apps.get(name);
        let (app_version, old) = match app {
            Some(App { current, .. }) => {
                let ((manifest, plan), partitions) =
                    (current.plan(name)?, current.partitions.clone());
                (current.app_version.clone(), Some(Predecessor { manifest, plan, partitions }))
            }
            None => self.predecessor(tenant, name, (&version, reset))?,
        };
        (version.app_version, version.at) = (app_version.next(reset), time::now());
        old.iter()
            .for_each(|old| version.app_version.note_growth(&old.partitions, &version.partitions));
        let (manifest, plan) = version.plan(name)?;
        tenant.admit(&manifest, &plan)?;
        let (before, after) = (
            old.as_ref().map(|old| Layout::of(&old.manifest, &old.plan)),
            Layout::of(&manifest, &plan),
        );
        check_compatibility(before.as_ref(), &after, reset)?;
        refill_tables(&mut version.app_version, &plan, |step| {
            reset.contains(step) || before.as_ref().is_some_and(|old| !old.steps().contains(step))
        });
        if let (Some((app, before)), Cause::Deploy) = (app.zip(before), &version.cause) {
            version.previous = Some(app.current.number());
            version.is_on_trial = reset.is_empty() && !before.migrates_to(&after);
        }
        version.footprint = footprint(&plan);
        let mut topics = BTreeMap::new();
        for subtopology in &plan.subtopologies {
            for topic in subtopology.written_topics() {
                if self.node.log.identify(topic)?.is_none() {
                    topics.entry(topic.to_owned()).or_insert(subtopology.tasks);
                }
            }
        }
        self.check_partitions(tenant, &topics, (name, version.footprint))?;
        if !reset.is_empty() {
            self.check_leftovers(tenant, version.footprint)?;
        }
        Ok(Next { version, plan, old: old.map(|old| old.plan), topics })
    }
}

/// A version that may follow what there is.
struct Next {
    version: Version,
    plan: Plan,
    /// The plan that it follows, if any.
    old: Option<Plan>,
    /// The topics that it will make.
    topics: BTreeMap<String, u32>,
}

fn check_room(tenant: &Tenant, name: &str) -> Result<()> {
    let most = tenant.settings.quotas.applications;
    let message =
        format!("tenant `{}` has reached its quota of {most} application(s)", tenant.name);
    ensure!(
        tenant.apps.contains_key(name) || (tenant.apps.len() as u64) < most,
        Denial::Forbidden(message)
    );
    Ok(())
}

pub(super) fn layout(version: &Version, name: &str) -> Result<Layout> {
    version.plan(name).map(|(manifest, plan)| Layout::of(&manifest, &plan))
}

/// An earlier version, to be deployed again.
fn earlier(app: &App, to: Option<u32>, by: &str, failure: Option<String>) -> Result<Version> {
    let none = || {
        Denial::Conflict("no other code was deployed before this; name a version with --to".into())
    };
    let to = to.or(app.current.previous).ok_or_else(none)?;
    let gone = || {
        Denial::Conflict(format!(
            "version {to} is not among the earlier ones that `weir history` shows"
        ))
    };
    let old = app.earlier.iter().find(|version| version.number() == to).ok_or_else(gone)?;
    let (cause, by, at) = (Cause::Rollback { to, failure }, by.to_owned(), time::now());
    Ok(Version { cause, by, at, is_on_trial: false, ..Version::clone(old) })
}

/// The partitions of its changelogs, its repartitions and its group's anchor.
fn footprint(plan: &Plan) -> u64 {
    let each = plan.subtopologies.iter().map(|own| {
        let changelogs =
            own.operators.iter().filter(|operator| operator.changelog.is_some()).count();
        let repartitions = own.inputs.iter().filter(|input| input.receiver().is_some()).count();
        u64::from(own.tasks) * (changelogs + repartitions) as u64
    });
    each.sum::<u64>() + plan.subtopologies.iter().map(|own| u64::from(own.tasks)).max().unwrap_or(0)
}
