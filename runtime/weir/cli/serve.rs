//! `weir serve`: hosts many tenants' applications. It starts in two steps, so that `weir dev` can prepare
//! topics after the log is open and before any application runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use weir_engine::node::{Node, RunOptions};
use weir_model::codec::SchemaRegistry;

use super::connection::ConnectionFlags;
use super::credentials::{api_credentials, ensure_admin_token, token_from_env};
use super::formats::SchemaRegistryFlags;
use super::signals;
use super::sizing::SizingFlags;
use super::tls::TlsFlags;
use super::usage::{UsageError, usage_error};
use crate::api::{Client, Credentials, ListenConfig, Listener, Server, hosted};
use crate::hosting::Hosting;

const MIN_APP_MEMORY_BYTES: usize = 1 << 20;

/// An administrator's token that is shorter than this causes a warning.
const MIN_SAFE_TOKEN_LENGTH: usize = 16;

#[derive(Args)]
#[command(mut_arg("memory", |arg| arg.help("Half of this is the budget for RocksDB, which all applications share")))]
pub struct ServeCommand {
    /// Where to serve the API: HOST:PORT, or a port on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7700")]
    listen: String,
    /// The URL at which other nodes reach this one [default: the address that it listens on]
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
    #[command(flatten)]
    tls: TlsFlags,
    /// The memory budget for one application's caches and commits
    #[arg(long, value_name = "SIZE", default_value = "16MiB")]
    app_memory: ByteSize,
    #[command(flatten)]
    sizing: SizingFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    schemas: SchemaRegistryFlags,
}

/// A server that has opened its log, its data folder and its port, but runs no application yet.
pub struct OpenedServer {
    pub node: Node,
    pub registry: SchemaRegistry,
    listener: Listener,
    options: RunOptions,
    admin: Credentials,
    /// Tells the signal handler that applications may be running, so that there may be work to commit.
    has_started: Arc<AtomicBool>,
    /// Receives a message on the first SIGINT or SIGTERM.
    stop_signal: Receiver<()>,
}

/// A server that runs its applications and answers requests.
pub struct RunningServer {
    hosting: Hosting,
    server: Server,
    url: String,
    admin: Credentials,
    stop_signal: Receiver<()>,
}

impl ServeCommand {
    pub fn run(self) -> Result<()> {
        let server = self.open()?.start()?;
        server.stop_signal.recv()?;
        server.stop();
        Ok(())
    }

    pub fn open(self) -> Result<OpenedServer> {
        let tuning = self.sizing.tuning()?;
        let app_memory = usize::try_from(self.app_memory.as_u64())?;
        ensure!(
            app_memory >= MIN_APP_MEMORY_BYTES,
            UsageError("--app-memory must be at least 1MiB".into())
        );
        let token = match token_from_env("WEIR_ADMIN_TOKEN") {
            Some(token) => token,
            None => ensure_admin_token()?,
        };
        if token.len() < MIN_SAFE_TOKEN_LENGTH {
            tracing::warn!("WEIR_ADMIN_TOKEN is short enough to guess");
        }

        let listen = ListenConfig::new(
            &self.listen,
            self.advertise.as_deref(),
            Some(&token),
            self.tls.protection()?,
        )
        .map_err(usage_error)?;
        let admin = api_credentials(Some(token))?;
        let registry = self.schemas.registry()?;

        let (stop_sender, stop_signal) = sync_channel(1);
        let has_started = Arc::new(AtomicBool::new(false));
        let has_work_to_commit = has_started.clone();
        signals::stop_on_signal(
            move || stop_sender.send(()).is_ok() && has_work_to_commit.load(SeqCst),
            None,
        )?;
        // Each application has its own Kafka clients, so a server needs as many open files as it may have.
        let max_files = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: max_files, maximum: max_files });

        let node = self.connection.open_node(self.sizing.workers, tuning)?;
        let listener = listen.bind()?;
        node.lower_worker_priority();
        node.data.write_server_url(&listener.local_url)?;
        let address = Some(listener.url.clone());
        // A run gives three quarters of its budget to caches and commits, and counts the rest as RocksDB's.
        let memory = Some(app_memory.saturating_add(app_memory / 3));
        let options = RunOptions { address, memory, ..self.sizing.options() };
        Ok(OpenedServer { node, registry, listener, options, admin, has_started, stop_signal })
    }
}

impl OpenedServer {
    pub fn start(self) -> Result<RunningServer> {
        let Self { node, registry, listener, options, admin, has_started, stop_signal } = self;
        let hosting = Hosting::start(node, options, registry, own_program()?)?;
        let url = listener.local_url.clone();
        has_started.store(true, SeqCst);
        let server = listener.serve(hosted::router(hosting.host.clone(), admin.clone())?)?;
        Ok(RunningServer { hosting, server, url, admin, stop_signal })
    }
}

impl RunningServer {
    pub fn node(&self) -> &Node {
        &self.hosting.host.node
    }

    /// Returns a client of this server that has the administrator's token.
    pub fn client(&self) -> Client {
        Client::new(&self.url, self.admin.clone())
    }

    /// Waits for SIGINT or SIGTERM for at most `wait`, and returns whether one arrived.
    pub fn is_stopped_within(&self, wait: Duration) -> bool {
        self.stop_signal.recv_timeout(wait).is_ok()
    }

    /// Makes every application commit and stop, and then stops the API.
    pub fn stop(self) {
        let host = Arc::downgrade(&self.hosting.host);
        drop(self.hosting);
        drop(self.server);
        // If the host is still in use, a component is being loaded. All work is committed, so do not wait.
        if host.strong_count() > 0 {
            signals::exit_at_once(0);
        }
    }
}

/// Returns the program that compiles components, which is this process's own executable. An upgrade may
/// replace the file while a server runs, and the server must not load code that another release compiled.
/// On Linux, `/proc/self/exe` still leads to the original.
pub fn own_program() -> Result<PathBuf> {
    Ok(if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? })
}
