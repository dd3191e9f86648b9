//! What an instance is given at its start.

use std::sync::Arc;

use parking_lot::Mutex;

use weir_model::guest::{Limits, StepConfig};

use crate::guest_env::GuestEnv;
use crate::host::Host;
use crate::journal::Journal;
use crate::meter::Throttle;
use crate::usage::Usage;

/// Ties an instance to a step and a task. All of it outlives the instance, and is given to its replacement.
#[derive(Clone, Default)]
pub struct InstanceBinding {
    pub config: Arc<StepConfig>,
    pub partition: u32,
    pub limits: Limits,
    pub journal: Arc<Mutex<Journal>>,
    /// The state and timers of a processor. Other kinds of function have none.
    pub host: Option<Arc<Mutex<dyn Host>>>,
    pub throttle: Option<Throttle>,
    pub usage: Arc<Usage>,
    pub env: Arc<GuestEnv>,
}
