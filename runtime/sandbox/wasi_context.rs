//! One instance's WASI state: a wall clock and random numbers that can be repeated, and a stdout and stderr
//! that go to the journal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};
use wasmtime_wasi::{HostWallClock, WasiCtx, async_trait};

use crate::guest_env::GuestEnv;
use crate::instance_binding::InstanceBinding;
use crate::journal::Journal;
use crate::seed::Seed;

/// The most that one call may print, or ask for in random bytes.
const MAX_CALL_BYTES: usize = 1 << 20;

pub(super) struct WasiContext {
    pub context: WasiCtx,
    /// The zero of the monotonic clock.
    pub started_at: Instant,
    /// How long the guest has asked to sleep in all, by which the monotonic clock runs ahead.
    pub slept: Duration,
}

impl WasiContext {
    pub fn new(InstanceBinding { journal, env, .. }: &InstanceBinding, seed: Seed) -> Self {
        let mut seeds = StdRng::from_seed(seed);
        let context = WasiCtx::builder()
            .wall_clock(WallClock(env.clone()))
            .secure_random(StdRng::from_rng(&mut seeds))
            .insecure_random(StdRng::from_rng(&mut seeds))
            .insecure_random_seed(seeds.random())
            .stdout(Printer(journal.clone()))
            .stderr(Printer(journal.clone()))
            .max_random_size(MAX_CALL_BYTES as u64)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        Self { context, started_at: Instant::now(), slept: Duration::ZERO }
    }
}

struct WallClock(Arc<GuestEnv>);

impl HostWallClock for WallClock {
    fn resolution(&self) -> Duration {
        Duration::from_millis(1)
    }

    fn now(&self) -> Duration {
        Duration::from_millis(self.0.now().unsigned_abs())
    }
}

/// A guest's stdout or stderr.
#[derive(Clone)]
struct Printer(Arc<Mutex<Journal>>);

impl IsTerminal for Printer {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Printer {
    /// Only WASI 0.3, which is not linked, writes this way.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl Pollable for Printer {
    async fn ready(&mut self) {}
}

impl OutputStream for Printer {
    fn write(&mut self, bytes: bytes::Bytes) -> StreamResult<()> {
        self.0.lock().print(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_CALL_BYTES)
    }
}
