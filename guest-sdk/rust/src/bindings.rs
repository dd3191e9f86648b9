//! The code generated from `wit/`. None of its types reach the public API.

wit_bindgen::generate!({ path: "../../wit", world: "functions" });

pub use self::exports::weir::guest::{aggregator, catalog, migration, processor, scalar};
pub use self::weir::guest::{config, emit, log, metrics, state, timers, types};

#[cfg(target_family = "wasm")]
use crate::component::Component;

// Native linkers refuse the symbol names of the component model.
#[cfg(target_family = "wasm")]
export!(Component);
