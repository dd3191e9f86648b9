//! Says how one version's settings differ from another's.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::hosting::Version;

/// A setting of the manifest, or a schema's file, that a version added, changed or removed.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct SettingChange {
    /// The dotted key in the manifest, or the path of the file.
    pub key: String,
    /// `added`, `changed` or `removed`.
    pub kind: String,
    /// The old value, in TOML. A read-only token gets no values, since a guest's `config` may hold secrets.
    pub old: Option<String>,
    /// The new value, in TOML.
    pub new: Option<String>,
}

pub fn between(old: &Version, new: &Version, shows_values: bool) -> Vec<SettingChange> {
    let mut changes = compare(&settings(&old.manifest), &settings(&new.manifest), shows_values);
    changes.extend(compare(&old.files, &new.files, false));
    changes
}

fn compare(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
    shows_values: bool,
) -> Vec<SettingChange> {
    let changes = BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter_map(|key| {
        let (old, new) = (old.get(key), new.get(key));
        let kind = match (old, new) {
            _ if old == new => return None,
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        let [old, new] = [old, new].map(|value| value.filter(|_| shows_values).cloned());
        Some(SettingChange { key: key.clone(), kind: kind.into(), old, new })
    });
    changes.collect()
}

/// Flattens a manifest to its values by dotted key, so that comments and layout make no difference.
fn settings(manifest: &str) -> BTreeMap<String, String> {
    let mut settings = BTreeMap::new();
    let mut tables = vec![(String::new(), manifest.parse::<toml::Table>().unwrap_or_default())];
    while let Some((prefix, table)) = tables.pop() {
        for (key, value) in table {
            match value {
                toml::Value::Table(inner) if !inner.is_empty() => {
                    tables.push((format!("{prefix}{key}."), inner));
                }
                value => {
                    settings.insert(format!("{prefix}{key}"), value.to_string());
                }
            }
        }
    }
    settings
}
