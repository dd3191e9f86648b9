//! The catalog of tenants and their applications, which is the fold of the control topic's records.
//!
//! # Format version 1
//!
//! A record's value is a [`ControlRecord`] as JSON, and its key is the record's id. Each tenant has a
//! **revision**, which counts the records that have been applied to it. A record names the revision that it was
//! decided on as its `parent`, and is rejected if the tenant has moved past that revision. So all nodes agree
//! on which of two concurrent changes won, with no lock among them.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use weir_model::diagnostic::nearest;
use weir_model::record::time::Millis;
use weir_plan::{AppVersion, DEFAULT_TENANT, late_topic};

use super::Denial;
use super::rights::{Settings, Token};
use super::version::{StoredComponent, Version};

pub const FORMAT: u32 = 1;

/// The author of the changes that Weir makes by itself.
pub const BY_WEIR: &str = "weir";

/// The tenant name on changes that concern the whole cluster. No real tenant can have this name.
pub const CLUSTER: &str = "";

/// How many versions of each application are kept, to be listed and rolled back to.
const MAX_HISTORY: usize = 20;

/// Fewer versions are kept once the sizes of the earlier ones add up to this.
const MAX_HISTORY_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Catalog {
    tenants: BTreeMap<String, Arc<Tenant>>,
    /// The key with which nodes sign their peer tokens.
    pub secret: Option<String>,
    /// For each stored component, by digest: an offset at or before its latest copy in the components topic.
    pub component_offsets: HashMap<String, i64>,
    /// All the copies of each stored component, by digest.
    copies: BTreeMap<String, ComponentCopies>,
    /// The copies that are being removed or have been, by digest and offset. No version may name such a copy.
    pub discarded: BTreeSet<(String, i64)>,
}

/// Where one component is in the components topic. Concurrent deploys may each have stored a copy.
#[derive(Clone)]
pub struct ComponentCopies {
    /// The component's size.
    pub bytes: usize,
    pub offsets: BTreeSet<i64>,
}

#[derive(Clone)]
pub struct Tenant {
    pub name: String,
    /// False for a tenant that was never created, or has been deleted. A deleted tenant keeps its revision.
    pub exists: bool,
    /// The number of records that have been applied to this tenant.
    pub(super) revision: u64,
    pub settings: Settings,
    /// The tenant's tokens, by the digest of each token's secret.
    pub tokens: BTreeMap<String, Token>,
    pub apps: BTreeMap<String, App>,
    /// For each deleted application, the first version number of the next application with that name.
    pub(super) deleted: BTreeMap<String, u32>,
    /// The deleted applications whose groups and topics have yet to be removed.
    pub(super) uncleared: BTreeSet<String>,
    /// The partition count of each topic that Weir has created for the tenant.
    pub(super) topics: BTreeMap<String, u32>,
}

/// What the catalog says about one application.
#[derive(Clone)]
pub struct App {
    pub current: Arc<Version>,
    /// The versions before the current one, the latest first.
    pub earlier: VecDeque<Arc<Version>>,
    pub is_paused: bool,
    /// When the current version was first allowed to run.
    pub(super) began_at: Option<Millis>,
    /// The latest drain, unless it was called off. It stays here after a later version is deployed.
    pub(super) drain: Option<DrainRequest>,
}

/// Tells an application's tasks to stop reading their sources. See `drain.rs`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct DrainRequest {
    /// The tenant's revision when the drain began.
    pub id: u64,
    /// The last version that obeys the request.
    pub version: u32,
}

/// One record of the control topic.
#[derive(Serialize, Deserialize)]
pub struct ControlRecord {
    pub format: u32,
    pub id: String,
    pub tenant: String,
    /// The tenant's revision on which the change was decided.
    pub parent: u64,
    /// Who made the change: the id of a token, or `operator`, or `weir`.
    pub by: String,
    pub at: Millis,
    pub change: Change,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// Sets the cluster's secret.
    Secret(String),
    /// Creates the tenant, or replaces its settings.
    Settings(Settings),
    DeleteTenant,
    Token {
        digest: String,
        token: Token,
    },
    Revoke {
        digest: String,
    },
    /// Counts a topic that Weir is about to create against the tenant's quota.
    Topic {
        name: String,
        partitions: u32,
    },
    /// Makes a version the application's current one. `topics` are the output topics that the version will
    /// create, with their partition counts.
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
    /// Begins a drain, whose id is the revision that this record makes, or calls a drain off.
    Drain {
        app: String,
        begins: bool,
    },
    /// Says that the topics and groups of a deleted application have been removed.
    Cleared {
        app: String,
    },
    /// Marks all copies of a component for removal. The record is rejected if any version uses the component.
    Discard {
        digest: String,
    },
}

