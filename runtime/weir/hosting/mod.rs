//! Runs many tenants' applications on one node, for `weir serve`.
//!
//! A request never starts or stops an application itself. It appends a record to the **control topic**.
//! Every node folds that topic into the same **catalog** of tenants, applications and versions. On each
//! node, every application has a **reconciler**, which starts, reloads, pauses or stops the application's
//! run until it matches the catalog. The header of `deploy.rs` follows one deploy through all of this.
//!
//! What all nodes agree on:
//! - `control_topic` reads the control topic into the catalog, and appends changes to the topic.
//! - `catalog` defines the topic's records, and what they add up to.
//! - `version` is one deployed version of an application, as the catalog keeps it.
//! - `components` stores WebAssembly components in a second topic, and loads them from it.
//! - `rights` defines a tenant's settings, roles and tokens. `admission` checks a request against them.
//!
//! What a request does, each as methods of [`Host`]:
//! - `deploy` deploys, rolls back, pauses and deletes an application.
//! - `takeover` lets a first deploy continue from the state that `weir run` has left.
//! - `drain` has an application finish the records that it has read, before a change would lose them.
//! - `reset` moves an application's offsets, or sets its watermarks back.
//! - `redrive` sends dead letters back to be processed again.
//! - `shadow` runs a candidate version beside the live one, to compare their output.
//! - `tenants` creates and changes tenants, their tokens and their topics.
//!
//! What each node keeps and runs:
//! - `host` is the state that the requests and the threads below share.
//! - `catalog_watcher` is the thread that polls the control topic, and starts and wakes the reconcilers.
//! - `reconciler` is the thread of one application. It hands slow work to a `background_job`.
//! - `hosted_app` is what a reconciler shares with the API, and `logs` keeps the application's log lines.
//! - `janitor` is the thread that deletes topics, groups and components that are no longer used.
//!
//! `app_id` and `denial` hold two small types that the other files use.

mod admission;
mod app_id;
mod background_job;
mod catalog;
mod catalog_watcher;
mod components;
mod control_topic;
mod denial;
mod deploy;
mod drain;
mod host;
mod hosted_app;
mod janitor;
mod logs;
mod reconciler;
mod redrive;
mod reset;
mod rights;
mod shadow;
mod takeover;
mod tenants;
mod version;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use weir_engine::node::{BackgroundThread, Node, RunOptions};
use weir_model::codec;

use self::catalog_watcher::CatalogWatcher;
use self::janitor::Janitor;

pub use self::app_id::AppId;
pub use self::catalog::{App, Tenant};
pub use self::denial::Denial;
pub use self::deploy::Upload;
pub use self::host::Host;
pub use self::hosted_app::HostedApp;
pub use self::logs::{Line, LogCaptureLayer, NewLines};
pub use self::redrive::Redriven;
pub use self::reset::{Reset, ResetPlan, Target};
pub use self::rights::{ADMINISTRATOR_ID, Access, Grant, Role, Settings, Token};
pub use self::tenants::new_secret;
pub use self::version::{Cause, Version};

/// A [`Host`] with its threads running. Dropping it makes every application commit and stop.
pub struct Hosting {
    pub host: Arc<Host>,
    _threads: [BackgroundThread; 2],
}

impl Hosting {
    /// Returns once the node has read the whole control topic. `compiler` is the path of the `weir`
    /// program, which compiles components in a child process.
    pub fn start(
        node: Node,
        options: RunOptions,
        schemas: codec::SchemaRegistry,
        compiler: PathBuf,
    ) -> Result<Self> {
        let host = Arc::new(Host::open(node, options, schemas, compiler)?);
        host.ensure_cluster_secret()?;
        host.clean_up_disk()?;
        let janitor = Janitor::new(host.clone());
        let watcher = CatalogWatcher::new(host.clone(), janitor.signal.clone());
        let threads = [
            BackgroundThread::start("weir-catalog", watcher)?,
            BackgroundThread::start("weir-janitor", janitor)?,
        ];
        Ok(Self { host, _threads: threads })
    }
}

impl Drop for Hosting {
    fn drop(&mut self) {
        // All applications are told to stop at once, so that none waits for another's last commit.
        self.host.is_stopping.store(true, SeqCst);
        for app in self.host.apps.lock().values() {
            app.control.stop();
        }
    }
}
