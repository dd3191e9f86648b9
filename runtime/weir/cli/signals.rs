//! SIGINT and SIGTERM: the first commits and stops, and a second does not wait.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::terminal;

/// How long a clean stop may take, for instance when the brokers are gone.
const PATIENCE: Duration = Duration::from_secs(30);

/// Signals this soon after the first count as that one.
const ECHO: Duration = Duration::from_millis(100);

/// `stop` returns false if there is nothing to commit yet. `scratch` is a folder to delete if the process has to end on the spot.
pub fn watch(stop: impl FnOnce() -> bool + Send + 'static, scratch: Option<PathBuf>) -> Result<()> {
    let (runtime, mut interrupt, mut terminate) = listen()?;
    let mut next =
        async move || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    std::thread::Builder::new().name("weir-signals".into()).spawn(move || {
        let clean = runtime.block_on(async {
            next().await;
            if !stop() {
                return scratch.is_none();
            }
            tracing::info!("committing and stopping");
            // `timeout` and some supervisors signal the process and then its group.
            let echoes_end = tokio::time::Instant::now() + ECHO;
            while tokio::time::timeout_at(echoes_end, next()).await.is_ok() {}
            let _ = tokio::time::timeout(PATIENCE, next()).await;
            terminal::fail("stopped without waiting for the last commit");
            false
        });
        let _ = scratch.map(std::fs::remove_dir_all);
        exit_at_once(i32::from(!clean))
    })?;
    Ok(())
}

pub fn exit_at_once(status: i32) -> ! {
    // SAFETY: always safe. `exit` is not: it runs C++ destructors under RocksDB's threads.
    unsafe { libc::_exit(status) }
}

/// For a shell, in which SIGINT stops only what is being done.
pub struct Interrupts(Arc<Flags>);

/// While this lasts, a signal is noted. At any other time it ends the process.
pub struct Interruptible<'a>(&'a Flags);

#[derive(Default)]
struct Flags {
    is_busy: AtomicBool,
    has_come: AtomicBool,
    must_end: AtomicBool,
}

impl Interrupts {
    pub fn watch() -> Result<Self> {
        let ((runtime, mut interrupt, mut terminate), flags) = (listen()?, Arc::<Flags>::default());
        let own = flags.clone();
        std::thread::Builder::new().name("weir-signals".into()).spawn(move || {
            loop {
                let next = async {
                    tokio::select! { _ = interrupt.recv() => false, _ = terminate.recv() => true }
                };
                own.must_end.fetch_or(runtime.block_on(next), SeqCst);
                own.has_come.store(true, SeqCst);
                if !own.is_busy.load(SeqCst) {
                    exit_at_once(1);
                }
            }
        })?;
        Ok(Self(flags))
    }

    pub fn begin(&self) -> Interruptible<'_> {
        self.0.has_come.store(false, SeqCst);
        self.0.is_busy.store(true, SeqCst);
        Interruptible(&self.0)
    }
}

impl Interruptible<'_> {
    pub fn has_come(&self) -> bool {
        self.0.has_come.load(SeqCst)
    }
}

impl Drop for Interruptible<'_> {
    fn drop(&mut self) {
        self.0.is_busy.store(false, SeqCst);
        if self.0.must_end.load(SeqCst) {
            exit_at_once(0);
        }
    }
}

fn listen() -> Result<(Runtime, Signal, Signal)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (interrupt, terminate) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    Ok((runtime, interrupt, terminate))
}
