//! The brokers that tests share, and those that a test has to itself.

use std::cell::Cell;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::link::{Link, address, listen};
use super::process::Process;

/// For one request.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// The value that gives a broker's setting Kafka's default, in place of the rig's.
pub const KAFKAS_DEFAULT: &str = "";

const NO_START: &str = "`scripts/peer` did not start a broker";

type Admin = AdminClient<DefaultClientContext>;

thread_local! {
    static IN_USE: Cell<Option<&'static Broker>> = const { Cell::new(None) };
}

/// How to reach a broker, or a cluster.
pub struct Broker {
    /// The address for Weir, which leads through the [`Link`] if there is one.
    pub plaintext: String,
    /// The address for the test's own clients.
    pub direct: String,
    pub secure: String,
    pub ca: String,
    pub user: String,
    pub password: String,
    /// The process that serves admin requests: the broker, or a cluster's controller.
    pub(super) process: Mutex<Process>,
    admin: Mutex<Option<Arc<Admin>>>,
}

impl Broker {
    /// `description` is the line that `Broker.java` prints.
    pub(super) fn new(description: &Value, for_weir: Option<String>, process: Process) -> Self {
        let field = |name: &str| description[name].as_str().unwrap_or_default().to_owned();
        Self {
            plaintext: for_weir.unwrap_or_else(|| field("plaintext")),
            direct: field("plaintext"),
            secure: field("secure"),
            ca: field("ca"),
            user: field("user"),
            password: field("password"),
            process: process.into(),
            admin: Mutex::default(),
        }
    }

    fn launch(arguments: &[impl AsRef<str>]) -> Option<Self> {
        let mut process = Process::start(arguments);
        Some(Self::new(&process.read()?, None, process))
    }
}

/// The broker that this thread has put in use, and otherwise the shared one.
pub fn broker() -> &'static Broker {
    static SHARED: OnceLock<Option<Broker>> = OnceLock::new();
    let launch = || Broker::launch(&["Broker", "--until-stdin-closes"]);
    IN_USE.get().unwrap_or_else(|| SHARED.get_or_init(launch).as_ref().expect(NO_START))
}

/// While it lives, the clients and nodes that this thread makes use another broker than the shared.
pub struct InUse {
    broker: &'static Broker,
    /// Whether its process ends with this use.
    is_own: bool,
}

impl InUse {
    pub(super) fn own(broker: Broker) -> Self {
        let broker = Box::leak(broker.into());
        IN_USE.set(Some(broker));
        Self { broker, is_own: true }
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        IN_USE.take();
        if self.is_own {
            drop(self.broker.admin.lock().map(|mut admin| admin.take()));
            drop(self.broker.process.lock().map(|mut process| process.kill()));
        }
    }
}

/// Puts a second shared broker in use, which is as strict as a hosted service. It allows the SASL
/// user only what [`super::allow`] has, and refuses to create a topic with `retention.ms=-1`.
pub fn managed_broker() -> InUse {
    static MANAGED: OnceLock<Option<Broker>> = OnceLock::new();
    let settings = [
        ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("super.users", "User:ANONYMOUS"),
        ("create.topic.policy.class.name", "weir.peers.BoundedRetentionPolicy"),
    ];
    let broker = MANAGED.get_or_init(|| Broker::launch(&small_broker(&settings)));
    let broker = broker.as_ref().expect(NO_START);
    IN_USE.set(Some(broker));
    InUse { broker, is_own: false }
}

/// The arguments of `scripts/peer` for a broker that is quick to start.
fn small_broker(settings: &[(&str, &str)]) -> Vec<String> {
    let settings = settings.iter().flat_map(|(name, to)| ["--set".into(), format!("{name}={to}")]);
    let arguments = ["--small", "Broker", "--until-stdin-closes"].map(String::from);
    arguments.into_iter().chain(settings).collect()
}

/// One that a test may stop. While it lives, the clients and nodes that this thread makes use it.
pub struct OwnBroker {
    in_use: InUse,
    link: Option<Link>,
    arguments: Vec<String>,
    folder: TempDir,
}

impl OwnBroker {
    pub fn new() -> Self {
        Self::start(["Broker", "--until-stdin-closes"].map(String::from).into(), false)
    }

    /// With these settings changed. A value may be [`KAFKAS_DEFAULT`].
    pub fn with(settings: &[(&str, &str)]) -> Self {
        Self::start(small_broker(settings), false)
    }

    /// Weir reaches it through a [`Self::link`]. The test's own clients do not.
    pub fn linked(settings: &[(&str, &str)]) -> Self {
        Self::start(small_broker(settings), true)
    }

    /// Kafka 2.4, which has only a plaintext listener and serves no admin requests of the rig.
    pub fn old() -> Self {
        Self::start(["--small", "old.Broker"].map(String::from).into(), false)
    }

    fn start(mut arguments: Vec<String>, is_linked: bool) -> Self {
        let (folder, listener) = (TempDir::new().unwrap(), is_linked.then(listen));
        let proxy = listener.as_ref().map(address);
        arguments.extend(["--folder".into(), folder.path().to_str().unwrap().into()]);
        arguments.extend(proxy.iter().flat_map(|proxy| ["--link".into(), proxy.clone()]));
        let mut process = Process::start(&arguments);
        let description = process.read().expect(NO_START);
        let link = listener.map(|listener| {
            let mut link = Link::default();
            link.forward(listener, description["linked"].as_str().unwrap().to_owned());
            link
        });
        let in_use = InUse::own(Broker::new(&description, proxy, process));
        Self { in_use, link, arguments, folder }
    }

    /// The file that holds the start of a topic's first partition.
    pub fn first_segment(&self, topic: &str) -> std::path::PathBuf {
        self.folder.path().join(format!("data/{topic}-0/{:020}.log", 0))
    }

    pub fn link(&self) -> &Link {
        self.link.as_ref().expect("the broker was started with no link")
    }

    pub fn stop(&mut self, signal: Signal) {
        self.in_use.broker.admin.lock().unwrap().take();
        self.in_use.broker.process.lock().unwrap().stop(signal);
    }

    pub fn signal(&self, signal: Signal) {
        self.in_use.broker.process.lock().unwrap().signal(signal);
    }

    /// On the same ports, with the same data.
    pub fn start_again(&mut self) {
        let mut process = Process::start(&self.arguments);
        process.read().expect(NO_START);
        *self.in_use.broker.process.lock().unwrap() = process;
    }
}

/// A name that no other test has.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

pub fn config(properties: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &broker().direct);
    config.set("allow.auto.create.topics", "false");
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
