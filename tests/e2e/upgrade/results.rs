//! What users can see of the fixtures' applications: their sinks, dead letters and stores.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Site;
use crate::support::{User, wait_for};

/// Several tasks feed these through a repartition, so only each key's last value is certain.
const LAST_PER_KEY: [&str; 2] = ["shop.managed", "shop.of-table"];

/// Only each key's order is certain in these.
const ORDERED_PER_KEY: [&str; 3] = ["reminders.sent", "ledger.fees", "ledger.letters"];

/// The timestamps of these are from the wall clock.
const WALL_CLOCK: [&str; 2] = ["shop.by-wall-clock", "ledger.letters"];

/// Records and rows, under `topic APP.SINK` and `store APP.STORE`.
#[derive(Default)]
pub struct Results(BTreeMap<String, Vec<Value>>);

impl Results {
    /// Waits until the applications have done all their work, and adds their stores.
    pub fn query(&mut self, user: &User, apps: &[&str]) {
        for app in apps {
            let rows = |store: &str| {
                let mut page = user.get(&format!("/v1/apps/{app}/stores/{store}?limit=10000"));
                serde_json::from_value::<Vec<Value>>(page["rows"].take()).unwrap()
            };
            let status = user.settle(app);
            if *app == "reminders" {
                // A lag of 0 says nothing of processing-time timers. Each deletes its amount.
                wait_for("the reminders to be sent", || rows("amounts").is_empty().then_some(()));
            }
            for store in status["stores"].as_array().unwrap().iter().filter_map(Value::as_str) {
                let name = format!("{app}.{store}");
                self.0.insert(format!("store {name}"), certain_part(&name, rows(store)));
            }
        }
    }

    /// Adds every topic that the applications write: those named `acme-APP.SINK`.
    pub fn consume(&mut self, site: &Site) {
        let topics = site.start("topic list --json").finish().ok().records().remove(0);
        let topics = topics.as_array().unwrap();
        let names = topics.iter().filter_map(|topic| topic["name"].as_str()?.strip_prefix("acme-"));
        let names = Vec::from_iter(names.filter(|name| name.contains('.')));
        let commands =
            Vec::from_iter(names.iter().map(|it| format!("consume acme-{it} --until-end")));
        for (name, mut records) in names.iter().zip(site.run_all(&commands)) {
            assert!(!records.is_empty(), "{name} is empty");
            records.sort_by_key(|record| record["partition"].as_u64());
            if LAST_PER_KEY.contains(name) {
                let last =
                    BTreeMap::from_iter(records.into_iter().map(|it| (it["key"].to_string(), it)));
                records = last.into_values().filter(|it| !it["value"].is_null()).collect();
            } else if ORDERED_PER_KEY.contains(name) {
                records.sort_by_key(|record| record["key"].to_string());
            }
            self.0.insert(format!("topic {name}"), certain_part(name, records));
        }
    }

    pub fn without(&self, app: &str) -> Self {
        let others = self.0.iter().filter(|(name, _)| !name.contains(&format!(" {app}.")));
        Self(others.map(|(name, records)| (name.clone(), records.clone())).collect())
    }

    /// Fails with the first difference in each topic and store.
    #[track_caller]
    pub fn assert_equal(&self, unbroken: &Self) {
        assert_eq!(Vec::from_iter(self.0.keys()), Vec::from_iter(unbroken.0.keys()));
        assert!(
            self.0.contains_key("topic shop.totals") && self.0.contains_key("store shop.totals")
        );
        let mut differences = Vec::new();
        for ((name, found), expected) in self.0.iter().zip(unbroken.0.values()) {
            let mut indices = 0..found.len().max(expected.len());
            if let Some(index) = indices.find(|&index| found.get(index) != expected.get(index)) {
                let [found, expected] = [found, expected].map(|all| json!(all.get(index)));
                differences.push(format!(
                    "{name}, at {index}:\n  upgraded {found}\n  unbroken {expected}"
                ));
            }
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }
}

/// Leaves out of each record or row what may differ between two correct runs.
fn certain_part(name: &str, mut records: Vec<Value>) -> Vec<Value> {
    for record in records.iter_mut().map(|record| record.as_object_mut().unwrap()) {
        // On Kafka, transaction markers take up offsets too.
        record.remove("offset");
        if LAST_PER_KEY.contains(&name) || WALL_CLOCK.contains(&name) {
            record.remove("timestamp");
        }
        if name == "ledger.letters" {
            let kept = ["weir-step", "weir-version", "weir-timestamp"];
            record["headers"] = kept.map(|header| record["headers"][header].clone()).into();
        }
    }
    records
}
