//! Enough WASI for ordinary standard libraries: printing, clocks and randomness. There are no
//! files, sockets, arguments or environment variables.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;
use wasmtime_wasi::p2::{DynPollable, OutputStream, Pollable, StreamResult, subscribe};
use wasmtime_wasi::{HostWallClock, WasiCtx, WasiCtxView, WasiView, async_trait};

use crate::guest_env::{GuestEnv, Seed};
use crate::imports::Guest;
use crate::instance::Binding;
use crate::journal::Journal;

/// The most that one call may print, or ask for in random bytes.
const MAX_CALL_BYTES: usize = 1 << 20;

pub(super) struct Wasi {
    context: WasiCtx,
    born: Instant,
    slept: Duration,
}

impl Wasi {
    pub fn new(Binding { journal, env, .. }: &Binding, seed: Seed) -> Self {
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
        Self { context, born: Instant::now(), slept: Duration::ZERO }
    }
}

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    linker.allow_shadowing(true);
    monotonic_clock::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)?;
    linker.allow_shadowing(false);
    Ok(())
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi.context, table: &mut self.table }
    }
}

/// A real sleep would block the worker where no epoch reaches it. Here a sleep is over at once: it
/// moves this clock on, and counts against the time limit.
impl monotonic_clock::Host for Guest {
    fn now(&mut self) -> wasmtime::Result<u64> {
        Ok((self.wasi.born.elapsed() + self.wasi.slept).as_nanos().try_into()?)
    }

    fn resolution(&mut self) -> wasmtime::Result<u64> {
        Ok(1)
    }

    fn subscribe_instant(&mut self, when: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let now = self.now()?;
        self.subscribe_duration(when.saturating_sub(now))
    }

    fn subscribe_duration(&mut self, nanoseconds: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let duration = Duration::from_nanos(nanoseconds);
        self.meter.sleep(duration).map_err(wasmtime::Error::from_anyhow)?;
        self.wasi.slept += duration;
        let awake = self.table.push(Awake)?;
        subscribe(&mut self.table, awake)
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

struct Awake;

#[async_trait]
impl Pollable for Awake {
    async fn ready(&mut self) {}
}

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
