//! Runs many tenants' applications on one node, as the control topic says.
//!
//! A request only ever changes the [`catalog`], by a record in that topic. Every node reads the
//! topic, and has a steward for each application that brings its run into line.

mod background_job;
mod catalog;
mod catalog_watcher;
mod components;
mod deploy;
mod drain;
mod hosted;
mod janitor;
mod logs;
mod reconciler;
mod redrive;
mod registry;
mod reset;
mod rights;
mod shadow;
mod takeover;
mod tenants;
mod version;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

pub use catalog::{App, Tenant};
use weir_engine::capsule::Capsules;
use weir_engine::node::{Background, Node, RunOptions};
use weir_model::codec;
use weir_model::quota::{Account, OverQuota};
use weir_model::record::time;
use weir_plan::AppVersion;
use weir_sandbox::{Compiler, Sandbox};

use self::catalog_watcher::CatalogWatcher;
use self::components::{Components, aside};
use self::janitor::Janitor;
use self::registry::Registry;
pub use deploy::Upload;
pub use hosted::Hosted;
pub use logs::{Line, Tap};
pub use redrive::Redriven;
pub use reset::{Reset, ResetPlan, Target};
pub use rights::{Access, Grant, Role, Settings, Token};
pub use tenants::new_secret;
pub use version::{Cause, Version};

pub struct Host {
    registry: Registry,
    components: Components,
    /// What every application's options begin as.
    options: RunOptions,
    seats: Mutex<BTreeMap<String, Arc<TenantState>>>,
    apps: Mutex<BTreeMap<AppId, Arc<Hosted>>>,
    is_stopping: AtomicBool,
    /// The operator's schema registry.
    pub schemas: codec::Registry,
    pub node: Node,
}

/// A host at work. Dropping it has every application commit and stop.
pub struct Hosting {
    pub host: Arc<Host>,
    _threads: [Background; 2],
}

/// What this node keeps for one tenant.
#[derive(Default)]
pub struct TenantState {
    pub account: Arc<Account>,
    /// Held while its components are compiled and tried. They have a memory quota of their own for
    /// that, or a tenant whose quota is full could never deploy the cure.
    preparing: Mutex<Arc<Account>>,
    redriving: Mutex<()>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AppId {
    pub tenant: String,
    pub name: String,
}

/// Why a request is turned down, when that is no fault of the node's.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Missing(String),
    /// It does not fit how things stand.
    #[error("{0}")]
    Conflict(String),
    /// It may be sent again in a moment.
    #[error("{0}")]
    Busy(String),
}

impl Hosting {
    /// Returns once it has read the control topic. `compiler` is the `weir` program.
    pub fn start(
        node: Node,
        options: RunOptions,
        schemas: codec::Registry,
        compiler: PathBuf,
    ) -> Result<Self> {
        let cache = node.data.components();
        let sandbox = Sandbox::new(Compiler { program: Some(compiler), cache })?;
        let host = Arc::new(Host {
            registry: Registry::open(node.log.clone())?,
            components: Components::open(node.log.clone(), sandbox)?,
            options,
            seats: Mutex::default(),
            apps: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            schemas,
            node,
        });
        host.provide_secret()?;
        host.tidy_disk()?;
        let janitor = Janitor::new(host.clone());
        let warden = CatalogWatcher::new(host.clone(), janitor.signal.clone());
        let threads = [
            Background::start("weir-warden", warden)?,
            Background::start("weir-janitor", janitor)?,
        ];
        Ok(Self { host, _threads: threads })
    }
}

impl Drop for Hosting {
    fn drop(&mut self) {
        // All at once, so that none waits for another's last commit.
        self.host.is_stopping.store(true, SeqCst);
        self.host.apps.lock().values().for_each(|app| _ = app.control.stop());
    }
}

impl Host {
    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.registry.catalog().tenants().filter(|tenant| tenant.exists).cloned().collect()
    }

    pub fn tenant(&self, name: &str) -> Result<Arc<Tenant>> {
        let tenant = self.registry.catalog().tenant(name);
        tenant.check_exists().map(|()| tenant)
    }

    pub fn app(&self, id: &AppId) -> Result<App> {
        self.tenant(&id.tenant)?.app(&id.name).cloned()
    }

    /// How an application stands on this node.
    pub fn hosted(&self, id: &AppId) -> Result<Arc<Hosted>> {
        self.app(id)?;
        let account = self.seat(&id.tenant).account.clone();
        Ok(self
            .apps
            .lock()
            .entry(id.clone())
            .or_insert_with(|| {
                Hosted::new(id, account, self.node.data.capsules(&id.tenant, &id.name)).into()
            })
            .clone())
    }

    /// Those that this node has of an application.
    pub fn capsules(&self, id: &AppId) -> Result<Capsules> {
        self.app(id).map(|_| self.node.data.capsules(&id.tenant, &id.name))
    }

    /// Where other nodes find this one's API.
    pub fn address(&self) -> Option<&String> {
        self.options.address.as_ref()
    }

    /// With the tenant's quotas as they now are.
    pub fn seat(&self, tenant: &str) -> Arc<TenantState> {
        let mut seats = self.seats.lock();
        let seat = seats.entry(tenant.to_owned()).or_default();
        seat.account.set_quotas(self.registry.catalog().tenant(tenant).settings.quotas);
        seat.clone()
    }

    /// Why this node may be out of date, if it has lost track of the control topic.
    pub fn trouble(&self) -> Option<String> {
        self.registry.trouble.lock().clone()
    }
}

impl TenantState {
    /// Does the tenant's slow work, one piece at a time and off this thread.
    fn prepare<T: Send>(&self, work: impl FnOnce(&Arc<Account>) -> Result<T> + Send) -> Result<T> {
        let account = self.preparing.lock();
        account.set_quotas(self.account.quotas());
        aside(|| work(&account))
    }

    /// Charges for bytes that the tenant sends to the log, unless it still owes for earlier ones.
    pub fn pay_for_upload(&self, bytes: usize) -> Result<()> {
        let (now, over) =
            (time::now(), OverQuota::Output(self.account.quotas().output_bytes_per_second));
        // Its own tasks keep it a little in debt for as long as they are busy.
        ensure!(self.account.output_paid_at() <= now + 1000, Denial::Busy(over.to_string()));
        self.account.take_output(bytes as u64, now);
        Ok(())
    }
}

impl AppId {
    fn group(&self) -> String {
        AppVersion::new(&self.tenant, 0, 0).group(&self.name)
    }

    /// What the names of its internal topics begin with.
    fn prefix(&self) -> String {
        format!("{}.", self.group())
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.tenant, self.name)
    }
}
