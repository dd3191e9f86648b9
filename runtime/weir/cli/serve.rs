//! `weir serve`.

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

use super::connection::Connection;
use super::formats::Schemas;
use super::sizing::Sizing;
use super::tls::TlsFlags;
use super::{Usage, remote, signals, usage};
use crate::api::{Client, Credentials, ListenConfig, Listener, Server, hosted};
use crate::hosting::Hosting;

#[derive(Args)]
#[command(mut_arg("memory", |arg| arg.help("Half of this is the budget for RocksDB, which all applications share")))]
pub struct Serve {
    /// HOST:PORT, or a port on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7700")]
    listen: String,
    /// Where other nodes reach this one, if not at the address that it listens on
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
    #[command(flatten)]
    tls: TlsFlags,
    /// The budget for one application's caches and commits
    #[arg(long, value_name = "SIZE", default_value = "16MiB")]
    app_memory: ByteSize,
    #[command(flatten)]
    sizing: Sizing,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    schemas: Schemas,
}

/// A server that has its log, its folder and its port, and has started nothing yet.
pub struct Opened {
    pub node: Node,
    pub registry: SchemaRegistry,
    listener: Listener,
    options: RunOptions,
    operator: Credentials,
    has_begun: Arc<AtomicBool>,
    stopped: Receiver<()>,
}

pub struct Serving {
    hosting: Hosting,
    server: Server,
    url: String,
    operator: Credentials,
    stopped: Receiver<()>,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let serving = self.open()?.start()?;
        serving.stopped.recv()?;
        serving.stop();
        Ok(())
    }

    pub fn open(self) -> Result<Opened> {
        let (tuning, memory) = (self.sizing.tuning()?, usize::try_from(self.app_memory.as_u64())?);
        ensure!(memory >= 1 << 20, Usage("--app-memory must be at least 1MiB".into()));
        let token =
            remote::token("WEIR_ADMIN_TOKEN").map_or_else(remote::provide_admin_token, Ok)?;
        if token.len() < 16 {
            tracing::warn!("WEIR_ADMIN_TOKEN is short enough to guess");
        }

        let listen = ListenConfig::new(
            &self.listen,
            self.advertise.as_deref(),
            Some(&token),
            self.tls.protection()?,
        )
        .map_err(usage)?;
        let (operator, registry) = (remote::credentials(Some(token))?, self.schemas.registry()?);

        let ((stop, stopped), has_begun) = (sync_channel(1), Arc::new(AtomicBool::new(false)));
        let is_at_work = has_begun.clone();
        signals::watch(move || stop.send(()).is_ok() && is_at_work.load(SeqCst), None)?;
        // Each application has Kafka clients of its own.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let (node, listener) = (self.connection.node(self.sizing.workers, tuning)?, listen.bind()?);
        node.lower_worker_priority();
        node.data.write_server_url(&listener.local_url)?;
        // Caches and commits are the half of a budget that is not RocksDB's.
        let (address, memory) = (Some(listener.url.clone()), Some(memory.saturating_mul(2)));
        let options = RunOptions { address, memory, ..self.sizing.options() };
        Ok(Opened { node, registry, listener, options, operator, has_begun, stopped })
    }
}

impl Opened {
    pub fn start(self) -> Result<Serving> {
        let Self { node, registry, listener, options, operator, has_begun, stopped } = self;
        let (hosting, url) =
            (Hosting::start(node, options, registry, own_program()?)?, listener.local_url.clone());
        has_begun.store(true, SeqCst);
        let server = listener.serve(hosted::router(hosting.host.clone(), operator.clone())?)?;
        Ok(Serving { hosting, server, url, operator, stopped })
    }
}

impl Serving {
    pub fn node(&self) -> &Node {
        &self.hosting.host.node
    }

    /// The operator's.
    pub fn client(&self) -> Client {
        Client::new(&self.url, self.operator.clone())
    }

    /// Waits so long for a signal to stop.
    pub fn is_stopped_within(&self, wait: Duration) -> bool {
        self.stopped.recv_timeout(wait).is_ok()
    }

    /// Has every application commit.
    pub fn stop(self) {
        let host = Arc::downgrade(&self.hosting.host);
        drop((self.hosting, self.server));
        // All is committed, but a component is still being loaded.
        if host.strong_count() > 0 {
            signals::exit_at_once(0);
        }
    }
}

/// A server outlives upgrades of its file, and must not load what another release has compiled.
pub fn own_program() -> Result<PathBuf> {
    Ok(if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? })
}
