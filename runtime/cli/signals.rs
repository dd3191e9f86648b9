//! SIGINT and SIGTERM: the first commits and stops, and a second does not wait.

use std::path::PathBuf;

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use super::terminal;

/// How long a clean stop may take, for instance when the brokers are gone.
const PATIENCE: Duration = Duration::from_secs(30);

/// Signals this soon after the first count as that one.
const ECHO: Duration = Duration::from_millis(100);

/// `stop` returns false if there is nothing to commit yet. `scratch` is a folder to delete if the process has to end on the spot.
pub fn watch(stop: impl FnOnce() -> bool + Send + 'static, scratch: Option<PathBuf>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut interrupt, mut terminate) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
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
