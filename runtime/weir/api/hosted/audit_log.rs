//! This node's audit log: a file of who has asked for which change, and of who was turned away.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use axum::http::{Method, StatusCode};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::record::time::{self, Millis};

use crate::hosting::Grant;

/// When the file reaches this size, it replaces the previous file, and a new file is begun.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A request's method and path are each cut to this length.
const MAX_FIELD_BYTES: usize = 400;

/// How many failed requests of one tenant, or without a valid token, are written in a second. Further ones
/// are only counted, so that they cannot push the other entries out.
const MAX_FAILURES_PER_SECOND: u64 = 5;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub time: Millis,
    /// The token's tenant. Null if the token was missing or wrong.
    pub tenant: Option<String>,
    /// The token's id, or `operator`.
    pub by: Option<String>,
    pub method: String,
    pub path: String,
    pub status: u16,
    /// How many of the tenant's failed requests were left out of the log before this one.
    pub unwritten: u64,
}

pub(super) struct AuditLog {
    path: PathBuf,
    previous_path: PathBuf,
    writer: Mutex<AuditWriter>,
}

struct AuditWriter {
    file: File,
    /// The recent failed requests of each tenant. Requests without a valid token are under `None`.
    failures: HashMap<Option<String>, RecentFailures>,
}

#[derive(Default)]
struct RecentFailures {
    /// The second of the latest failure, counted from 1970.
    second: i64,
    /// The failures in that second.
    count: u64,
    /// The failures that have been left out since the last one that was written.
    unwritten: u64,
}

impl AuditLog {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("audit.jsonl");
        let previous_path = folder.join("audit.jsonl.1");
        let file = append_to(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let writer = Mutex::new(AuditWriter { file, failures: HashMap::new() });
        Ok(Self { path, previous_path, writer })
    }

    /// Adds an entry for a request that has been answered. `grant` is `None` if it had no valid token.
    pub fn append(&self, grant: Option<Grant>, method: &Method, path: &str, status: StatusCode) {
        let (tenant, by) = grant.map(|grant| (grant.tenant, grant.id)).unzip();
        let time = time::now();
        let mut writer = self.writer.lock();
        let mut unwritten = 0;
        if !status.is_success() {
            let failures = writer.failures.entry(tenant.clone()).or_default();
            let second = time / 1000;
            if failures.second != second {
                failures.second = second;
                failures.count = 0;
            }
            failures.count += 1;
            if failures.count > MAX_FAILURES_PER_SECOND {
                failures.unwritten += 1;
                return;
            }
            unwritten = std::mem::take(&mut failures.unwritten);
        }
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_FIELD_BYTES)].to_owned();
        let method = cut(method.as_str());
        let path = cut(&percent_decode_str(path).decode_utf8_lossy());
        let entry =
            AuditEntry { time, tenant, by, method, path, status: status.as_u16(), unwritten };
        if let Err(error) = self.write(&mut writer.file, &entry) {
            tracing::error!("cannot write to {}: {error}", self.path.display());
        }
    }

    fn write(&self, file: &mut File, entry: &AuditEntry) -> io::Result<()> {
        if file.metadata()?.len() >= MAX_FILE_BYTES {
            fs::rename(&self.path, &self.previous_path)?;
            *file = append_to(&self.path)?;
        }
        file.write_all((serde_json::to_string(entry)? + "\n").as_bytes())
    }

    /// The last `count` entries that are wanted, the oldest first.
    pub fn tail(&self, count: usize, is_wanted: impl Fn(&AuditEntry) -> bool) -> Vec<AuditEntry> {
        let files =
            [&self.previous_path, &self.path].into_iter().filter_map(|path| File::open(path).ok());
        let lines = files.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        let mut last = VecDeque::new();
        for entry in lines.filter_map(|line| serde_json::from_slice(&line).ok()).filter(is_wanted) {
            last.push_back(entry);
            last.drain(..last.len().saturating_sub(count));
        }
        last.into()
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}
