//! The HTTP API: a running application's status, state and metrics. `weir run` and the library serve these
//! for their one application. [`hosted`] is the larger API of `weir serve`, which builds on the same files.
//!
//! Any node answers for the whole consumer group. Each task's committed offsets name the node that runs the
//! task, and that node, a **peer**, is asked for its part.
//!
//! - `server` listens and handles TLS. `routes` has the routes, `auth` checks the token, and `error` turns a
//!   failure into a response.
//! - `app` is the handle through which the API reaches one application, on this node and on its peers.
//! - `status` defines the status, and `status_collector` gathers it.
//! - `query` defines the queries of stores, `query_executor` runs them, and `query_text` is their HTTP form.
//! - `metrics` renders the Prometheus metrics, for which `lag` measures lags in the background.
//! - `client` sends requests to a node, and `unresponsive` remembers the peers that hang.

mod app;
mod auth;
mod client;
mod error;
pub mod hosted;
mod lag;
mod metrics;
mod query;
mod query_executor;
mod query_text;
mod routes;
mod server;
mod status;
mod status_collector;
mod unresponsive;

pub use self::app::AppApi;
pub use self::auth::is_loopback;
pub use self::client::{Client, Credentials};
pub use self::error::ApiError;
pub use self::query::{Page, Query, Row};
pub use self::query_text::{PageText, QueryText};
pub use self::routes::router;
pub use self::server::{ListenConfig, Listener, Server, Tls, TlsOptions, is_remote_plain_http};
pub use self::status::{
    InputStatus, NodeStatus, RecordCounts, Restored, StandbyStatus, Status, TaskStatus,
};
