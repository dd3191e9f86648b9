//! Tenants and their applications: what the records of the control topic add up to.
//!
//! # Format version 1
//!
//! A record is a [`Record`] as JSON, under its id. It names the revision of its tenant that it was
//! made for, and is passed over if another record has followed that revision first. So all nodes
//! agree on which of two changes won, with no lock among them.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use weir_model::diagnostic::nearest;
use weir_model::record::time::Millis;
use weir_plan::{AppVersion, DEFAULT_TENANT, late_topic};

use super::Denial;
use super::rights::{Settings, Token};
use super::version::{Stored, Version};

pub const FORMAT: u32 = 1;

/// The versions of each application that can be listed and gone back to.
const HISTORY: usize = 20;

/// There are fewer once their manifests and lists of functions come to this.
const HISTORY_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Catalog {
    tenants: BTreeMap<String, Arc<Tenant>>,
    /// What nodes know each other by.
    pub secret: Option<String>,
    /// By digest: an offset at or before each component that has been stored.
    pub uploads: HashMap<String, i64>,
    /// By digest: the size of each component that has been stored, and the offsets of its copies.
    copies: BTreeMap<String, (usize, BTreeSet<i64>)>,
    /// The copies that are being removed or have been, by digest and offset. No version may name one.
    pub discarded: BTreeSet<(String, i64)>,
}

#[derive(Clone)]
pub struct Tenant {
    pub name: String,
    pub exists: bool,
    pub(super) revision: u64,
    pub settings: Settings,
    /// By digest.
    pub tokens: BTreeMap<String, Token>,
    pub apps: BTreeMap<String, App>,
    /// For each application that is deleted, the version that its name goes on from.
    pub(super) deleted: BTreeMap<String, u32>,
    /// The deleted applications whose groups and topics have yet to be removed.
    pub(super) uncleared: BTreeSet<String>,
    /// The partitions of each topic that it has made.
    pub(super) topics: BTreeMap<String, u32>,
}

#[derive(Clone)]
pub struct App {
    pub current: Arc<Version>,
    /// Those before it, the latest first.
    pub earlier: VecDeque<Arc<Version>>,
    pub is_paused: bool,
    /// When the current version was first allowed to run.
    pub(super) began_at: Option<Millis>,
    /// The id of the latest drain, and the last version that heeds it.
    pub(super) drain: Option<(u64, u32)>,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub id: String,
    pub tenant: String,
    pub parent: u64,
    /// The id of a token, or `operator`, or `weir`.
    pub by: String,
    pub at: Millis,
    pub change: Change,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Secret(String),
    Settings(Settings),
    DeleteTenant,
    Token {
        digest: String,
        token: Token,
    },
    Revoke {
        digest: String,
    },
    Topic {
        name: String,
        partitions: u32,
    },
    /// `topics` are those that it will make.
    Version {
        app: String,
        version: Box<Version>,
        paused: bool,
        topics: BTreeMap<String, u32>,
    },
    Pause {
        app: String,
        paused: bool,
    },
    Delete {
        app: String,
    },
    /// Begins a drain, whose id is the revision that this makes, or ends one.
    Drain {
        app: String,
        begins: bool,
    },
    /// Nothing is left in the log of a deleted application.
    Cleared {
        app: String,
    },
    /// Gives up all copies of a component, unless some version has it.
    Discard {
        digest: String,
    },
}

impl Catalog {
    pub fn tenants(&self) -> impl Iterator<Item = &Arc<Tenant>> {
        self.tenants.values()
    }

    /// Whether it exists or not.
    pub fn tenant(&self, name: &str) -> Arc<Tenant> {
        self.tenants.get(name).cloned().unwrap_or_else(|| Tenant::new(name).into())
    }

    pub fn new() -> Self {
        let tenants = [(DEFAULT_TENANT.to_owned(), Tenant::new(DEFAULT_TENANT).into())].into();
        Self { tenants, ..Self::default() }
    }

    pub fn has_discarded(&self, version: &Version) -> bool {
        version
            .components
            .values()
            .any(|it| self.discarded.contains(&(it.digest.clone(), it.offset)))
    }

    pub fn is_used(&self, digest: &str) -> bool {
        let versions = self.tenants().flat_map(|it| it.apps.values()).flat_map(App::history);
        versions.flat_map(|version| version.components.values()).any(|it| it.digest == digest)
    }

