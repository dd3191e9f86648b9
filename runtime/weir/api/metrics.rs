//! Renders a node's metrics for Prometheus, from the applications' status at each scrape. `docs/api.md` lists
//! the metrics.

use std::fmt::Error;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use indexmap::IndexMap;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::{self, Registry};

use weir_engine::node::{AppStatus, State};
use weir_engine::task::Setup;
use weir_sandbox::Metric;

use super::lag::Lags;
use super::{ApiError, Status};

/// The names and values of labels. Every value is a name that Weir has checked, so none needs escaping.
pub type Labels = Vec<(&'static str, String)>;
type Series = (Labels, Box<dyn registry::Metric>);

/// The metrics of one scrape, while they are being collected.
#[derive(Debug, Default)]
pub struct Scrape {
    /// The series of each metric, by the metric's name and help. No list is empty.
    families: IndexMap<(&'static str, &'static str), Vec<Series>>,
    /// The labels of the application or tenant whose metrics are being added. Each new series gets them.
    pub owner: Labels,
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> Result<(), Error> {
        for ((name, help), series) in &self.families {
            let mut family =
                encoder.encode_descriptor(name, help, None, series[0].1.metric_type())?;
            for (labels, metric) in series {
                metric.encode(family.encode_family(labels)?)?;
            }
        }
        Ok(())
    }
}

impl Scrape {
    fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: Labels,
        metric: impl registry::Metric,
    ) {
        let labels = [self.owner.clone(), labels].concat();
        self.families.entry((name, help)).or_default().push((labels, Box::new(metric)));
    }

    pub fn counters(
        &mut self,
        name: &'static str,
        help: &'static str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        for (labels, value) in values {
            self.add(name, help, labels, ConstCounter::new(value));
        }
    }

    pub fn gauges(
        &mut self,
        name: &'static str,
        help: &'static str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        for (labels, value) in values {
            self.add(name, help, labels, ConstGauge::new(value));
        }
    }

    pub fn finish(self) -> Result<Response, ApiError> {
        let mut registry = Registry::with_prefix("weir");
        let mut text = String::new();
        registry.register_collector(Box::new(self));
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .map_err(|error| ApiError::internal(error.into()))?;
        let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        Ok(([(header::CONTENT_TYPE, kind)], text).into_response())
    }

    pub fn add_status(&mut self, status: &Status) {
        let Status { counts, tasks, .. } = status;
        for (name, help, count) in [
            ("records_read", "Records of sources", counts.read),
            ("records_written", "Records to sinks", counts.written),
            ("records_late", "Records that came too late, and are kept in a topic", counts.late),
            ("records_failed", "Records and timers skipped or dead-lettered", counts.failed),
            ("rebalances", "Assignments from the group", status.rebalances),
        ] {
            self.add(name, help, Vec::new(), ConstCounter::new(count));
        }
        let states =
            State::ALL.map(|state| (label("state", state), f64::from(state == status.state)));
        self.gauges("state", "1 for the state that the application is in", states);

        let watermarks = tasks
            .iter()
            .filter_map(|task| Some((label("task", &task.id), task.clock? as f64 / 1000.0)));
        self.gauges("clock_seconds", "A task's watermark", watermarks);
        let restores = || {
            tasks.iter().filter_map(|task| Some((label("task", &task.id), task.restored.as_ref()?)))
        };
        let done = restores().map(|(task, restored)| (task, restored.done as f64));
        self.gauges("restore_done_records", "Offsets that a restore has replayed", done);
        let left =
            restores().map(|(task, restored)| (task, (restored.total - restored.done) as f64));
        self.gauges("restore_remaining_records", "Offsets that a restore has yet to replay", left);
    }

    pub fn add_lags(&mut self, lags: Option<Lags>) {
        let Some(Lags { inputs, standbys, measured_at }) = lags else { return };
        let inputs = inputs.into_iter().map(|(at, lag)| {
            ([label("topic", at.topic), label("partition", at.partition)].concat(), lag as f64)
        });
        self.gauges("lag_records", "Offsets of an input that are not committed", inputs);
        let standbys = standbys.into_iter().map(|(task, lag)| (label("task", task), lag as f64));
        self.gauges("standby_lag_records", "Offsets that a standby has yet to replay", standbys);
        let age = [(Vec::new(), measured_at.elapsed().as_secs_f64())];
        self.gauges("lag_age_seconds", "Time since the lags were measured", age);
    }

    pub fn add_app_status(&mut self, app_status: &AppStatus) {
        let help = "Commits that were aborted, or of unknown outcome";
        self.add("commits_failed", help, Vec::new(), ConstCounter::new(app_status.failed_commits));
        self.add(
            "commit_seconds",
            "Time to make a commit",
            Vec::new(),
            app_status.commit_seconds.clone(),
        );
        let help = "From a sample of outputs' timestamps to their commit";
        self.add(
            "end_to_end_latency_seconds",
            help,
            Vec::new(),
            app_status.latency_seconds.clone(),
        );
        let mut counters = Vec::new();
        let mut gauges = Vec::new();
        for (name, metric) in &app_status.counts.metrics {
            let Some((step, name)) = name.split_once('.') else { continue };
            let labels = [label("step", step), label("name", name)].concat();
            match *metric {
                Metric::Counter(count) => counters.push((labels, count as f64)),
                Metric::Gauge(value) => gauges.push((labels, value)),
            }
        }
        self.counters("guest_counter", "A counter of a guest's own", counters);
        self.gauges("guest_gauge", "A gauge of a guest's own", gauges);
        if let Some(setup) = &app_status.setup {
            self.add_steps(setup, app_status);
        }
    }

    fn add_steps(&mut self, setup: &Setup, app_status: &AppStatus) {
        let usage = || setup.usage.iter().map(|(step, usage)| (label("step", step), usage));
        let cpu = usage().map(|(step, usage)| (step, usage.cpu().as_secs_f64()));
        self.counters("guest_cpu_seconds", "CPU time in a step's guests", cpu);
        let memory = usage().map(|(step, usage)| (step, usage.memory() as f64));
        self.gauges("guest_memory_bytes", "Memory of a step's guests", memory);

        let mut sizes = Vec::new();
        for (id, open) in &app_status.tasks {
            for (changelog, shard) in open.iter().flat_map(|open| &open.shards) {
                let name = store_name(changelog, &setup.plan.group);
                sizes.push((
                    [label("store", name), label("task", id)].concat(),
                    shard.size() as f64,
                ));
            }
        }
        let globals = setup.globals.iter();
        sizes.extend(
            globals.map(|table| (label("store", &table.input.name), table.shard.size() as f64)),
        );
        self.gauges("store_bytes", "A store's size on disk, as of the last flush", sizes);
    }
}

/// The store's name within the name of its changelog, which is `GROUP.STORE[.GENERATION].changelog`.
fn store_name<'a>(changelog: &'a str, group: &str) -> &'a str {
    let name = changelog[group.len() + 1..].trim_end_matches(".changelog");
    match name.rsplit_once('.') {
        Some((store, generation)) if generation.parse::<u32>().is_ok() => store,
        _ => name,
    }
}

pub fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}
