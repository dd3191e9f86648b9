//! Gives an application a new version, or an old one again, if that can read the state that it has.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use super::catalog::{App, Change, Tenant};
use super::version::{Cause, Stored, Version, uploaded};
use super::{Access, AppId, Denial, Host};
use crate::log::Unavailable;
use crate::node::{self, Application, Definition};
use crate::record::time;
use crate::sandbox::digest;
use crate::sql::{Relation, Surroundings};
use crate::topology::{
    Clash, Edition, Invalid, Layout, Manifest, Plan, Rewind, Role, Source, Start,
};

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
        let (tenant, seat) = (self.tenant(&id.tenant)?, self.seat(&id.tenant));
        check_room(&tenant, &id.name)?;
        let (application, relations, components) =
            self.prepare(&tenant, id, upload, Edition::new(&id.tenant, 1, 0))?;
        self.provide_declared(&tenant, by, &application.manifest)?;
        let mut draft = Version {
            edition: application.manifest.edition.clone(),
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
        self.succeed(&tenant, &id.name, draft.clone(), &upload.reset, false)?;
        for (file, stored) in &mut draft.components {
            let known = self.registry.catalog().uploads.get(&stored.digest).copied();
            let store = || {
                seat.pay_for_upload(stored.bytes)?;
                self.components.store(&stored.digest, &upload.components[file])
            };
            stored.offset = known.map_or_else(store, Ok)?;
        }

        self.registry.change((&id.tenant, by), |tenant| {
            self.succeed(tenant, &id.name, draft.clone(), &upload.reset, upload.is_paused)
        })
    }

    /// Compiles and tries an upload, and holds it to its tenant's rights. Nothing is stored.
    pub(super) fn prepare(
        &self,
        tenant: &Tenant,
        id: &AppId,
        upload: &Upload,
        edition: Edition,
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
        manifest.edition = edition;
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
        self.registry.change((&id.tenant, by), |tenant| {
            let draft = earlier(tenant.app(&id.name)?, to, by, None)?;
            self.succeed(tenant, &id.name, draft, reset, false)
        })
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
            version.edition = next_edition(tenant, &id.name, &added);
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
        self.hosted(id).map(|hosted| hosted.hurry())
    }

    /// Its state goes too. The user's topics stay.
    pub fn delete(&self, id: &AppId, by: &str) -> Result<()> {
        self.registry.change((&id.tenant, by), |tenant| {
            tenant.app(&id.name).map(|_| (Some(Change::Delete { app: id.name.clone() }), ()))
        })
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

    /// The change that makes `version` the next one, and its number.
    fn succeed(
        &self,
        tenant: &Tenant,
        name: &str,
        mut version: Version,
        reset: &BTreeSet<String>,
        pause: bool,
    ) -> Result<(Option<Change>, u32)> {
        tenant.check_exists()?;
        check_room(tenant, name)?;
        (version.edition, version.at) = (next_edition(tenant, name, reset), time::now());
        let (manifest, plan) = version.plan(name)?;
        tenant.admit(&manifest, &plan)?;
        let (app, new) = (tenant.apps.get(name), Layout::of(&manifest, &plan));
        let old = app.map(|app| layout(&app.current, name)).transpose()?;
        let known: BTreeSet<_> = old.iter().chain([&new]).flat_map(Layout::steps).collect();
        if let Some(step) = reset.iter().find(|step| !known.contains(step.as_str())) {
            bail!(Denial::Invalid(format!(
                "there is no step {step:?} with state to reset; those with state are `{}`",
                Vec::from_iter(known).join("`, `")
            )));
        }
        if let Some((app, old)) = app.zip(old) {
            check_conflicts(&old, &new, reset)?;
            refill_tables(&mut version.edition, &plan, |step| {
                reset.contains(step) || !old.steps().contains(step)
            });
            if let Cause::Deploy = version.cause {
                version.previous = Some(app.current.number());
                version.is_on_trial = reset.is_empty() && !old.migrates_to(&new);
            }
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
        let (number, paused) = (version.number(), pause || app.is_some_and(|app| app.is_paused));
        Ok((
            Some(Change::Version { app: name.to_owned(), version: version.into(), paused, topics }),
            number,
        ))
    }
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

pub(super) fn next_edition(tenant: &Tenant, name: &str, reset: &BTreeSet<String>) -> Edition {
    let Some(App { current, .. }) = tenant.apps.get(name) else {
        let first = tenant.deleted.get(name).copied().unwrap_or(0);
        return Edition::new(&tenant.name, first.max(1), first);
    };
    let mut edition = Edition { version: current.number() + 1, ..current.edition.clone() };
    edition.generations.extend(reset.iter().map(|step| (step.clone(), edition.version)));
    edition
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

fn check_conflicts(old: &Layout, new: &Layout, reset: &BTreeSet<String>) -> Result<()> {
    let conflicts = old.conflicts(new, |step| reset.contains(step));
    let reasons = Vec::from_iter(conflicts.iter().map(ToString::to_string)).join("\n");
    let flags =
        String::from_iter(conflicts.iter().map(|conflict| format!(" --reset {}", conflict.step)));
    let is_migrated =
        conflicts.iter().any(|conflict| matches!(conflict.clash, Clash::Migrated { .. }));
    let other =
        if is_migrated { "Deploy code of that state version, or" } else { "Undo that change, or" };
    ensure!(
        conflicts.is_empty(),
        Denial::Conflict(format!("{reasons}\n{other} give up that state with{flags}"))
    );
    Ok(())
}

/// Has the tables and seeds of steps that start afresh read from their start.
pub(super) fn refill_tables(edition: &mut Edition, plan: &Plan, is_fresh: impl Fn(&str) -> bool) {
    for input in plan.inputs().filter(|input| is_fresh(&input.name)) {
        let fills = |source: &Source| source.is_table || input.role == Role::Preloaded;
        if input.source().is_some_and(|source| fills(source) && source.start == Start::Earliest) {
            edition.rewinds.insert(
                input.topic.clone(),
                Rewind { version: edition.version, offsets: Vec::new(), is_skip: false },
            );
        }
    }
}

/// The partitions of its changelogs, its repartitions and its group's anchor.
fn footprint(plan: &Plan) -> u64 {
    let each = plan.subtopologies.iter().map(|own| {
        let changelogs = own.nodes.iter().filter(|node| node.changelog.is_some()).count();
        let repartitions = own.inputs.iter().filter(|input| input.receiver().is_some()).count();
        u64::from(own.tasks) * (changelogs + repartitions) as u64
    });
    each.sum::<u64>() + plan.subtopologies.iter().map(|own| u64::from(own.tasks)).max().unwrap_or(0)
}
