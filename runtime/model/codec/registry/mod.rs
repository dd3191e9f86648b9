//! The schema registry, as the operator has named it, with what has been fetched from it.
//!
//! Only a registry's own word that there is no such schema makes a record a bad one. A schema that
//! Weir cannot compile is [`Unusable`], and stops the task. Anything else is an [`Outage`], after
//! which the registry is asked again.

mod confluent;
mod scratch;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::scratch::Scratch;
use super::schema::{Schema, SchemaText};
pub use confluent::Confluent;

/// Past either, the cache starts again.
const MAX_ENTRIES: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

const MAX_FETCHES: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// How long it is believed that there is no such schema.
const ABSENT_FOR: Duration = Duration::from_secs(10);

/// How long one who waits for a schema bears an outage.
const PATIENCE: Duration = Duration::from_secs(30);

/// The registry cannot be used at present. It may be later.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the schema registry {0}")]
pub struct Outage(pub String);

/// The registry has a schema that Weir cannot compile. The records that name it are not at fault.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{0}; Weir cannot use that schema, so it stops before the first record that names it, and nothing is lost"
)]
pub struct Unusable(String);

/// A schema is on its way. The record is to be decoded again in a moment.
#[derive(Debug, thiserror::Error)]
#[error("its schema has not been fetched yet")]
pub struct Pending;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wanted {
    Id(u32),
    /// With no version, the latest.
    Subject {
        subject: String,
        version: Option<u32>,
    },
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Schema)]
pub struct Published {
    pub id: u32,
    #[serde(flatten)]
    pub schema: SchemaText,
}

/// Where schemas are kept. Each call makes one attempt.
pub trait SchemaBackend: Send + Sync {
    fn fetch(&self, wanted: &Wanted) -> Result<Option<Published>>;

    /// Returns the schema's id, whether or not it was there before.
    fn register(&self, subject: &str, schema: &SchemaText) -> Result<u32>;
}

/// The default is none at all.
#[derive(Clone, Default)]
pub struct Registry {
    backend: Option<Arc<dyn SchemaBackend>>,
    cache: Arc<Mutex<Cache>>,
    /// Its user would rather wait for a schema than hear that it is [`Pending`].
    waits: bool,
    pub(super) is_scratch: bool,
}

#[derive(Default)]
struct Cache {
    entries: HashMap<u32, Entry>,
    bytes: usize,
    fetches: usize,
}

enum Entry {
    Ready(Arc<Schema>),
    Fetching,
    /// The registry has no such schema, as far as is known until then.
    Absent {
        until: Instant,
    },
    Unusable {
        why: Unusable,
        until: Instant,
    },
    Hindered {
        outage: Outage,
        since: Instant,
        retry_at: Instant,
    },
}

impl Registry {
    pub fn new(backend: impl SchemaBackend + 'static) -> Self {
        Self { backend: Some(Arc::new(backend)), ..Self::default() }
    }

    /// For a thread of its own, or a command.
    pub fn waiting(&self) -> Self {
        Self { waits: true, ..self.clone() }
    }

    /// For a throwaway run: one that reads this, and keeps what it is given to itself.
    pub fn scratch(&self) -> Self {
        Self { waits: true, is_scratch: true, ..Self::new(Scratch::over(self.backend.clone())) }
    }

    pub fn exists(&self) -> bool {
        self.backend.is_some()
    }

    pub(super) fn backend(&self) -> Result<&Arc<dyn SchemaBackend>> {
        self.backend
            .as_ref()
            .context("there is no schema registry; the operator names one with --schema-registry")
    }

    pub fn fetch(&self, wanted: &Wanted) -> Result<Option<Published>> {
        self.backend()?.fetch(wanted)
    }

    /// The schema that a record names. No worker waits for the network: the error is [`Pending`].
    pub(super) fn schema(&self, id: u32) -> Result<Arc<Schema>> {
        loop {
            match self.poll(id) {
                Err(error) if self.waits && error.is::<Pending>() => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                found => return found,
            }
        }
    }

    fn poll(&self, id: u32) -> Result<Arc<Schema>> {
        let (backend, now, mut cache) =
            (self.backend()?.clone(), Instant::now(), self.cache.lock());
        let since = match cache.entries.get(&id) {
            Some(Entry::Ready(schema)) => return Ok(schema.clone()),
            Some(Entry::Absent { until }) if now < *until => {
                bail!("the schema registry has no schema {id}")
            }
            Some(Entry::Unusable { why, until }) if now < *until => bail!(why.clone()),
            Some(Entry::Hindered { outage, since, retry_at }) if now < *retry_at => {
                let is_too_long = self.waits && now - *since > PATIENCE;
                return Err(if is_too_long { outage.clone().into() } else { Pending.into() });
            }
            Some(Entry::Fetching) => bail!(Pending),
            _ if cache.fetches >= MAX_FETCHES => bail!(Pending),
            Some(Entry::Hindered { outage, since, .. }) => {
                tracing::warn!("{outage}; asking it again for schema {id}");
                *since
            }
            _ => now,
        };
        let shared = self.cache.clone();
        let fetch = move || {
            let fetched =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| load(&*backend, id)));
            let fetched =
                fetched.unwrap_or_else(|_| Err(anyhow!("schema {id} cannot be compiled")));
            shared.lock().settle(id, fetched, since);
        };
        if std::thread::Builder::new().name("weir-schema".into()).spawn(fetch).is_ok() {
            cache.fetches += 1;
            cache.entries.insert(id, Entry::Fetching);
        }
        bail!(Pending)
    }
}

fn load(backend: &dyn SchemaBackend, id: u32) -> Result<Option<Arc<Schema>>> {
    let published = backend.fetch(&Wanted::Id(id))?;
    published.map(|it| it.schema.compile().with_context(|| format!("schema {id}"))).transpose()
}

impl Cache {
    fn settle(&mut self, id: u32, fetched: Result<Option<Arc<Schema>>>, since: Instant) {
        if self.entries.len() > MAX_ENTRIES || self.bytes > MAX_BYTES {
            self.entries.retain(|_, entry| matches!(entry, Entry::Fetching));
            self.bytes = 0;
        }
        let now = Instant::now();
        self.fetches -= 1;
        self.bytes += fetched.iter().flatten().map(|schema| schema.source.size()).sum::<usize>();
        let entry = match fetched.map_err(Error::downcast) {
            Ok(Some(schema)) => Entry::Ready(schema),
            Ok(None) => Entry::Absent { until: now + ABSENT_FOR },
            Err(Ok(outage)) => {
                let retry_at = now + (now - since).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                Entry::Hindered { outage, since, retry_at }
            }
            Err(Err(error)) => {
                Entry::Unusable { why: Unusable(format!("{error:#}")), until: now + ABSENT_FOR }
            }
        };
        self.entries.insert(id, entry);
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "schema {id}"),
            Self::Subject { subject, version: None } => write!(f, "subject `{subject}`"),
            Self::Subject { subject, version: Some(it) } => {
                write!(f, "version {it} of subject `{subject}`")
            }
        }
    }
}
