//! The schema registry that the administrator has named, with a cache of what has been fetched from it.
//!
//! A record is at fault only if the registry itself says that there is no such schema. A schema that Weir cannot
//! compile, or whose rules it cannot run, is an [`UnusableSchema`], and stops the task. Any other failure is a [`RegistryOutage`], after which
//! the registry is asked again.
//!
//! `backend` is the interface to a registry. `confluent` implements it, over `http`, and `scratch` in memory.

mod backend;
mod confluent;
mod http;
mod scratch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use parking_lot::Mutex;

use self::scratch::ScratchBackend;
use super::schema::Schema;
use super::schema_id::SchemaId;

pub use backend::{Published, RegistryOutage, SchemaBackend, SchemaSelector};
pub use confluent::ConfluentClient;
pub(super) use confluent::context_of;
pub use http::RegistryTls;

/// Past either of these limits, the cache is emptied.
const MAX_ENTRIES: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

/// How many fetches may be in flight, each on a thread of its own.
const MAX_FETCHES: usize = 8;

/// The bounds of the wait before a fetch is retried. Between them, the wait is as long as the outage has been.
const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// How long the cache remembers that a schema is absent or unusable.
const NEGATIVE_TTL: Duration = Duration::from_secs(10);

/// How long a blocking caller waits through an outage before it gets the error.
const MAX_OUTAGE_WAIT: Duration = Duration::from_secs(30);

/// How often a blocking caller looks whether its schema has arrived.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The registry has a schema that Weir cannot compile. The records that name it are not at fault.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{0}; Weir cannot use that schema, so it stops before the first record that names it, and nothing is lost"
)]
pub struct UnusableSchema(String);

/// A record's schema is being fetched. The record is to be decoded again in a moment.
#[derive(Debug, thiserror::Error)]
#[error("its schema has not been fetched yet")]
pub struct SchemaPending;

/// A handle on the schema registry. Clones share one cache. The default handle has no registry behind it.
#[derive(Clone, Default)]
pub struct SchemaRegistry {
    backend: Option<Arc<dyn SchemaBackend>>,
    cache: Arc<Mutex<SchemaCache>>,
    /// Whether a caller waits for a schema to be fetched, instead of getting [`SchemaPending`].
    is_blocking: bool,
    /// Whether the handle belongs to a throwaway run.
    pub(super) is_scratch: bool,
}

#[derive(Default)]
struct SchemaCache {
    /// What is known of each schema, by its id and the subject that it was asked for with.
    entries: HashMap<CacheKey, CacheEntry>,
    /// The size of the cached schemas' texts.
    bytes: usize,
    /// How many fetches are in flight.
    fetches: usize,
}

type CacheKey = (SchemaId, Arc<str>);

enum CacheEntry {
    Ready(Arc<Schema>),
    Fetching,
    /// The registry has no such schema. It is asked again after `until`.
    Absent {
        until: Instant,
    },
    /// The schema does not compile. It is fetched again after `until`.
    Unusable {
        why: UnusableSchema,
        until: Instant,
    },
    /// Every fetch of the schema has failed from `since` on.
    Retrying {
        outage: RegistryOutage,
        since: Instant,
        retry_at: Instant,
    },
}

impl SchemaRegistry {
    pub fn new(backend: impl SchemaBackend + 'static) -> Self {
        Self { backend: Some(Arc::new(backend)), ..Self::default() }
    }

    /// A handle that waits for schemas. It is for a command, or for a thread that is not a worker.
    pub fn blocking(&self) -> Self {
        Self { is_blocking: true, ..self.clone() }
    }

    /// A handle for a throwaway run, such as a test or a shadow. It reads this registry, but keeps the schemas
    /// that it registers in memory.
    pub fn scratch(&self) -> Self {
        Self {
            is_blocking: true,
            is_scratch: true,
            ..Self::new(ScratchBackend::over(self.backend.clone()))
        }
    }

    pub fn exists(&self) -> bool {
        self.backend.is_some()
    }

    pub(super) fn backend(&self) -> Result<&Arc<dyn SchemaBackend>> {
        self.backend
            .as_ref()
            .context("there is no schema registry; the operator names one with --schema-registry")
    }

