//! The data in an instance's wasmtime store.

use wasmtime::component::ResourceTable;

use weir_model::record::time::Millis;

use crate::inputs::Emitted;
use crate::instance_binding::InstanceBinding;
use crate::meter::Meter;
use crate::seed::Seed;
use crate::transcript::TranscriptRecorder;
use crate::wasi_context::WasiContext;

/// All that one instance can reach. `imports.rs` and `wasi.rs` implement the guest's imports on it.
pub(super) struct GuestContext {
    pub binding: InstanceBinding,
    /// Present only during the batch in which the instance started, and only if that batch is recorded.
    pub recorder: Option<Box<TranscriptRecorder>>,
    pub meter: Meter,
    pub wasi: WasiContext,
    /// The WASI streams and pollables that the guest holds.
    pub table: ResourceTable,
    /// How many inputs the guest may handle in the present call. It is 0 between calls.
    pub allowed_inputs: usize,
    /// The wall clock, as of the present call.
    pub now: Millis,
    pub emitted: Emitted,
}

impl GuestContext {
    pub fn new(binding: InstanceBinding, seed: Seed) -> Self {
        let is_recording = binding.env.is_recording();
        Self {
            recorder: is_recording.then(|| Box::new(TranscriptRecorder::new(&binding, seed))),
            meter: Meter::new(binding.limits, binding.usage.clone(), binding.throttle.clone()),
            wasi: WasiContext::new(&binding, seed),
            table: ResourceTable::new(),
            allowed_inputs: 0,
            now: binding.env.now(),
            emitted: Emitted::default(),
            binding,
        }
    }
}