    /// The components that no version has, each with its size and the offsets of its copies.
    pub fn unused(&self) -> Vec<(String, (usize, BTreeSet<i64>))> {
        let versions = self.tenants().flat_map(|it| it.apps.values()).flat_map(App::history);
        let used = BTreeSet::from_iter(
            versions.flat_map(|it| it.components.values()).map(|it| &it.digest),
        );
        self.copies
            .iter()
            .filter(|(digest, _)| !used.contains(digest))
            .map(|(digest, it)| (digest.clone(), it.clone()))
            .collect()
    }

    /// Returns whether the record has won.
    pub fn apply(&mut self, Record { tenant, parent, at, change, .. }: Record) -> bool {
        let is_void = match &change {
            Change::Version { version, .. } => self.has_discarded(version),
            Change::Discard { digest } => self.is_used(digest),
            _ => false,
        };
        if is_void || self.tenant(&tenant).revision != parent {
            return false;
        }
        let tenant = self.tenants.entry(tenant).or_insert_with_key(|name| Tenant::new(name).into());
        let tenant = Arc::make_mut(tenant);
        tenant.revision += 1;
        match change {
            Change::Secret(secret) => self.secret = Some(secret),
            Change::Settings(settings) => (tenant.settings, tenant.exists) = (settings, true),
            Change::DeleteTenant => {
                (tenant.exists, tenant.tokens, tenant.topics) = Default::default();
            }
            Change::Token { digest, token } => drop(tenant.tokens.insert(digest, token)),
            Change::Revoke { digest } => drop(tenant.tokens.remove(&digest)),
            Change::Topic { name, partitions } => drop(tenant.topics.insert(name, partitions)),
            Change::Version { app, version, paused, topics } => {
                for Stored { digest, bytes, offset, .. } in version.components.values() {
                    self.uploads.insert(digest.clone(), *offset);
                    self.copies
                        .entry(digest.clone())
                        .or_insert((*bytes, BTreeSet::new()))
                        .1
                        .insert(*offset);
                }
                let drain = tenant.apps.get(&app).and_then(|old| old.drain);
                let mut earlier = tenant.apps.remove(&app).map_or_else(VecDeque::new, |mut old| {
                    old.earlier.push_front(old.current);
                    old.earlier
                });
                let mut bytes = 0;
                let fits = |old: &&Arc<Version>| {
                    let fits = bytes < HISTORY_BYTES;
                    bytes += old.size();
                    fits
                };
                earlier.truncate(earlier.iter().take(HISTORY - 1).take_while(fits).count());
                tenant.deleted.remove(&app);
                tenant.uncleared.remove(&app);
                tenant.topics.extend(topics);
                let (current, began_at) = (version.into(), (!paused).then_some(at));
                tenant
                    .apps
                    .insert(app, App { current, earlier, is_paused: paused, began_at, drain });
            }
            Change::Pause { app, paused } => {
                if let Some(app) = tenant.apps.get_mut(&app) {
                    app.is_paused = paused;
                    app.began_at = app.began_at.or((!paused).then_some(at));
                }
            }
            Change::Delete { app } => {
                let next = tenant.apps.remove(&app).map(|old| old.current.number() + 1);
                tenant.uncleared.extend(next.map(|_| app.clone()));
                tenant.deleted.extend(next.map(|next| (app, next)));
            }
            Change::Drain { app, begins } => {
                if let Some(app) = tenant.apps.get_mut(&app) {
                    app.drain = begins.then_some((tenant.revision, app.current.number()));
                }
            }
            Change::Cleared { app } => drop(tenant.uncleared.remove(&app)),
            Change::Discard { digest } => {
                self.uploads.remove(&digest);
                let offsets =
                    self.copies.remove(&digest).into_iter().flat_map(|(_, offsets)| offsets);
                self.discarded.extend(offsets.map(|offset| (digest.clone(), offset)));
            }
        }
        true
    }
}

impl Record {
    /// None for what Weir did not write.
    pub fn decode(value: &[u8]) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }

        let Ok(Head { format }) = serde_json::from_slice(value) else { return Ok(None) };
        ensure!(format == FORMAT, "a later release of Weir wrote it, in format {format}; upgrade");
        Ok(Some(serde_json::from_slice(value)?))
    }
}

impl Tenant {
    fn new(name: &str) -> Self {
        let exists = name == DEFAULT_TENANT;
        let settings = if exists { Settings::unlimited() } else { Settings::default() };
        let (tokens, apps, deleted, uncleared, topics) = Default::default();
        Self {
            name: name.to_owned(),
            exists,
            revision: 0,
            settings,
            tokens,
            apps,
            deleted,
            uncleared,
            topics,
        }
    }

