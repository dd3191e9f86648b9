//! Who has asked this node to change what, and who was turned away.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use axum::Extension;
use axum::http::{Method, StatusCode};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use weir_model::record::time::{self, Millis};

use super::Answer;
use super::gate::Admitted;
use crate::hosting::Grant;

/// A file of this size takes the place of the one before it.
const FILE_BYTES: u64 = 16 << 20;
const MAX_PATH_BYTES: usize = 400;
const MAX_ENTRIES: usize = 10_000;

/// How many refusals of one tenant, or of none, are written in a second. More are only counted, so
/// that they cannot push the rest out.
const REFUSALS: u64 = 5;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub time: Millis,
    /// None if the token was missing or wrong.
    pub tenant: Option<String>,
    /// The token's id, or `operator`.
    pub by: Option<String>,
    pub method: String,
    pub path: String,
    pub status: u16,
    /// Refusals of the same tenant since its last entry that were not written.
    pub unwritten: u64,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Tail {
    /// 100 by default, and at most 10,000.
    limit: Option<usize>,
}

pub(super) struct Audit {
    /// The earlier file, and the one being written.
    paths: [PathBuf; 2],
    writing: Mutex<Writing>,
}

struct Writing {
    file: File,
    /// By tenant: a second, the refusals in it, and those that have not been written.
    refusals: HashMap<Option<String>, (Millis, u64, u64)>,
}

impl Audit {
    pub fn open(folder: &Path) -> Result<Self> {
        let paths = ["audit.jsonl.1", "audit.jsonl"].map(|name| folder.join(name));
        let file =
            append_to(&paths[1]).with_context(|| format!("cannot open {}", paths[1].display()))?;
        Ok(Self { paths, writing: Mutex::new(Writing { file, refusals: HashMap::new() }) })
    }

    pub fn note(&self, grant: Option<Grant>, method: &Method, path: &str, status: StatusCode) {
        let (tenant, by) = grant.map(|grant| (grant.tenant, grant.id)).unzip();
        let (time, mut writing, mut unwritten) = (time::now(), self.writing.lock(), 0);
        if !status.is_success() {
            let (second, count, skipped) = writing.refusals.entry(tenant.clone()).or_default();
            *count =
                if std::mem::replace(second, time / 1000) == time / 1000 { *count + 1 } else { 1 };
            if *count > REFUSALS {
                *skipped += 1;
                return;
            }
            unwritten = std::mem::take(skipped);
        }
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_PATH_BYTES)].to_owned();
        let (method, path) =
            (cut(method.as_str()), cut(&percent_decode_str(path).decode_utf8_lossy()));
        let entry =
            AuditEntry { time, tenant, by, method, path, status: status.as_u16(), unwritten };
        if let Err(error) = self.write(&mut writing.file, &entry) {
            tracing::error!("cannot write to {}: {error}", self.paths[1].display());
        }
    }

    fn write(&self, file: &mut File, entry: &AuditEntry) -> io::Result<()> {
        if file.metadata()?.len() >= FILE_BYTES {
            fs::rename(&self.paths[1], &self.paths[0])?;
            *file = append_to(&self.paths[1])?;
        }
        file.write_all((serde_json::to_string(entry)? + "\n").as_bytes())
    }

    fn tail(&self, count: usize, is_wanted: impl Fn(&AuditEntry) -> bool) -> Vec<AuditEntry> {
        let files = self.paths.iter().filter_map(|path| File::open(path).ok());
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

/// The latest entries of this node's audit log: all for the operator, and its own for a tenant's admin.
#[utoipa::path(get, path = "/v1/audit", params(Tail), responses((status = OK, body = [AuditEntry])))]
pub(super) async fn entries(Extension(call): Admitted) -> Answer<Vec<AuditEntry>> {
    call.check_admin()?;
    call.work(|call, _| {
        let count = call.query::<Tail>()?.limit.unwrap_or(100).min(MAX_ENTRIES);
        // What the operator does to other tenants is done in the name of `default`.
        let is_own = |entry: &AuditEntry| {
            entry.tenant.as_ref() == Some(&call.grant.tenant)
                && !(entry.by.as_deref() == Some("operator")
                    && entry.path.starts_with("/v1/tenants"))
        };
        Ok(call.gate.audit.tail(count, |entry| call.is_operator || is_own(entry)))
    })
    .await
}
