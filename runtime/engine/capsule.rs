//! Capsules, and the folder that keeps the latest of them.
//!
//! A *capsule* holds all that a guest was told in a call that failed. `weir reproduce` runs the call again
//! from the capsule alone, with no plan, log or store.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::record::time::Millis;
use weir_sandbox::{Transcript, digest};

/// The version of a capsule's format.
const FORMAT: u32 = 1;

/// The length of a capsule's id, in hexadecimal digits.
const ID_DIGITS: usize = 12;

/// The limits on one application's capsules. The oldest are deleted to stay within them.
const MAX_CAPSULES: usize = 20;
const MAX_BYTES: u64 = 32 << 20;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Capsule {
    /// The version of this format.
    pub capsule: u32,
    #[serde(flatten)]
    pub label: Label,
    /// The component's path in the manifest.
    pub component: String,
    /// The SHA-256 of the component's file.
    pub digest: String,
    /// All that the guest was told.
    #[schema(value_type = Object)]
    pub transcript: Transcript,
    /// The component in base64. A server adds it to a download.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wasm: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = CapsuleLabel)]
pub struct Label {
    /// The id, which repeats whenever a guest fails in the same way on the same input and state.
    pub id: String,
    pub app: String,
    /// The version of the application.
    pub version: u32,
    pub at: Millis,
    /// What failed, on which record, and why.
    pub failure: String,
}

/// The folder of one application's capsules on one node.
#[derive(Clone)]
pub struct Capsules(pub PathBuf);

impl Capsule {
    /// Works out the capsule's id, which replaces the one in `label`.
    pub(crate) fn new(
        label: Label,
        component: &str,
        component_digest: &str,
        transcript: Transcript,
    ) -> Result<Self> {
        let mut identity = serde_json::to_value(&transcript)?;
        // The time and the seed differ each time, so they must not count. The component and the failure must
        // count, and take their places.
        identity["now"] = component_digest.into();
        identity["seed"] = label.failure.clone().into();
        let id = digest(identity.to_string().as_bytes())[..ID_DIGITS].to_owned();
        Ok(Self {
            capsule: FORMAT,
            label: Label { id, ..label },
            component: component.into(),
            digest: component_digest.into(),
            transcript,
            wasm: None,
        })
    }

    pub fn parse(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            capsule: u32,
        }
        let Versioned { capsule } = serde_json::from_str(json).context("it is not a capsule")?;
        ensure!(
            capsule <= FORMAT,
            "it is a capsule of format {capsule}, which needs a later release of Weir"
        );
        serde_json::from_str(json).context("the capsule is damaged")
    }
}

impl Capsules {
    /// Writes a capsule, and deletes those past the limits. Returns the path of the capsule's file.
    pub(crate) fn save(&self, capsule: &Capsule) -> Result<PathBuf> {
        fs::create_dir_all(&self.0)?;
        let path = self.0.join(format!("{}.json", capsule.label.id));
        let temporary = tempfile::NamedTempFile::new_in(&self.0)?;
        fs::write(&temporary, serde_json::to_vec(capsule)?)?;
        temporary.persist(&path)?;
        let mut bytes = 0;
        for (newer, (file, size)) in self.files().into_iter().enumerate() {
            bytes += size;
            if newer >= MAX_CAPSULES || (bytes > MAX_BYTES && newer > 0) {
                // Another task may have deleted the file already.
                let _ = fs::remove_file(file);
            }
        }
        Ok(path)
    }

    /// The capsules' files with their sizes, the latest first. What cannot be read is left out.
    fn files(&self) -> Vec<(PathBuf, u64)> {
        let Ok(entries) = fs::read_dir(&self.0) else { return Vec::new() };
        let mut files = Vec::from_iter(
            entries.flatten().filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))),
        );
        files.retain(|(path, _)| path.extension().is_some_and(|extension| extension == "json"));
        files.sort_by_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
        files.into_iter().map(|(path, metadata)| (path, metadata.len())).collect()
    }

    /// The capsules' labels, the latest first.
    pub fn list(&self) -> Vec<Label> {
        self.files().iter().filter_map(|(path, _)| Some(read(path)?.label)).collect()
    }

    pub fn find(&self, id: &str) -> Option<Capsule> {
        let mut files = self.files().into_iter();
        let (path, _) = files.find(|(path, _)| path.file_stem().is_some_and(|stem| stem == id))?;
        read(&path)
    }

    pub fn clear(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn read(path: &Path) -> Option<Capsule> {
    Capsule::parse(&fs::read_to_string(path).ok()?).ok()
}
