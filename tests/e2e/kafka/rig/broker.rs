//! The broker that tests share, and those that a test has to itself.

use std::cell::Cell;
use std::process::Child;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use tempfile::TempDir;

use crate::support::{serve, wait_for};

/// For one request.
pub const TIMEOUT: Duration = Duration::from_secs(60);

type Admin = AdminClient<DefaultClientContext>;

thread_local! {
    static OWN: Cell<Option<&'static Broker>> = const { Cell::new(None) };
}

#[derive(Deserialize)]
pub struct Broker {
    pub plaintext: String,
    pub secure: String,
    pub ca: String,
    pub user: String,
    pub password: String,
    #[serde(skip)]
    admin: Mutex<Option<Arc<Admin>>>,
}

/// This thread's [`OwnBroker`] if it has one, and otherwise the shared one.
pub fn broker() -> &'static Broker {
    static SHARED: OnceLock<Option<(Broker, Child)>> = OnceLock::new();
    OWN.get().unwrap_or_else(|| &SHARED.get_or_init(|| launch(&[])).as_ref().expect(NO_START).0)
}

const NO_START: &str = "`scripts/peer Broker` did not start";

fn launch(flags: &[&str]) -> Option<(Broker, Child)> {
    let (line, child) = serve("Broker", flags)?;
    Some((serde_json::from_str(&line).ok()?, child))
}

/// One that a test may stop. While it lives, the clients and nodes that this thread makes use it.
pub struct OwnBroker {
    process: Child,
    folder: TempDir,
}

impl OwnBroker {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let (broker, process) = Self::launch(&folder);
        OWN.set(Some(Box::leak(broker.into())));
        Self { process, folder }
    }

    pub fn stop(&mut self, signal: Signal) {
        broker().admin.lock().unwrap().take();
        kill_process(Pid::from_child(&self.process), signal).unwrap();
        wait_for("the broker to end", || self.process.try_wait().unwrap());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// On the same ports, with the same data.
    pub fn start_again(&mut self) {
        self.process = Self::launch(&self.folder).1;
    }

    fn launch(folder: &TempDir) -> (Broker, Child) {
        launch(&["--folder", folder.path().to_str().unwrap()]).expect(NO_START)
    }
}

impl Drop for OwnBroker {
    fn drop(&mut self) {
        OWN.take().map(|broker| broker.admin.lock().unwrap().take());
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A name that no other test has.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

pub fn config(properties: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &broker().plaintext);
    for (name, value) in properties {
        config.set(*name, *value);
    }
    config
}

pub fn client<C: FromClientConfig>(properties: &[(&str, &str)]) -> C {
    config(properties).create().unwrap()
}

/// Its watermarks count open transactions.
pub fn admin() -> Arc<Admin> {
    let connect = || Arc::new(client(&[("isolation.level", "read_uncommitted")]));
    broker().admin.lock().unwrap().get_or_insert_with(connect).clone()
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
