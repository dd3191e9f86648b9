//! What a standalone application last ran as, kept in the log beside its state.
//!
//! A server keeps the same facts in its control topic. The manifest is kept, and not the layout that follows
//! from it, so that both sides of a comparison are worked out by the same release.
//!
//! # Format version 1
//!
//! The topic is compacted and has one partition. Its one key is `plan`, with a [`StoredPlan`] as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use weir_log::{
    Commit, Log, Output, ScanTo, TopicPartition, TopicPurpose, describe_or_create, scan,
};
use weir_model::record::{Batch, Record, time};
use weir_plan::{AppVersion, Manifest, Plan};
use weir_sandbox::Function;

use super::resets::Resets;
use crate::node::application::Application;

const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredPlan {
    format: u32,
    #[serde(rename = "edition")]
    pub app_version: AppVersion,
    manifest: String,
    /// The texts of schemas, by their paths in the manifest.
    files: BTreeMap<String, String>,
    /// The functions of components, by the components' paths in the manifest.
    functions: BTreeMap<String, Vec<Function>>,
    /// The partition count of each topic that the application reads.
    pub partitions: BTreeMap<String, u32>,
    /// What the run that wrote this plan was asked to reset.
    pub resets: Resets,
    /// The user's topics that have been created for the application.
    pub created_topics: BTreeSet<String>,
}

fn plan_topic(group: &str) -> String {
    format!("{group}.plan")
}

impl StoredPlan {
    pub fn new(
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
                .map(|(file, component)| (file.clone(), component.functions().to_vec()))
                .collect(),
            partitions,
            resets: resets.clone(),
            created_topics: BTreeSet::new(),
        })
    }

    /// Returns the latest plan that has been stored for a group, if any has.
    pub fn read(log: &dyn Log, group: &str) -> Result<Option<Self>> {
        let at = TopicPartition::new(&plan_topic(group), 0);
        if log.describe(&at.topic)?.is_none() {
            return Ok(None);
        }
        let mut latest = None;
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
        let to = TopicPartition::new(&plan_topic(group), 0);
        let json = serde_json::to_vec(self)?;
        let (info, _) = describe_or_create(log, &to.topic, 1, TopicPurpose::Changelog)?;
        let record = Record {
            key: Some(b"plan"),
            value: Some(&json),
            timestamp: time::now(),
            ..Record::default()
        };
        info.check_internal(&to.topic, TopicPurpose::Changelog)?;
        info.check(&to.topic, &record, record.timestamp)?;
        let outputs = vec![Output { to, records: Batch::from_iter([record]) }];
        log.writer(info.max_message_bytes)?.commit(&mut Commit { outputs, ..Commit::default() })?;
        Ok(())
    }

    /// Plans the stored manifest, for the partition counts that are stored with it. No guest is run.
    pub fn plan(&self, name: &str) -> Result<(Manifest, Plan)> {
        let manifest = Manifest::stored((&self.manifest, &self.files), name, &self.app_version)?;
        let functions = |file: &str| self.functions.get(file).map_or(&[][..], Vec::as_slice);
        let partitions = |topic: &str| self.partitions.get(topic).copied().unwrap_or(1);
        let plan = Plan::new(&manifest, functions, partitions)?;
        Ok((manifest, plan))
    }

    /// Whether both plans have the same manifest, files, functions and partition counts. Resets do not count.
    pub fn has_same_manifest(&self, other: &Self) -> bool {
        (&self.manifest, &self.files, &self.functions, &self.partitions)
            == (&other.manifest, &other.files, &other.functions, &other.partitions)
    }
}
