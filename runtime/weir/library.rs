//! Weir inside another program.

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
use weir_model::codec::{ConfluentClient, SchemaRegistry};
use weir_model::record::{Record, time};
use weir_plan::DEFAULT_TENANT;
use weir_sandbox::{Compiler, Sandbox};
use weir_state::{Durability, Tuning};

use crate::api::{
    ApiError, AppApi, Credentials, ListenConfig, Page, Query, Server, Status, Tls, TlsOptions,
    router,
};

/// Sets up an application. Its settings are named as in `weir run`, and have the same defaults.
#[must_use]
pub struct Builder {
    /// A manifest's file, or with `text` the folder that its components are in.
    path: PathBuf,
    text: Option<String>,
    name: Option<String>,
    data_dir: PathBuf,
    brokers: Option<String>,
    properties: Vec<(String, String)>,
    replication_factor: Option<u16>,
    topic_config: Vec<(String, String)>,
    resets: Resets,
    schema_registry: Option<String>,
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
    writers: Mutex<HashMap<String, TopicWriter>>,
    thread: Option<JoinHandle<anyhow::Result<()>>>,
    url: Option<String>,
    node: Arc<Node>,
}

/// What went wrong, in words for people.
pub struct Error(anyhow::Error);

impl Builder {
    /// From a manifest or a `.sql` file, or a folder that holds `app.toml` or `app.sql`.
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

    /// From a manifest's text. Its components are found from the working folder.
    pub fn from_toml(manifest: impl Into<String>) -> Self {
        Self { text: Some(manifest.into()), ..Self::from_path("manifest") }
    }

