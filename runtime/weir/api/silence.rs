//! Tells a node that hangs from one that is slow, so that requests do not wait for it.
//!
//! A real answer may take seconds, since it waits for Kafka, but `/healthz` waits for nothing. Once a
//! node has let that time out, one thread keeps trying it, and requests are refused until it answers.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Client, Refusal};

const PATIENCE: Duration = Duration::from_secs(2);

/// A silent node is no longer tried once no request has needed it for so long.
const INTEREST: Duration = Duration::from_secs(30);

/// The silent nodes by address, each with when a request last needed it.
static SILENT: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// Fails if the node hangs. One that refuses connections passes, since its refusal comes at once.
pub fn check(address: &str, node: &Client) -> Result<(), Refusal> {
    if !is_known(address) && !node.is_silent_for(PATIENCE) {
        return Ok(());
    }
    let is_news = SILENT.lock().insert(address.to_owned(), Instant::now()).is_none();
    if is_news {
        let (watched, node) = (address.to_owned(), node.clone());
        let watcher = thread::Builder::new().name("weir-peer".into());
        if watcher.spawn(move || watch(&watched, &node)).is_err() {
            SILENT.lock().remove(address);
        }
    }
    Err(Refusal::for_now(format!("node {address} does not answer")))
}

/// Whether the node has been found to hang, and has not answered since.
pub fn is_known(address: &str) -> bool {
    SILENT.lock().contains_key(address)
}

fn watch(address: &str, node: &Client) {
    let is_needed = || SILENT.lock().get(address).is_some_and(|at| at.elapsed() < INTEREST);
    while is_needed() && node.is_silent_for(PATIENCE) {}
    SILENT.lock().remove(address);
}
