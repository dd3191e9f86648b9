//! The state that a node's request handlers and hosting threads share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use weir_engine::capsule::Capsules;
use weir_engine::node::{Node, RunOptions};
use weir_model::codec;
use weir_model::quota::{Account, OverQuota};
use weir_model::record::time::{self, Millis};
use weir_sandbox::{Compiler, Sandbox};

use super::components::Components;
use super::control_topic::ControlTopic;
use super::{App, AppId, Denial, HostedApp, Tenant};

/// How far a tenant may be ahead of its output rate and still upload. Its own tasks keep it a little
/// ahead for as long as they are busy.
const MAX_OUTPUT_DEBT: Millis = 1000;

/// One node of `weir serve`. The other files of this folder add a method for each kind of request.
pub struct Host {
    pub(super) control_topic: ControlTopic,
    pub(super) components: Components,
    /// The options that all applications' runs have in common.
    pub(super) options: RunOptions,
    /// This node's state for each tenant, by the tenant's name.
    tenant_states: Mutex<BTreeMap<String, Arc<TenantState>>>,
    pub(super) apps: Mutex<BTreeMap<AppId, Arc<HostedApp>>>,
    pub(super) is_stopping: AtomicBool,
    /// The schema registry that the administrator has configured.
    pub schemas: codec::SchemaRegistry,
    pub node: Node,
}

/// What this node keeps for one tenant.
#[derive(Default)]
pub struct TenantState {
    /// The tenant's quotas, and its use of them on this node.
    pub account: Arc<Account>,
    /// Locked while the tenant's components are compiled and tried. That work is charged to this separate
    /// account. Otherwise a tenant whose memory quota is full could never deploy a fix.
    compile_account: Mutex<Arc<Account>>,
    /// Locked during a redrive, so that the tenant has only one at a time on this node.
    pub(super) redrive_lock: Mutex<()>,
}

impl Host {
    /// Returns once the whole control topic has been read.
    pub(super) fn open(
        node: Node,
        options: RunOptions,
        schemas: codec::SchemaRegistry,
        compiler: PathBuf,
    ) -> Result<Self> {
        let cache = node.data.component_cache();
        let sandbox = Sandbox::new(Compiler { program: Some(compiler), cache })?;
        Ok(Self {
            control_topic: ControlTopic::open(node.log.clone())?,
            components: Components::open(node.log.clone(), sandbox)?,
            options,
            tenant_states: Mutex::default(),
            apps: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            schemas,
            node,
        })
    }

    /// The tenants that exist.
    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        self.control_topic.catalog().tenants().filter(|tenant| tenant.exists).cloned().collect()
    }

    /// A snapshot of a tenant from the catalog. Fails unless the tenant exists.
    pub fn tenant(&self, name: &str) -> Result<Arc<Tenant>> {
        let tenant = self.control_topic.catalog().tenant(name);
        tenant.check_exists()?;
        Ok(tenant)
    }

    /// A snapshot of an application from the catalog. Fails unless the application exists.
    pub fn app(&self, id: &AppId) -> Result<App> {
        self.tenant(&id.tenant)?.app(&id.name).cloned()
    }

    /// This node's state for an application, which is created on first use.
    pub fn hosted_app(&self, id: &AppId) -> Result<Arc<HostedApp>> {
        self.app(id)?;
        let account = self.tenant_state(&id.tenant).account.clone();
        let mut apps = self.apps.lock();
        let hosted = apps.entry(id.clone()).or_insert_with(|| {
            HostedApp::new(id, account, self.node.data.capsules(&id.tenant, &id.name)).into()
        });
        Ok(hosted.clone())
    }

    /// The capsules, or recorded failures of guests, that this node has for an application.
    pub fn capsules(&self, id: &AppId) -> Result<Capsules> {
        self.app(id)?;
        Ok(self.node.data.capsules(&id.tenant, &id.name))
    }

    /// The address at which other nodes reach this node's API.
    pub fn address(&self) -> Option<&String> {
        self.options.address.as_ref()
    }

    /// This node's state for a tenant. Each call also copies the tenant's quotas from the catalog into it.
    pub fn tenant_state(&self, tenant: &str) -> Arc<TenantState> {
        let mut states = self.tenant_states.lock();
        let state = states.entry(tenant.to_owned()).or_default();
        state.account.set_quotas(self.control_topic.catalog().tenant(tenant).settings.quotas);
        state.clone()
    }

    /// Why this node cannot read the control topic, if it cannot. Its catalog may then be out of date.
    pub fn control_topic_error(&self) -> Option<String> {
        self.control_topic.read_error.lock().clone()
    }
}

impl TenantState {
    /// Runs slow work for the tenant, such as compiling, on a thread of low priority, and waits for it. The
    /// tenant has one such piece of work at a time.
    pub(super) fn run_slow_work<T: Send>(
        &self,
        work: impl FnOnce(&Arc<Account>) -> Result<T> + Send,
    ) -> Result<T> {
        let account = self.compile_account.lock();
        account.set_quotas(self.account.quotas());
        run_at_low_priority(|| work(&account))
    }

    /// Charges bytes that the tenant sends to the log against its output rate. Fails if the tenant's
    /// earlier output is still over that rate.
    pub fn charge_upload(&self, bytes: usize) -> Result<()> {
        let now = time::now();
        let over_quota = OverQuota::Output(self.account.quotas().output_bytes_per_second);
        ensure!(
            self.account.output_paid_at() <= now + MAX_OUTPUT_DEBT,
            Denial::Busy(over_quota.to_string())
        );
        self.account.charge_output(bytes as u64, now);
        Ok(())
    }
}

/// Runs `work` on a thread that gives way to the node's other threads, and waits for it. A compiler that
/// `work` starts inherits the low priority.
fn run_at_low_priority<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let span = tracing::Span::current();
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("weir-prepare".into()).spawn_scoped(scope, || {
                // On other systems, `nice` would slow the whole process and not only this thread.
                #[cfg(target_os = "linux")]
                {
                    const NICENESS: i32 = 15;
                    let _ = rustix::process::nice(NICENESS);
                }
                span.in_scope(work)
            })?;
        thread.join().map_err(|_| anyhow::anyhow!("loading it panicked, which is a bug in Weir"))?
    })
}
