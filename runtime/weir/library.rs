//! The public library: runs one application inside another program.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, anyhow};
use axum::http::StatusCode;
use parking_lot::Mutex;

use weir_engine::node::{
    Application, DataDir, Definition, Node, Resets, RunControl, RunOptions, State, TopicWriter,
    describe_existing,
};
use weir_engine::task::DebugHooks;
use weir_log::{KafkaLog, KafkaSettings, Log, TopicPurpose, check_users_topic_name};
use weir_model::codec::{ConfluentClient, RegistryTls, SchemaRegistry};
use weir_model::record::{Record, time};
use weir_plan::DEFAULT_TENANT;
use weir_sandbox::{Compiler, Sandbox};
use weir_state::{Durability, Tuning};

use crate::api::{
    ApiError, AppApi, Credentials, ListenConfig, Listener, Page, Query, Server, Status, Tls,
    TlsOptions, router,
};

/// How often [`Builder::start`] checks whether the application has left the state `Created`.
const START_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Sets up an application. Its settings are named as in `weir run`, and have the same defaults.
#[must_use]
pub struct Builder {
    /// The manifest's file or folder. If `text` is set, the path only names the manifest in messages, and
    /// components are found from its parent.
    path: PathBuf,
    /// The manifest's text, if it is not to be read from `path`.
    text: Option<String>,
    name: Option<String>,
    data_dir: PathBuf,
    brokers: Option<String>,
    properties: Vec<(String, String)>,
    replication_factor: Option<u16>,
    topic_config: Vec<(String, String)>,
    resets: Resets,
    schema_registry: Option<String>,
    /// The topics to create before starting, each with its partition count.
    topics: Vec<(String, u32)>,
    workers: Option<usize>,
    memory: usize,
    rocksdb: Vec<(String, String)>,
    standby: bool,
    listen: Option<String>,
    advertise: Option<String>,
    token: Option<String>,
    /// The PEM files of a certificate and its key.
    tls: Option<(PathBuf, PathBuf)>,
    has_tls_proxy: bool,
    authorities: Option<PathBuf>,
}

/// An application that runs on threads of its own. Dropping it stops it, as [`App::stop`] does.
pub struct App {
    _server: Option<Server>,
    served: Arc<AppApi>,
    control: Arc<RunControl>,
    /// The idle writers of [`App::produce`], by topic. A call takes its writer out, so that it holds no lock
    /// while it waits for the log. A writer that has failed is not put back.
    writers: Mutex<HashMap<String, TopicWriter>>,
    /// The driver's thread, until it has been joined.
    thread: Option<JoinHandle<anyhow::Result<()>>>,
    url: Option<String>,
    node: Arc<Node>,
}

/// An error from Weir. Its message is meant for people, and includes its causes.
pub struct Error(anyhow::Error);

