//! Tells a peer that hangs from one that is slow, so that requests do not wait for a peer that hangs.
//!
//! A real answer may take seconds, since it waits for Kafka, but `/healthz` waits for nothing. Once a peer has
//! let `/healthz` time out, one thread keeps probing it, and requests to the peer fail until it answers.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{ApiError, Client};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A peer that hangs is no longer probed once no request has needed it for this long.
const FORGET_AFTER: Duration = Duration::from_secs(30);

/// The peers that hang, by address, each with the time at which a request last needed it.
static UNRESPONSIVE: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// Fails if the peer hangs. A peer that refuses connections passes, since a request to it fails at once.
pub fn check(address: &str, peer: &Client) -> Result<(), ApiError> {
    if !is_known(address) && !peer.is_unresponsive_for(PROBE_TIMEOUT) {
        return Ok(());
    }
    let is_new = UNRESPONSIVE.lock().insert(address.to_owned(), Instant::now()).is_none();
    if is_new {
        let watched = address.to_owned();
        let peer = peer.clone();
        let watcher = thread::Builder::new().name("weir-peer".into());
        if watcher.spawn(move || watch(&watched, &peer)).is_err() {
            UNRESPONSIVE.lock().remove(address);
        }
    }
    Err(ApiError::unavailable(format!("node {address} does not answer")))
}

/// Whether the peer has been found to hang, and has not answered since.
pub fn is_known(address: &str) -> bool {
    UNRESPONSIVE.lock().contains_key(address)
}

/// Probes a peer until it answers or is no longer needed, and then forgets that it hung.
fn watch(address: &str, peer: &Client) {
    let is_needed =
        || UNRESPONSIVE.lock().get(address).is_some_and(|at| at.elapsed() < FORGET_AFTER);
    while is_needed() && peer.is_unresponsive_for(PROBE_TIMEOUT) {}
    UNRESPONSIVE.lock().remove(address);
}
