//! A network between Weir and the brokers that a test can slow down.
//!
//! It is a TCP proxy on loopback for each broker, which advertises the proxy's address. All
//! connections share the bandwidth of each direction, as they would on one cable.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// The most bytes that one connection sends before another has its turn.
const PACKET_BYTES: usize = 16 << 10;

/// Has no delay and no limit at first. A change applies at once, also to open connections.
#[derive(Default)]
pub struct Link {
    state: Arc<Mutex<State>>,
    /// Where the proxies listen.
    addresses: Vec<String>,
}

#[derive(Default)]
struct State {
    delay: Duration,
    bytes_per_second: Option<u32>,
    /// When each direction will have sent all that it was given.
    busy_until: [Option<Instant>; 2],
}

impl State {
    /// When a packet that is sent now has left, and when it arrives.
    fn schedule(&mut self, direction: usize, bytes: usize) -> (Instant, Instant) {
        let mut left = Instant::now();
        if let Some(rate) = self.bytes_per_second {
            let start = self.busy_until[direction].map_or(left, |busy| busy.max(left));
            left = start + Duration::from_secs_f64(bytes as f64 / f64::from(rate));
            self.busy_until[direction] = Some(left);
        }
        (left, left + self.delay)
    }
}

impl Link {
    /// Each way, so a round trip takes twice as long.
    pub fn set_delay(&self, delay: Duration) {
        self.state.lock().unwrap().delay = delay;
    }

    /// Each way. `None` lifts the limit.
    pub fn set_bandwidth(&self, bytes_per_second: Option<u32>) {
        let mut state = self.state.lock().unwrap();
        (state.bytes_per_second, state.busy_until) = (bytes_per_second, [None; 2]);
    }

    /// Passes the listener's connections on to a broker. They are closed if the broker is away.
    pub(super) fn forward(&mut self, listener: TcpListener, broker: String) {
        self.addresses.push(address(&listener));
        let state = Arc::downgrade(&self.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| state.strong_count() > 0) {
                let Ok(broker) = TcpStream::connect(&broker) else { continue };
                let (client, broker) = (Arc::new(client), Arc::new(broker));
                carry(client.clone(), broker.clone(), state.clone(), 0);
                carry(broker, client, state.clone(), 1);
            }
        });
    }
}

impl Drop for Link {
    /// Wakes each proxy, which then finds that the state is gone.
    fn drop(&mut self) {
        self.state = Arc::default();
        self.addresses.iter().for_each(|address| drop(TcpStream::connect(address)));
    }
}

/// Copies one direction of a connection. When that ends, it closes both.
fn carry(from: Arc<TcpStream>, to: Arc<TcpStream>, state: Weak<Mutex<State>>, direction: usize) {
    let sleep_until = |time: Instant| thread::sleep(time.saturating_duration_since(Instant::now()));
    let (send, in_flight) = mpsc::channel();
    let reader = from.clone();
    thread::spawn(move || {
        let mut packet = [0; PACKET_BYTES];
        while let Ok(bytes @ 1..) = (&*reader).read(&mut packet) {
            let Some(state) = state.upgrade() else { break };
            let (left, arrival) = state.lock().unwrap().schedule(direction, bytes);
            drop(state);
            if send.send((arrival, packet[..bytes].to_vec())).is_err() {
                break;
            }
            sleep_until(left);
        }
    });
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        for (arrival, packet) in in_flight {
            sleep_until(arrival);
            if (&*to).write_all(&packet).is_err() {
                break;
            }
        }
        for end in [from, to] {
            let _ = end.shutdown(Shutdown::Both);
        }
    });
}

/// Listens on a free port of loopback.
pub(super) fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

pub(super) fn address(listener: &TcpListener) -> String {
    listener.local_addr().unwrap().to_string()
}
