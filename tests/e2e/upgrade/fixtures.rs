//! One format's folder in `tests/fixtures`, and what an unbroken run makes of its input.

use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::site::{Site, declare};
use super::{Results, ledger};
use crate::support::repo;

/// The applications that read the files in `input/`.
pub const APPS: [&str; 4] = ["shop", "clicks", "regroup", "reminders"];

/// The applications that the release left with work undone: records waiting in a repartition, and a
/// processing-time timer that is overdue. On a server they are paused.
pub const STALLED_APPS: [&str; 2] = ["regroup", "reminders"];

pub struct Fixtures {
    folder: &'static str,
    unbroken: OnceLock<Results>,
}

/// The tokens that a fixture's server gave out. All but the last are the tenant `acme`'s.
#[derive(Serialize, Deserialize)]
pub struct Tokens {
    pub admin: String,
    pub deploy: String,
    pub read_only: String,
    pub revoked: String,
    /// The token of the tenant `globex`, which may make two partitions.
    pub stranger: String,
}

impl Fixtures {
    pub const fn new(folder: &'static str) -> Self {
        Self { folder, unbroken: OnceLock::new() }
    }

    pub fn path(&self, file: &str) -> PathBuf {
        repo(&format!("tests/fixtures/{}/{file}", self.folder)).into()
    }

    /// `log` is `embedded` or `kafka`.
    pub fn tokens(&self, log: &str) -> Tokens {
        let json = std::fs::read(self.path(&format!("{log}/tokens.json"))).unwrap();
        serde_json::from_slice(&json).unwrap()
    }

    /// The results of one server of the present build that is given all the input and never stopped.
    pub fn unbroken(&'static self) -> &'static Results {
        self.unbroken.get_or_init(|| {
            let site = Site::embedded(self);
            site.create_topics();
            site.feed("before");
            site.feed("after");
            let server = site.serve();
            let user = site.user(&server, &server.tenant("acme", "").token);
            for app in APPS {
                user.weir(&format!("deploy {}", declare(&site.scratch, app, None))).ok();
            }
            ledger::before_upgrade(&user);
            ledger::after_upgrade(&user);
            let mut results = Results::default();
            results.query(&user, &APPS);
            results.query(&user, &[ledger::APP]);
            server.process.signal(Signal::TERM);
            server.process.finish().ok();
            results.consume(&site);
            results
        })
    }
}
