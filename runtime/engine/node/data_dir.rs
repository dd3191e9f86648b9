//! The folder that holds a node's identity, its state and, without Kafka, its log.
//!
//! | Path | What it holds |
//! |---|---|
//! | `node.json` | the folder's format version, and the node's id |
//! | `lock` | locked by the one process that uses the folder, whose id it holds |
//! | `state/` | RocksDB, with copies of changelogs, which can be rebuilt |
//! | `log/` | the embedded log |
//! | `url` | where `weir serve` listens, while it has the lock |
//! | `components/` | the machine code of what `weir serve` hosts, which can be rebuilt |
//! | `capsules/` | the recordings of guests' failed calls, by tenant and application |
//! | `audit.jsonl`, `audit.jsonl.1` | the audit log of `weir serve` |

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use weir_log::EmbeddedLog;
use weir_state::{Damaged, Durability, StateDb, Tuning};

use crate::capsule::Capsules;

/// In format 1, the values in `state/` had no key groups. They are converted when the state is opened.
const FORMAT: u32 = 2;

/// An open data folder. No other process can open the folder until this is dropped.
pub struct DataDir {
    path: PathBuf,
    identity: Identity,
    _lock: File,
}

/// The contents of `node.json`.
#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    /// Part of the node's transactional ids, so that a restart ends the transactions of the last process.
    id: String,
}

impl DataDir {
    pub const DEFAULT: &str = "weir-data";

    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            ensure!(!path.is_file(), "it is a file");
            weir_model::private_dir::create_or_restrict(path)?;
            let lock = acquire_lock(&path.join("lock"))?;
            let _ = fs::remove_file(path.join("url"));
            anyhow::Ok(Self {
                path: path.to_owned(),
                identity: read_or_create_identity(path)?,
                _lock: lock,
            })
        };
        open().with_context(|| format!("cannot use the data folder {}", path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the folder in which a server keeps the machine code of components.
    pub fn component_cache(&self) -> PathBuf {
        self.path.join("components")
    }

    /// Writes the server's URL, so that a command which finds the folder locked can call the server instead.
    pub fn write_server_url(&self, url: &str) -> Result<()> {
        Ok(fs::write(self.path.join("url"), url)?)
    }

    /// Returns the URL of the server that has a data folder locked, if any server has.
    pub fn read_server_url(path: &Path) -> Option<String> {
        let url = fs::read_to_string(path.join("url")).ok()?;
        let lock = File::open(path.join("lock")).ok()?;
        let is_locked = matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
        is_locked.then_some(url)
    }

    pub fn capsules(&self, tenant: &str, app: &str) -> Capsules {
        Capsules(self.path().join("capsules").join(format!("{tenant}.{app}")))
    }

    pub fn node_id(&self) -> &str {
        &self.identity.id
    }

    pub fn open_embedded_log(&self, durability: Durability) -> Result<EmbeddedLog> {
        EmbeddedLog::open(&self.path.join("log"), durability)
    }

    /// Opens the local state. Damaged state is replaced by empty state.
    pub(super) fn open_state(&self, tuning: &Tuning) -> Result<StateDb> {
        let open = || StateDb::open(&self.path.join("state"), tuning);
        open().or_else(|error| {
            ensure!(error.is::<Damaged>(), error);
            tracing::warn!("{error:#}; state will be rebuilt from the changelogs");
            self.wipe_state()?;
            open()
        })
    }

    pub(super) fn wipe_state(&self) -> Result<()> {
        // The folder is moved first, so that a crash cannot leave a part of the state that looks complete.
        let path = self.path.join("state");
        let trash = self.path.join("damaged");
        let _ = fs::remove_dir_all(&trash);
        let wiped = fs::rename(&path, &trash).and_then(|()| fs::remove_dir_all(&trash));
        wiped.with_context(|| format!("cannot delete {}", path.display()))
    }
}

/// Locks the file, and writes this process's id into it.
fn acquire_lock(path: &Path) -> Result<File> {
    let mut file = File::options().create(true).truncate(false).write(true).open(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::Error(error)) => return Err(error.into()),
        Err(TryLockError::WouldBlock) => bail!(
            "it is locked by another weir (process {}); stop that one, or use another --data-dir",
            fs::read_to_string(path).unwrap_or_default().trim()
        ),
    }
    file.set_len(0)?;
    writeln!(file, "{}", std::process::id())?;
    Ok(file)
}

fn read_or_create_identity(folder: &Path) -> Result<Identity> {
    let path = folder.join("node.json");
    let id = match fs::read(&path) {
        Ok(json) => {
            let stored: Identity =
                serde_json::from_slice(&json).context("its node.json is damaged")?;
            ensure!(
                stored.format <= FORMAT,
                "a later release of Weir wrote it, in format {}; upgrade",
                stored.format
            );
            if stored.format == FORMAT {
                return Ok(stored);
            }
            stored.id
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            uuid::Uuid::new_v4().simple().to_string()
        }
        Err(error) => return Err(error.into()),
    };
    // From here on, an earlier release refuses the folder.
    let identity = Identity { format: FORMAT, id };
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    serde_json::to_writer(&mut file, &identity)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    File::open(folder)?.sync_all()?;
    Ok(identity)
}
