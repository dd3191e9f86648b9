//! Enough WASI for ordinary standard libraries: printing, the time and randomness. There are no
//! files, sockets, arguments or environment variables.
//!
//! This file links WASI, and replaces its monotonic clock. `wasi_context.rs` configures the rest.

use std::time::Duration;

use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};
use wasmtime_wasi::{WasiCtxView, WasiView, async_trait};

use crate::guest_context::GuestContext;

pub(super) fn link(linker: &mut Linker<GuestContext>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    linker.allow_shadowing(true);
    monotonic_clock::add_to_linker::<_, HasSelf<_>>(linker, |guest| guest)?;
    linker.allow_shadowing(false);
    Ok(())
}

impl WasiView for GuestContext {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi.context, table: &mut self.table }
    }
}

/// A real sleep would block the worker where no epoch can interrupt it. So a sleep returns at once. It moves
/// the monotonic clock forward, and counts against the time limit.
impl monotonic_clock::Host for GuestContext {
    fn now(&mut self) -> wasmtime::Result<u64> {
        Ok(self.wasi.started_at.elapsed().saturating_add(self.wasi.slept).as_nanos().try_into()?)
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
        self.wasi.slept = self.wasi.slept.saturating_add(duration);
        let ready = self.table.push(AlwaysReady)?;
        subscribe(&mut self.table, ready)
    }
}

/// What a guest waits on when it sleeps.
struct AlwaysReady;

#[async_trait]
impl Pollable for AlwaysReady {
    async fn ready(&mut self) {}
}
