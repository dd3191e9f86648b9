//! What an application that runs on its own last ran as, kept in the log beside its state.
//!
//! A server has this in its control topic. The manifest is kept, and not the layout that follows from
//! it, so that both sides of a comparison are worked out by the same release.
//!
//! # Format version 1
//!
//! The topic is compacted and has one partition. Its one key is `plan`, with a [`StoredPlan`] as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use weir_log::{Commit, Log, Output, Purpose, ScanTo, TopicPartition, describe_or_create, scan};
use weir_model::record::{Batch, Record, time};
use weir_plan::{AppVersion, Manifest, Plan};
use weir_sandbox::Function;

use super::admission::Resets;
use crate::node::application::Application;

const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredPlan {
    format: u32,
    #[serde(rename = "edition")]
    pub app_version: AppVersion,
    manifest: String,
    /// The texts of schemas, and the functions of components, by their paths in the manifest.
    files: BTreeMap<String, String>,
    functions: BTreeMap<String, Vec<Function>>,
    /// The partition count of each topic that the application reads.
    pub partitions: BTreeMap<String, u32>,
    /// What the run that wrote it was asked to reset.
    pub resets: Resets,
    /// The user's topics that have been created for the application.
    pub created_topics: BTreeSet<String>,
}

fn plan_topic(group: &str) -> String {
    format!("{group}.plan")
}

impl StoredPlan {
    pub fn of(
        application: &Application,
        partitions: BTreeMap<String, u32>,
        resets: &Resets,
    ) -> Result<Self> {
        let Application { manifest, components, .. } = application;
        Ok(Self {
            format: FORMAT,
            app_version: manifest.app_version.clone(),
            manifest: manifest.toml_without_config()?,
            files: manifest.files.clone(),
            functions: components
                .iter()
                .map(|(file, it)| (file.clone(), it.functions().to_vec()))
                .collect(),
            partitions,
            resets: resets.clone(),
            created_topics: BTreeSet::new(),
        })
    }

    pub fn read(log: &dyn Log, group: &str) -> Result<Option<Self>> {
        let (at, mut latest) = (TopicPartition::new(&plan_topic(group), 0), None);
        if log.describe(&at.topic)?.is_none() {
            return Ok(None);
        }
        scan(log, (&at, log.offset_range(&at)?), ScanTo::End, |_, record| {
            latest = record.value.map(<[u8]>::to_vec);
            Ok(ControlFlow::Continue(()))
        })?;
        let decode = |json: Vec<u8>| {
            let json: serde_json::Value = serde_json::from_slice(&json)?;
            ensure!(json["format"] == FORMAT, "a later release of Weir wrote it; upgrade");
            Ok(serde_json::from_value(json)?)
        };
        latest.map(decode).transpose().with_context(|| format!("cannot read topic `{}`", at.topic))
    }

    pub fn write(&self, log: &dyn Log, group: &str) -> Result<()> {
        let (to, json) = (TopicPartition::new(&plan_topic(group), 0), serde_json::to_vec(self)?);
        let (info, _) = describe_or_create(log, &to.topic, 1, Purpose::Changelog)?;
        let record = Record {
            key: Some(b"plan"),
            value: Some(&json),
            timestamp: time::now(),
            ..Record::default()
        };
        info.check_internal(&to.topic, Purpose::Changelog)?;
        info.check(&to.topic, &record, record.timestamp)?;
        let outputs = vec![Output { to, records: Batch::from_iter([record]) }];
        log.writer(info.max_message_bytes)?.commit(&mut Commit { outputs, ..Commit::default() })?;
        Ok(())
    }

    /// As it was planned then. None of its code is run.
    pub fn plan(&self, name: &str) -> Result<(Manifest, Plan)> {
        let manifest = Manifest::stored((&self.manifest, &self.files), name, &self.app_version)?;
        let functions = |file: &str| self.functions.get(file).map_or(&[][..], Vec::as_slice);
        let partitions = |topic: &str| self.partitions.get(topic).copied().unwrap_or(1);
        let plan = Plan::new(&manifest, functions, partitions)?;
        Ok((manifest, plan))
    }

    /// Whether both are of one manifest, whatever has been reset.
    pub fn has_manifest_of(&self, other: &Self) -> bool {
        (&self.manifest, &self.files, &self.functions, &self.partitions)
            == (&other.manifest, &other.files, &other.functions, &other.partitions)
    }
}