impl Catalog {
    pub fn tenants(&self) -> impl Iterator<Item = &Arc<Tenant>> {
        self.tenants.values()
    }

    /// A snapshot of a tenant, whether or not the tenant exists.
    pub fn tenant(&self, name: &str) -> Arc<Tenant> {
        self.tenants.get(name).cloned().unwrap_or_else(|| Tenant::new(name).into())
    }

    pub fn new() -> Self {
        let tenants = [(DEFAULT_TENANT.to_owned(), Tenant::new(DEFAULT_TENANT).into())].into();
        Self { tenants, ..Self::default() }
    }

    /// Whether a version refers to a copy of a component that has been discarded.
    pub fn names_discarded_copy(&self, version: &Version) -> bool {
        version
            .components
            .values()
            .any(|it| self.discarded.contains(&(it.digest.clone(), it.offset)))
    }

    /// Whether any version in any application's history has the component.
    pub fn is_component_used(&self, digest: &str) -> bool {
        self.used_components().any(|stored| stored.digest == digest)
    }

    /// The digest and the copies of each stored component that no version has.
    pub fn unused_components(&self) -> Vec<(String, ComponentCopies)> {
        let used = BTreeSet::from_iter(self.used_components().map(|stored| &stored.digest));
        self.copies
            .iter()
            .filter(|(digest, _)| !used.contains(digest))
            .map(|(digest, copies)| (digest.clone(), copies.clone()))
            .collect()
    }

    fn used_components(&self) -> impl Iterator<Item = &StoredComponent> {
        let versions = self.tenants().flat_map(|it| it.apps.values()).flat_map(App::history);
        versions.flat_map(|version| version.components.values())
    }

    /// Applies the control topic's next record, and returns whether the record was accepted.
    pub fn apply(
        &mut self,
        ControlRecord { tenant, parent, at, change, .. }: ControlRecord,
    ) -> bool {
        // Components are shared among tenants, so revisions do not order a deploy against a discard.
        let lost_component_race = match &change {
            Change::Version { version, .. } => self.names_discarded_copy(version),
            Change::Discard { digest } => self.is_component_used(digest),
            _ => false,
        };
        if lost_component_race || self.tenant(&tenant).revision != parent {
            return false;
        }
        let tenant = self.tenants.entry(tenant).or_insert_with_key(|name| Tenant::new(name).into());
        let tenant = Arc::make_mut(tenant);
        tenant.revision += 1;
        match change {
            Change::Secret(secret) => self.secret = Some(secret),
            Change::Settings(settings) => {
                tenant.settings = settings;
                tenant.exists = true;
            }
            Change::DeleteTenant => {
                tenant.exists = false;
                tenant.tokens.clear();
                tenant.topics.clear();
            }
            Change::Token { digest, token } => {
                tenant.tokens.insert(digest, token);
            }
            Change::Revoke { digest } => {
                tenant.tokens.remove(&digest);
            }
            Change::Topic { name, partitions } => {
                tenant.topics.insert(name, partitions);
            }
            Change::Version { app, version, paused, topics } => {
                for StoredComponent { digest, bytes, offset, .. } in version.components.values() {
                    self.component_offsets.insert(digest.clone(), *offset);
                    let no_copies = ComponentCopies { bytes: *bytes, offsets: BTreeSet::new() };
                    self.copies.entry(digest.clone()).or_insert(no_copies).offsets.insert(*offset);
                }
                tenant.topics.extend(topics);
                tenant.add_version(app, version.into(), paused, at);
            }
            Change::Pause { app, paused } => {
                if let Some(app) = tenant.apps.get_mut(&app) {
                    app.is_paused = paused;
                    if !paused && app.began_at.is_none() {
                        app.began_at = Some(at);
                    }
                }
            }
            Change::Delete { app } => {
                if let Some(old) = tenant.apps.remove(&app) {
                    tenant.uncleared.insert(app.clone());
                    tenant.deleted.insert(app, old.current.number() + 1);
                }
            }
            Change::Drain { app, begins } => {
                if let Some(app) = tenant.apps.get_mut(&app) {
                    let drain = DrainRequest { id: tenant.revision, version: app.current.number() };
                    app.drain = begins.then_some(drain);
                }
            }
            Change::Cleared { app } => {
                tenant.uncleared.remove(&app);
            }
            Change::Discard { digest } => {
                self.component_offsets.remove(&digest);
                if let Some(copies) = self.copies.remove(&digest) {
                    for offset in copies.offsets {
                        self.discarded.insert((digest.clone(), offset));
                    }
                }
            }
        }
        true
    }
}

