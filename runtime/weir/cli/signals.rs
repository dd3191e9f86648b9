//! Handles SIGINT and SIGTERM. A command that runs applications uses [`stop_on_signal`]: the first signal
//! commits and stops, and a second ends the process at once. An interactive command uses [`Interrupts`].

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::terminal;

/// How long a clean stop may take, for instance when the brokers are gone.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Signals that arrive this soon after the first count as the same signal.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);

/// Starts a thread that calls `stop` on the first signal. `stop` returns whether there is work to commit.
/// If there is none, the process ends at once. `scratch` is a folder to delete when this thread ends the
/// process, since no destructor runs then.
pub fn stop_on_signal(
    stop: impl FnOnce() -> bool + Send + 'static,
    scratch: Option<PathBuf>,
) -> Result<()> {
    let (runtime, mut interrupt, mut terminate) = listen()?;
    let mut next_signal =
        async move || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    std::thread::Builder::new().name("weir-signals".into()).spawn(move || {
        let is_clean = runtime.block_on(async {
            next_signal().await;
            if !stop() {
                // A run with a scratch folder is a run on files, which has failed if it stops early.
                return scratch.is_none();
            }
            tracing::info!("committing and stopping");
            // `timeout` and some supervisors signal the process and then its group.
            let duplicates_end = tokio::time::Instant::now() + DUPLICATE_WINDOW;
            while tokio::time::timeout_at(duplicates_end, next_signal()).await.is_ok() {}
            // A clean stop returns from `main` during this wait.
            let _ = tokio::time::timeout(STOP_TIMEOUT, next_signal()).await;
            terminal::print_error("stopped without waiting for the last commit");
            false
        });
        if let Some(folder) = scratch {
            let _ = std::fs::remove_dir_all(folder);
        }
        exit_at_once(if is_clean { 0 } else { 1 })
    })?;
    Ok(())
}

pub fn exit_at_once(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions. `exit` would be unsafe here, because it runs C++ destructors
    // while RocksDB's threads are still running.
    unsafe { libc::_exit(status) }
}

/// Lets SIGINT stop only the operation in progress, such as one query in the SQL shell.
pub struct Interrupts(Arc<InterruptState>);

/// An operation that a signal can interrupt. While this value lives, a signal only sets a flag. At any other
/// time, a signal ends the process.
pub struct Interruptible<'a>(&'a InterruptState);

#[derive(Default)]
struct InterruptState {
    /// Whether an [`Interruptible`] operation is in progress.
    is_busy: AtomicBool,
    /// Whether a signal has arrived since the operation began.
    is_interrupted: AtomicBool,
    /// Whether SIGTERM has arrived, so that the process must end once the operation has stopped.
    must_exit: AtomicBool,
}

impl Interrupts {
    pub fn watch() -> Result<Self> {
        let (runtime, mut interrupt, mut terminate) = listen()?;
        let state = Arc::<InterruptState>::default();
        let shared = state.clone();
        std::thread::Builder::new().name("weir-signals".into()).spawn(move || {
            loop {
                let next_signal = async {
                    tokio::select! { _ = interrupt.recv() => false, _ = terminate.recv() => true }
                };
                let is_sigterm = runtime.block_on(next_signal);
                if is_sigterm {
                    shared.must_exit.store(true, SeqCst);
                }
                shared.is_interrupted.store(true, SeqCst);
                if !shared.is_busy.load(SeqCst) {
                    exit_at_once(1);
                }
            }
        })?;
        Ok(Self(state))
    }

    pub fn begin(&self) -> Interruptible<'_> {
        self.0.is_interrupted.store(false, SeqCst);
        self.0.is_busy.store(true, SeqCst);
        Interruptible(&self.0)
    }
}

impl Interruptible<'_> {
    pub fn is_interrupted(&self) -> bool {
        self.0.is_interrupted.load(SeqCst)
    }
}

impl Drop for Interruptible<'_> {
    fn drop(&mut self) {
        self.0.is_busy.store(false, SeqCst);
        if self.0.must_exit.load(SeqCst) {
            exit_at_once(0);
        }
    }
}

/// Installs the signal handlers. Returns a runtime to wait on, and the streams of SIGINT and SIGTERM.
fn listen() -> Result<(Runtime, Signal, Signal)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (interrupt, terminate) = {
        let _entered = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    Ok((runtime, interrupt, terminate))
}