impl Builder {
    /// Starts from a manifest, a `.sql` file, or a folder that holds `app.toml` or `app.sql`.
    pub fn from_path(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            text: None,
            name: None,
            data_dir: DataDir::DEFAULT.into(),
            brokers: None,
            properties: Vec::new(),
            replication_factor: None,
            topic_config: Vec::new(),
            resets: Resets::default(),
            schema_registry: None,
            topics: Vec::new(),
            workers: None,
            memory: Tuning::DEFAULT_MEMORY,
            rocksdb: Vec::new(),
            standby: false,
            listen: None,
            advertise: None,
            token: None,
            tls: None,
            has_tls_proxy: false,
            authorities: None,
        }
    }

    /// Starts from a manifest's text. Its components are found from the working folder.
    pub fn from_toml(manifest: impl Into<String>) -> Self {
        Self { text: Some(manifest.into()), ..Self::from_path("manifest") }
    }

    /// Uses this name in place of the manifest's. State and offsets belong to the name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets the folder for state and for the embedded log. Only one application can use it at a time.
    pub fn data_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { data_dir: folder.into(), ..self }
    }

    /// Runs on Kafka in place of the embedded log. Separate the brokers' addresses with commas.
    pub fn brokers(self, addresses: impl Into<String>) -> Self {
        Self { brokers: Some(addresses.into()), ..self }
    }

    /// Sets a librdkafka property.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.push((name.into(), value.into()));
        self
    }

    /// Sets the replication factor of the Kafka topics that Weir creates, in place of the brokers' default.
    pub fn replication_factor(self, replicas: u16) -> Self {
        Self { replication_factor: Some(replicas), ..self }
    }

    /// Adds or overrides a setting of the internal topics that Weir creates. An empty value leaves the
    /// setting to the brokers.
    pub fn topic_config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.topic_config.push((name.into(), value.into()));
        self
    }

    /// Discards a step's state. An edit of the manifest that would leave the state unused, or read it
    /// wrongly, is refused without this.
    pub fn reset(mut self, step: impl Into<String>) -> Self {
        self.resets.steps.insert(step.into());
        self
    }

    /// Sets the watermarks back to these epoch milliseconds, and keeps the state.
    pub fn watermark(mut self, millis: i64) -> Self {
        self.resets.watermark = Some(millis);
        self
    }

    /// Sets the registry of Avro and Protobuf schemas. Its URL may hold a user and a password.
    pub fn schema_registry(self, url: impl Into<String>) -> Self {
        Self { schema_registry: Some(url.into()), ..self }
    }

    /// Creates a topic before starting, unless it exists.
    pub fn topic(mut self, name: impl Into<String>, partitions: u32) -> Self {
        self.topics.push((name.into(), partitions));
        self
    }

    /// Sets how many tasks can run at once. The default is one for each core.
    pub fn workers(self, count: usize) -> Self {
        Self { workers: Some(count.max(1)), ..self }
    }

    /// Sets the memory budget for caches, commits and RocksDB together.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Changes one of RocksDB's main settings.
    pub fn rocksdb(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.rocksdb.push((name.into(), value.into()));
        self
    }

    /// Keeps a copy of the state of every task that runs on another node.
    pub fn standby(self) -> Self {
        Self { standby: true, ..self }
    }

    /// Serves the HTTP API, which other nodes need in order to answer queries for this one's tasks.
    pub fn listen(self, address: impl Into<String>) -> Self {
        Self { listen: Some(address.into()), ..self }
    }

    /// Sets the URL at which other nodes reach the API. The default is the address that it listens on.
    pub fn advertise(self, url: impl Into<String>) -> Self {
        Self { advertise: Some(url.into()), ..self }
    }

    /// Sets the token that the API requires, and that this node sends to other nodes. An API that listens
    /// beyond loopback must have a token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Serves the API over https, with these PEM files. An API that listens beyond loopback needs either
    /// this or [`Builder::tls_proxy`].
    pub fn tls(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { tls: Some((certificate.into(), key.into())), ..self }
    }

    /// Allows plain http beyond loopback, for when a proxy or a service mesh provides TLS.
    pub fn tls_proxy(self) -> Self {
        Self { has_tls_proxy: true, ..self }
    }

    /// Names a PEM file of the authorities that sign other nodes' certificates.
    pub fn authorities(self, file: impl Into<PathBuf>) -> Self {
        Self { authorities: Some(file.into()), ..self }
    }

    /// Starts the application, and returns once it has found its topics. It may still be restoring state.
    pub fn start(self) -> Result<App, Error> {
        self.try_start().map_err(Error)
    }

    fn try_start(self) -> anyhow::Result<App> {
        let sandbox = Sandbox::new(Compiler::for_user(None)?)?;
        let definition = match self.text.clone() {
            Some(text) => Definition { path: self.path.clone(), text },
            None => Definition::read(&self.path)?,
        };
        let registry = match &self.schema_registry {
            Some(urls) => {
                SchemaRegistry::new(ConfluentClient::new(urls, None, RegistryTls::default())?)
            }
            None => SchemaRegistry::default(),
        };
        let mut application =
            Application::load(&definition, self.name.as_deref(), &sandbox, &registry)?;
        let listener = self.bind_listener()?;
        let node = Arc::new(self.open_node()?);
        let control = Arc::<RunControl>::default();
        let app_context = Arc::default();
        node.admit(&mut application, &self.resets, &app_context)?;
        let mut credentials = Credentials::with_token(self.token);
        if let Some(file) = &self.authorities {
            let pem =
                std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            credentials = credentials.trusting(&pem)?;
        }
        let served = Arc::new(AppApi::new(
            &application.plan.name,
            control.clone(),
            node.log.clone(),
            credentials,
        ));
        let url = listener.as_ref().map(|listener| listener.url.clone());
        let server = listener.map(|listener| listener.serve(router(served.clone()))).transpose()?;

        let debug_hooks =
            DebugHooks::with_capsules(node.data.capsules(DEFAULT_TENANT, &application.plan.name));
        let options = RunOptions {
            debug_hooks,
            app_context,
            standby: self.standby,
            address: url.clone(),
            ..RunOptions::default()
        };
        let driver_node = node.clone();
        let driver_control = control.clone();
        let run = move || driver_node.run(&application, &options, &driver_control).map(drop);
        let thread = Some(thread::Builder::new().name("weir-driver".into()).spawn(run)?);
        let mut app =
            App { _server: server, served, control, writers: Mutex::default(), thread, url, node };
        while app.state() == State::Created
            && app.thread.as_ref().is_some_and(|driver| !driver.is_finished())
        {
            thread::sleep(START_POLL_INTERVAL);
        }
        if app.state() == State::Failed {
            app.stop_and_join()?;
        }
        Ok(app)
    }

    /// Binds the port of the HTTP API, if the application is to serve one.
    fn bind_listener(&self) -> anyhow::Result<Option<Listener>> {
        let Some(address) = &self.listen else { return Ok(None) };
        let tls = match &self.tls {
            Some((certificate, key)) => Some(Tls::new(certificate, key)?),
            None => None,
        };
        let protection = TlsOptions { tls, has_proxy: self.has_tls_proxy };
        let listen = ListenConfig::new(
            address,
            self.advertise.as_deref(),
            self.token.as_deref(),
            protection,
        )?;
        Ok(Some(listen.bind()?))
    }

    /// Opens the data folder and the log, and creates the topics that [`Builder::topic`] named.
    fn open_node(&self) -> anyhow::Result<Node> {
        let tuning = Tuning::new(self.memory, self.rocksdb.clone())?;
        let data = DataDir::open(&self.data_dir)?;
        let log: Arc<dyn Log> = match (self.brokers.clone(), self.properties.clone()) {
            (Some(brokers), properties) => {
                let settings = KafkaSettings {
                    brokers,
                    properties,
                    replication_factor: self.replication_factor,
                    topic_config: self.topic_config.clone(),
                };
                settings.check()?;
                Arc::new(KafkaLog::connect(settings)?)
            }
            (None, properties) if properties.is_empty() => {
                Arc::new(data.open_embedded_log(Durability::Synced)?)
            }
            (None, _) => anyhow::bail!("properties are for Kafka; name its brokers too"),
        };
        for (topic, partitions) in &self.topics {
            check_users_topic_name(topic)?;
            anyhow::ensure!(
                (1..=10_000).contains(partitions),
                "topic `{topic}` must have 1 to 10,000 partitions"
            );
            log.create(topic, *partitions, TopicPurpose::Records)?;
        }
        Node::new(data, log, self.workers, tuning)
    }
}

