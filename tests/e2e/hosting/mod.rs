//! `weir serve`: on the embedded log, and where a file says so on Kafka.

mod access;
mod cluster;
mod commands;
mod edits;
mod hostile;
mod migration;
mod quotas;
mod reload;
mod replay;
mod rollback;
pub mod tls;

use serde_json::{Value, json};

pub use self::cluster::{node, wait_to_share};
pub use self::tls::certify;
use crate::local::folder::{reports, script};
use crate::support::{Server, User};

/// A server with the tenant `red`, which has the topic `red-in`.
pub fn red(quotas: &str) -> (Server, User) {
    let server = Server::start(&[]);
    let user = server.tenant("red", quotas);
    user.weir("topic create red-in").ok();
    (server, user)
}

/// From `red-in` through step `a`, with the store `s`, to `red-out`. Dotted keys may follow.
pub fn counter(function: &str) -> String {
    format!(
        "source.in.topic = 'red-in'
         step.a.from = 'in'
         step.a.process = '{function}'
         step.a.stores = ['s']
         sink.out = {{ from = 'a', topic = 'red-out' }}\n"
    )
}

/// Has step `a` add 1 to the total of a key.
pub fn add(key: &str) -> Value {
    script(key, 0, json!([{"add": ["s", key]}]))
}

/// The totals in `red-out`, once the application `app` has caught up.
#[track_caller]
pub fn totals(user: &User) -> Value {
    user.settle("app");
    reports(&user.consume("red-out"), "add")
}
