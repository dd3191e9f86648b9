//! Runs the `weir` binary as users do. `make test` builds the guests and the broker that these need.

mod conformance;
mod crash;
mod formats;
mod hosting;
mod inside;
mod kafka;
mod library;
mod local;
mod manual;
mod sdks;
mod sql;
mod streams;
mod support;
mod upgrade;
