//! What is kept of a guest's failure, and the folder that keeps the latest.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use weir_model::record::time::Millis;
use weir_sandbox::{Transcript, digest};

const FORMAT: u32 = 1;
const ID_DIGITS: usize = 12;

/// For each application. The oldest give way.
const MAX_CAPSULES: usize = 20;
const MAX_BYTES: u64 = 32 << 20;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Capsule {
    /// The version of this format.
    pub capsule: u32,
    #[serde(flatten)]
    pub label: Label,
    /// Its path in the manifest.
    pub component: String,
    /// The SHA-256 of its file.
    pub digest: String,
    /// What its guest was told.
    #[schema(value_type = Object)]
    pub transcript: Transcript,
    /// The component in base64. A server adds it to a download.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wasm: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = CapsuleLabel)]
pub struct Label {
    /// The same for each time that a guest fails so on the same input and state.
    pub id: String,
    pub app: String,
    /// 0 unless it is hosted by `weir serve`.
    pub version: u32,
    pub at: Millis,
    /// What failed, on which record, and why.
    pub failure: String,
}

/// One application's, on one node.
#[derive(Clone)]
pub struct Capsules(pub PathBuf);

impl Capsule {
    pub(crate) fn new(
        label: Label,
        (component, own_digest): (&str, &str),
        transcript: Transcript,
    ) -> Result<Self> {
        let mut identity = serde_json::to_value(&transcript)?;
        (identity["now"], identity["seed"]) = (own_digest.into(), label.failure.clone().into());
        let id = digest(identity.to_string().as_bytes())[..ID_DIGITS].to_owned();
        Ok(Self {
            capsule: FORMAT,
            label: Label { id, ..label },
            component: component.into(),
            digest: own_digest.into(),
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
    /// Returns its file.
    pub(crate) fn keep(&self, capsule: &Capsule) -> Result<PathBuf> {
        fs::create_dir_all(&self.0)?;
        let (path, aside) = (
            self.0.join(format!("{}.json", capsule.label.id)),
            tempfile::NamedTempFile::new_in(&self.0)?,
        );
        fs::write(&aside, serde_json::to_vec(capsule)?)?;
        aside.persist(&path)?;
        let mut bytes = 0;
        for (count, (file, size)) in self.files().into_iter().enumerate() {
            bytes += size;
            if count >= MAX_CAPSULES || (bytes > MAX_BYTES && count > 0) {
                // Another task may have been first.
                let _ = fs::remove_file(file);
            }
        }
        Ok(path)
    }

    /// With their sizes, the latest first.
    fn files(&self) -> Vec<(PathBuf, u64)> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut files =
            Vec::from_iter(files.filter_map(|it| Some((it.path(), it.metadata().ok()?))));
        files.retain(|(path, _)| path.extension().is_some_and(|it| it == "json"));
        files.sort_by_key(|(_, it)| std::cmp::Reverse(it.modified().ok()));
        files.into_iter().map(|(path, it)| (path, it.len())).collect()
    }

    pub fn list(&self) -> Vec<Label> {
        self.files().iter().filter_map(|(path, _)| Some(read(path)?.label)).collect()
    }

    pub fn find(&self, id: &str) -> Option<Capsule> {
        read(
            &self
                .files()
                .into_iter()
                .find(|(path, _)| path.file_stem().is_some_and(|it| it == id))?
                .0,
        )
    }

    pub fn clear(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn read(path: &Path) -> Option<Capsule> {
    Capsule::parse(&fs::read_to_string(path).ok()?).ok()
}