impl App {
    /// Returns the application's lifecycle state on this node. Unlike [`App::status`], this asks neither
    /// the log nor other nodes.
    pub fn state(&self) -> State {
        self.control.app_status.lock().state
    }

    /// Returns the status of the application and of all its tasks, including those on other nodes.
    pub fn status(&self) -> Status {
        self.served.status(false)
    }

    /// Returns the URL of the application's HTTP API, if it serves one.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// Reads a page of a store's committed state, from whichever nodes have it.
    pub fn query(&self, store: &str, query: &Query) -> Result<Page, Error> {
        self.served
            .query(store, query)
            .map(|(page, _)| page)
            .map_err(|refusal| Error(refusal.into()))
    }

    /// Writes keys and values to a topic, stamped with the present time, and returns once the log has
    /// them. A value of `None` is a tombstone. After an error, some of the records may have been written.
    pub fn produce<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        topic: &str,
        records: impl IntoIterator<Item = (Option<K>, Option<V>)>,
    ) -> Result<(), Error> {
        let produce = || {
            check_users_topic_name(topic)?;
            let log = &*self.node.log;
            let idle_writer = self.writers.lock().remove(topic);
            let mut writer = match idle_writer {
                Some(writer) => writer,
                None => TopicWriter::new(log, topic, &describe_existing(log, topic)?)?,
            };
            for (key, value) in records {
                let key = key.as_ref().map(K::as_ref);
                let value = value.as_ref().map(V::as_ref);
                writer.write(
                    Record { key, value, timestamp: time::now(), ..Record::default() },
                    None,
                )?;
            }
            writer.send()?;
            self.writers.lock().insert(topic.to_owned(), writer);
            anyhow::Ok(())
        };
        produce().with_context(|| format!("cannot produce to `{topic}`")).map_err(Error)
    }

    /// Makes this node commit and then stop reading. The node keeps its tasks, and still answers queries.
    pub fn pause(&self) {
        self.control.set_paused(true);
    }

    /// Undoes [`App::pause`].
    pub fn resume(&self) {
        self.control.set_paused(false);
    }

    /// Commits, leaves the group and closes the data folder. Returns the application's error, if it failed.
    pub fn stop(mut self) -> Result<(), Error> {
        self.stop_and_join().map_err(Error)
    }

    /// Stops the driver, waits for its thread, and returns its result. A second call returns `Ok`.
    fn stop_and_join(&mut self) -> anyhow::Result<()> {
        self.control.stop();
        let Some(driver) = self.thread.take() else { return Ok(()) };
        driver.join().map_err(|_| anyhow!("the driver panicked, which is a bug in Weir"))?
    }
}

impl Drop for App {
    fn drop(&mut self) {
        if let Err(error) = self.stop_and_join() {
            tracing::warn!("{error:#}");
        }
    }
}

impl Error {
    /// Whether the same query is likely to succeed a moment later, as when a task is moving between nodes.
    pub fn is_retriable(&self) -> bool {
        self.0
            .downcast_ref::<ApiError>()
            .is_some_and(|refusal| refusal.status == StatusCode::SERVICE_UNAVAILABLE)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

/// Prints the same as `Display`, because a `main` that returns an error prints it with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