    pub fn fetch(&self, selector: &SchemaSelector) -> Result<Option<Published>> {
        self.backend()?.fetch(selector)
    }

    /// The schema that a record names. No worker may wait for the network, so unless the handle is blocking,
    /// a schema that is not cached gives [`SchemaPending`].
    pub(super) fn schema(&self, id: SchemaId, subject: &Arc<str>) -> Result<Arc<Schema>> {
        loop {
            match self.poll(&(id, subject.clone())) {
                Err(error) if self.is_blocking && error.is::<SchemaPending>() => {
                    std::thread::sleep(POLL_INTERVAL)
                }
                found => return found,
            }
        }
    }

    /// Returns a schema from the cache, or starts to fetch it.
    fn poll(&self, key: &CacheKey) -> Result<Arc<Schema>> {
        let id = key.0;
        let backend = self.backend()?.clone();
        let now = Instant::now();
        let mut cache = self.cache.lock();
        let since = match cache.entries.get(key) {
            Some(CacheEntry::Ready(schema)) => return Ok(schema.clone()),
            Some(CacheEntry::Absent { until }) if now < *until => {
                bail!("the schema registry has no schema {id}")
            }
            Some(CacheEntry::Unusable { why, until }) if now < *until => bail!(why.clone()),
            Some(CacheEntry::Retrying { outage, since, retry_at }) if now < *retry_at => {
                let is_too_long = self.is_blocking && now - *since > MAX_OUTAGE_WAIT;
                return Err(if is_too_long { outage.clone().into() } else { SchemaPending.into() });
            }
            Some(CacheEntry::Fetching) => bail!(SchemaPending),
            _ if cache.fetches >= MAX_FETCHES => bail!(SchemaPending),
            Some(CacheEntry::Retrying { outage, since, .. }) => {
                tracing::warn!("{outage}; asking it again for schema {id}");
                *since
            }
            _ => now,
        };
        let (shared, wanted) = (self.cache.clone(), key.clone());
        let fetch = move || {
            let fetched = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                fetch_and_compile(&*backend, id, &wanted.1)
            }));
            let fetched =
                fetched.unwrap_or_else(|_| Err(anyhow!("schema {id} cannot be compiled")));
            shared.lock().finish_fetch(wanted, fetched, since);
        };
        if std::thread::Builder::new().name("weir-schema".into()).spawn(fetch).is_ok() {
            cache.fetches += 1;
            cache.entries.insert(key.clone(), CacheEntry::Fetching);
        }
        bail!(SchemaPending)
    }
}

fn fetch_and_compile(
    backend: &dyn SchemaBackend,
    id: SchemaId,
    subject: &str,
) -> Result<Option<Arc<Schema>>> {
    let published = backend.fetch(&SchemaSelector::Id { id, subject: subject.into() })?;
    let Some(published) = published else { return Ok(None) };
    published.schema.compile().map(Some).with_context(|| format!("schema {id}"))
}

impl SchemaCache {
    /// Stores the outcome of a fetch. `since` is when the current run of attempts began.
    fn finish_fetch(
        &mut self,
        key: CacheKey,
        fetched: Result<Option<Arc<Schema>>>,
        since: Instant,
    ) {
        if self.entries.len() > MAX_ENTRIES || self.bytes > MAX_BYTES {
            self.entries.retain(|_, entry| matches!(entry, CacheEntry::Fetching));
            self.bytes = 0;
        }
        let now = Instant::now();
        self.fetches -= 1;
        if let Ok(Some(schema)) = &fetched {
            self.bytes += schema.source.size();
        }
        let entry = match fetched.map_err(Error::downcast) {
            Ok(Some(schema)) => CacheEntry::Ready(schema),
            Ok(None) => CacheEntry::Absent { until: now + NEGATIVE_TTL },
            Err(Ok(outage)) => {
                let retry_at = now + (now - since).clamp(MIN_BACKOFF, MAX_BACKOFF);
                CacheEntry::Retrying { outage, since, retry_at }
            }
            Err(Err(error)) => CacheEntry::Unusable {
                why: UnusableSchema(format!("{error:#}")),
                until: now + NEGATIVE_TTL,
            },
        };
        self.entries.insert(key, entry);
    }
}
