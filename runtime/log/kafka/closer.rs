//! Destroys a client without waiting for it for ever.
//!
//! librdkafka joins its threads when a client is destroyed, with no timeout. A client that has seen brokers
//! leave and return must not be able to keep its node from stopping.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::Duration;

const DESTROY_TIMEOUT: Duration = Duration::from_secs(3);

/// One more reference to a client, which is dropped on a thread of its own. Make it the last field of a
/// struct, so that it is the last reference and destroys the client.
pub struct Closer<C: Send + Sync + 'static>(Option<Arc<C>>);

impl<C: Send + Sync + 'static> Closer<C> {
    pub fn new(client: &Arc<C>) -> Self {
        Self(Some(client.clone()))
    }
}

impl<C: Send + Sync + 'static> Drop for Closer<C> {
    fn drop(&mut self) {
        let client = self.0.take();
        let (done, is_done) = sync_channel(1);
        let destroy = move || {
            drop(client);
            let _ = done.send(());
        };
        let thread = thread::Builder::new().name("weir-close".into()).spawn(destroy);
        if thread.is_ok() && is_done.recv_timeout(DESTROY_TIMEOUT).is_err() {
            tracing::warn!("a Kafka client has not closed in time, and is left behind");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    struct StuckClient(Arc<Barrier>);

    impl Drop for StuckClient {
        fn drop(&mut self) {
            self.0.wait();
        }
    }

    #[test]
    fn a_client_that_never_closes_does_not_hold_up_its_owner() {
        let barrier = Arc::new(Barrier::new(2));
        let closer = Closer::new(&Arc::new(StuckClient(barrier.clone())));
        drop(closer);
        // The client is still being destroyed, and only now can that end.
        barrier.wait();
    }
}