impl ControlRecord {
    /// Returns `None` for a value that Weir did not write. Fails for a record of a later format.
    pub fn decode(value: &[u8]) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct FormatOnly {
            format: u32,
        }

        let Ok(FormatOnly { format }) = serde_json::from_slice(value) else { return Ok(None) };
        ensure!(format == FORMAT, "a later release of Weir wrote it, in format {format}; upgrade");
        Ok(Some(serde_json::from_slice(value)?))
    }
}

impl Tenant {
    fn new(name: &str) -> Self {
        let exists = name == DEFAULT_TENANT;
        let settings = if exists { Settings::unlimited() } else { Settings::default() };
        Self {
            name: name.to_owned(),
            exists,
            revision: 0,
            settings,
            tokens: BTreeMap::new(),
            apps: BTreeMap::new(),
            deleted: BTreeMap::new(),
            uncleared: BTreeSet::new(),
            topics: BTreeMap::new(),
        }
    }

    /// Makes a version the current one of the application `name`, which need not exist yet.
    fn add_version(&mut self, name: String, version: Arc<Version>, is_paused: bool, at: Millis) {
        // The record was accepted, so its author numbered the version from this same revision of the tenant.
        let number = version.number();
        debug_assert!(
            self.apps.get(&name).is_none_or(|old| number > old.current.number())
                && self.deleted.get(&name).is_none_or(|&first| number >= first),
            "version {number} of `{name}` does not come after its earlier versions"
        );
        let mut app = App {
            current: version,
            earlier: VecDeque::new(),
            is_paused,
            began_at: (!is_paused).then_some(at),
            drain: None,
        };
        if let Some(old) = self.apps.remove(&name) {
            app.drain = old.drain;
            app.earlier = old.earlier;
            app.earlier.push_front(old.current);
            app.trim_history();
        }
        self.deleted.remove(&name);
        self.uncleared.remove(&name);
        self.apps.insert(name, app);
    }

    pub(super) fn check_exists(&self) -> Result<()> {
        let name = &self.name;
        ensure!(
            self.exists,
            Denial::Missing(format!("there is no tenant {name:?}; `weir tenant list` shows them"))
        );
        Ok(())
    }

    /// The internal topic in which an application of this tenant keeps its late records.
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
    /// Whether the current version has been told to stop reading its sources.
    pub(super) fn is_draining(&self) -> bool {
        self.drain.is_some_and(|drain| drain.version == self.current.number())
    }

    /// Drops the oldest versions that are beyond the history's limits. The previous version always stays.
    fn trim_history(&mut self) {
        let mut kept = 0;
        let mut bytes = 0;
        for version in self.earlier.iter().take(MAX_HISTORY - 1) {
            if bytes >= MAX_HISTORY_BYTES {
                break;
            }
            kept += 1;
            bytes += version.size();
        }
        self.earlier.truncate(kept);
    }

    /// All the versions that are kept, starting with the current one.
    pub fn history(&self) -> impl Iterator<Item = &Arc<Version>> {
        [&self.current].into_iter().chain(&self.earlier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records of format 1, as a released Weir has written them. Their meaning must never change.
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
        let records =
            RECORDS.iter().filter_map(|json| ControlRecord::decode(json.as_bytes()).unwrap());
        let won = Vec::from_iter(records.map(|record| catalog.apply(record)));
        assert_eq!(won, [true, true, true, false, true, true, true]);
        let red = catalog.tenant("red");
        let copy = red.app("copy").unwrap();
        assert_eq!((copy.is_paused, copy.began_at), (false, Some(5)));
        assert_eq!(copy.current.plan("copy").unwrap().1.subtopologies[0].task_count, 2);
        assert_eq!((red.settings.quotas.applications, red.tokens["d"].id.as_str()), (2, "t"));
        assert_eq!((red.topics.len(), catalog.component_offsets["ab"]), (2, 4));
        assert_eq!(catalog.secret.as_deref(), Some("s"));

        let later = ControlRecord::decode(br#"{"format":2}"#).err().unwrap();
        assert!(later.to_string().contains("later release"));
    }
}
