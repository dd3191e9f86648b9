//! The one broker that all tests share.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::config::FromClientConfig;
use serde::Deserialize;

use crate::support::repo;

/// For one request.
pub const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub struct Broker {
    pub plaintext: String,
    pub secure: String,
    pub ca: String,
    pub user: String,
    pub password: String,
}

pub fn broker() -> &'static Broker {
    // The broker exits when its stdin closes, which is when this process ends, however it does.
    static STARTED: OnceLock<Option<(Broker, Child)>> = OnceLock::new();
    let started = STARTED.get_or_init(|| {
        let mut child = Command::new(repo("scripts/peer"))
            .args(["Broker", "--until-stdin-closes"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .ok()?;
        let line = BufReader::new(child.stdout.take()?).lines().next()?.ok()?;
        Some((serde_json::from_str(&line).ok()?, child))
    });
    &started.as_ref().expect("`scripts/peer Broker` did not start").0
}

/// A name that no other test has.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

pub fn config(properties: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &broker().plaintext);
    for (name, value) in properties {
        config.set(*name, *value);
    }
    config
}

pub fn client<C: FromClientConfig>(properties: &[(&str, &str)]) -> C {
    config(properties).create().unwrap()
}

/// Its watermarks count open transactions.
pub fn admin() -> &'static AdminClient<DefaultClientContext> {
    static ADMIN: LazyLock<AdminClient<DefaultClientContext>> =
        LazyLock::new(|| client(&[("isolation.level", "read_uncommitted")]));
    &ADMIN
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