    /// Uses this name in place of the manifest's. State and offsets belong to the name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The folder for state and for the embedded log. One application uses it at a time.
    pub fn data_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { data_dir: folder.into(), ..self }
    }

    /// Runs on Kafka, and not on the embedded log. Addresses have commas between them.
    pub fn brokers(self, addresses: impl Into<String>) -> Self {
        Self { brokers: Some(addresses.into()), ..self }
    }

    /// Sets a librdkafka property.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.push((name.into(), value.into()));
        self
    }

    /// For the Kafka topics that Weir creates, in place of the brokers' default.
    pub fn replication_factor(self, replicas: u16) -> Self {
        Self { replication_factor: Some(replicas), ..self }
    }

    /// Sets one of the settings of the internal topics that Weir creates. An empty value leaves it to
    /// the brokers.
    pub fn topic_config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.topic_config.push((name.into(), value.into()));
        self
    }

    /// Gives up a step's state, which the manifest could not otherwise change or remove.
    pub fn reset(mut self, step: impl Into<String>) -> Self {
        self.resets.steps.insert(step.into());
        self
    }

    /// Sets the watermarks back to these epoch milliseconds, and keeps the state.
    pub fn watermark(mut self, millis: i64) -> Self {
        self.resets.watermark = Some(millis);
        self
    }

    /// The registry of Avro and Protobuf schemas. Its URL may hold a user and a password.
    pub fn schema_registry(self, url: impl Into<String>) -> Self {
        Self { schema_registry: Some(url.into()), ..self }
    }

    /// Creates a topic before starting, unless it exists.
    pub fn topic(mut self, name: impl Into<String>, partitions: u32) -> Self {
        self.topics.push((name.into(), partitions));
        self
    }

    /// How many threads run processors.
    pub fn workers(self, threads: usize) -> Self {
        Self { workers: Some(threads.max(1)), ..self }
    }

    /// The budget for caches, commits and RocksDB together.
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

    /// The address at which other nodes reach the API, if not the one that it listens on.
    pub fn advertise(self, url: impl Into<String>) -> Self {
        Self { advertise: Some(url.into()), ..self }
    }

    /// The token that the API demands, and that is shown to other nodes. It is needed off loopback.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Serves the API over https, with these PEM files. Off loopback it needs this or
    /// [`Builder::tls_proxy`].
    pub fn tls(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { tls: Some((certificate.into(), key.into())), ..self }
    }

    /// Allows plain http off loopback, since a proxy or a service mesh provides TLS.
    pub fn tls_proxy(self) -> Self {
        Self { has_tls_proxy: true, ..self }
    }

    /// A PEM file of the authorities that sign other nodes' certificates.
    pub fn authorities(self, file: impl Into<PathBuf>) -> Self {
        Self { authorities: Some(file.into()), ..self }
    }

    /// Returns once the application has found its topics. It may still be restoring.
    pub fn start(self) -> Result<App, Error> {
        self.try_start().map_err(Error)
    }

    fn try_start(self) -> anyhow::Result<App> {
        let (sandbox, name) = (Sandbox::new(Compiler::for_user(None)?)?, self.name.as_deref());
        let definition = match self.text.clone() {
            Some(text) => Definition { path: self.path.clone(), text },
            None => Definition::read(&self.path)?,
        };
        let registry =
            self.schema_registry.as_ref().map(|urls| ConfluentClient::new(urls, None, None));
        let registry = registry.transpose()?.map(SchemaRegistry::new).unwrap_or_default();
        let mut application = Application::load(&definition, name, &sandbox, &registry)?;
        let listen = |address: &String| {
            let tls = self
                .tls
                .as_ref()
                .map(|(certificate, key)| Tls::new(certificate, key))
                .transpose()?;
            let protection = TlsOptions { tls, has_proxy: self.has_tls_proxy };
            ListenConfig::new(
                address,
                self.advertise.as_deref(),
                self.token.as_deref(),
                protection,
            )?
            .bind()
        };
        let listener = self.listen.as_ref().map(listen).transpose()?;
        let (node, control) = (Arc::new(self.node()?), Arc::<RunControl>::default());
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
        let (runs, controls) = (node.clone(), control.clone());
        let run = move || runs.run(&application, &options, &controls).map(drop);
        let thread = Some(thread::Builder::new().name("weir-driver".into()).spawn(run)?);
        let mut app =
            App { _server: server, served, control, writers: Mutex::default(), thread, url, node };
        while app.state() == State::Created
            && app.thread.as_ref().is_some_and(|it| !it.is_finished())
        {
            thread::sleep(Duration::from_millis(2));
        }
        if app.state() == State::Failed {
            app.join()?;
        }
        Ok(app)
    }

    fn node(&self) -> anyhow::Result<Node> {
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
    /// Where it is in its life, on this node. Unlike [`App::status`], it asks nobody.
    pub fn state(&self) -> State {
        self.control.app_status.lock().state
    }

    /// Of all its tasks, on whichever node.
    pub fn status(&self) -> Status {
        self.served.status(false)
    }

    /// Where its HTTP API is, if it has one.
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
    /// them. No value is a tombstone. After an error, some of them may have been written.
    pub fn produce<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        topic: &str,
        records: impl IntoIterator<Item = (Option<K>, Option<V>)>,
    ) -> Result<(), Error> {
        let produce = || {
            check_users_topic_name(topic)?;
            let (log, known) = (&*self.node.log, self.writers.lock().remove(topic));
            let mut writer = known.map_or_else(
                || TopicWriter::new(log, topic, &describe_existing(log, topic)?),
                Ok,
            )?;
            for (key, value) in records {
                let (key, value) = (key.as_ref().map(K::as_ref), value.as_ref().map(V::as_ref));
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

    /// Has this node commit, and then read nothing. It keeps its tasks, and answers queries.
    pub fn pause(&self) {
        self.control.set_paused(true);
    }

    /// Undoes [`App::pause`].
    pub fn resume(&self) {
        self.control.set_paused(false);
    }

    /// Commits, leaves the group and closes the data folder. If it had failed, returns why.
    pub fn stop(mut self) -> Result<(), Error> {
        self.join().map_err(Error)
    }

    fn join(&mut self) -> anyhow::Result<()> {
        self.control.stop();
        let joined = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        joined.map_err(|_| anyhow!("the driver panicked, which is a bug in Weir"))?
    }
}

impl Drop for App {
    fn drop(&mut self) {
        if let Err(error) = self.join() {
            tracing::warn!("{error:#}");
        }
    }
}

impl Error {
    /// Whether the same query may well be answered a moment later, as when a task is moving.
    pub fn is_retriable(&self) -> bool {
        self.0
            .downcast_ref::<ApiError>()
            .is_some_and(|it| it.status == StatusCode::SERVICE_UNAVAILABLE)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

/// As `Display`, since this is what a `main` that returns it prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