    pub(super) fn check_exists(&self) -> Result<()> {
        let name = &self.name;
        ensure!(
            self.exists,
            Denial::Missing(format!("there is no tenant {name:?}; `weir tenant list` shows them"))
        );
        Ok(())
    }

    pub fn late_topic(&self, app: &str) -> String {
        late_topic(&AppVersion::new(&self.name, 0, 0).group(app))
    }

    pub fn keeps_late_records_in(&self, topic: &str) -> bool {
        self.apps.keys().any(|app| self.late_topic(app) == topic)
    }

    pub fn app(&self, name: &str) -> Result<&App> {
        self.apps.get(name).ok_or_else(|| {
            let help = match nearest(name, self.apps.keys().map(String::as_str)) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "`weir apps` lists them".to_owned(),
            };
            Denial::Missing(format!("there is no application {name:?}; {help}")).into()
        })
    }
}

impl App {
    /// Whether its current version is to read no more from its sources.
    pub(super) fn is_draining(&self) -> bool {
        self.drain.is_some_and(|(_, version)| version == self.current.number())
    }

    /// The latest first.
    pub fn history(&self) -> impl Iterator<Item = &Arc<Version>> {
        [&self.current].into_iter().chain(&self.earlier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records as format 1 has them. They must always read as they do now.
    const RECORDS: [&str; 8] = [
        r#"{"format":1,"id":"a","tenant":"red","parent":0,"by":"operator","at":1,"change":{"settings":{"read":["in"],"write":["out"],"quotas":{"applications":2}}}}"#,
        r#"{"format":1,"id":"b","tenant":"red","parent":1,"by":"operator","at":2,"change":{"token":{"digest":"d","token":{"id":"t","role":"read-only","created_at":2}}}}"#,
        r#"{"format":1,"id":"c","tenant":"red","parent":2,"by":"t","at":3,"change":{"version":{"app":"copy","paused":true,"topics":{"out":2},"version":{"edition":{"tenant":"red","version":1,"first":0,"generation":0,"generations":{"sum":1},"rewinds":{"in":{"version":1,"offsets":[5]}}},"manifest":"name = 'copy'\nsource.in.topic = 'in'\nsink.out = { from = 'in', topic = 'out' }","components":{"a.wasm":{"digest":"ab","bytes":9,"offset":4,"functions":[{"name":"f","kind":"processor","features":[]}]}},"partitions":{"in":2},"footprint":2,"cause":"deploy","previous":null,"is_on_trial":false,"by":"t","at":3}}}}"#,
        r#"{"format":1,"id":"lost","tenant":"red","parent":2,"by":"t","at":4,"change":{"delete":{"app":"copy"}}}"#,
        "not a record",
        r#"{"format":1,"id":"d","tenant":"red","parent":3,"by":"t","at":5,"change":{"pause":{"app":"copy","paused":false}}}"#,
        r#"{"format":1,"id":"e","tenant":"red","parent":4,"by":"t","at":6,"change":{"topic":{"name":"in","partitions":2}}}"#,
        r#"{"format":1,"id":"f","tenant":"","parent":0,"by":"weir","at":7,"change":{"secret":"s"}}"#,
    ];

    #[test]
    fn released_records_add_up_and_the_second_of_two_rivals_loses() {
        let mut catalog = Catalog::new();
        let records = RECORDS.iter().filter_map(|json| Record::decode(json.as_bytes()).unwrap());
        let won = Vec::from_iter(records.map(|record| catalog.apply(record)));
        assert_eq!(won, [true, true, true, false, true, true, true]);
        let red = catalog.tenant("red");
        let copy = red.app("copy").unwrap();
        assert_eq!((copy.is_paused, copy.began_at), (false, Some(5)));
        assert_eq!(copy.current.plan("copy").unwrap().1.subtopologies[0].tasks, 2);
        assert_eq!((red.settings.quotas.applications, red.tokens["d"].id.as_str()), (2, "t"));
        assert_eq!((red.topics.len(), catalog.uploads["ab"]), (2, 4));
        assert_eq!(catalog.secret.as_deref(), Some("s"));

        let later = Record::decode(br#"{"format":2}"#).err().unwrap();
        assert!(later.to_string().contains("later release"));
    }
}
