//! A node's metrics, read off its board at each scrape. docs/api.md lists them.

use std::fmt::{Debug, Error};
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::EncodeMetric;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::{TypedMetric, counter, gauge};
use prometheus_client::registry::Registry;

use super::{Served, Status};
use crate::node::{Board, State};
use crate::sandbox::Metric;
use crate::task::Setup;

type Counter = counter::Counter<f64, AtomicU64>;
type Gauge = gauge::Gauge<f64, AtomicU64>;

/// Every value is a name that Weir has checked, so none needs escaping.
type Labels = Vec<(&'static str, String)>;

struct Scrape(Registry);

impl Scrape {
    fn add<M: EncodeMetric + TypedMetric + Default + Debug + Send + Sync + 'static>(
        &mut self,
        (name, help): (&str, &str),
        values: impl IntoIterator<Item = (Labels, f64)>,
        set: fn(&M, f64) -> f64,
    ) {
        let family = Family::<Labels, M>::default();
        for (labels, value) in values {
            set(&family.get_or_create(&labels), value);
        }
        self.0.register(name, help, family);
    }

    fn counters(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.add((name, help), values, Counter::inc_by);
    }

    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        self.add((name, help), values, Gauge::set);
    }

    fn of_status(&mut self, status: &Status) {
        let Status { counts, tasks, standbys, .. } = status;
        for (name, help, count) in [
            ("records_read", "Records of sources", counts.read),
            ("records_written", "Records to sinks", counts.written),
            ("records_late", "Records dropped for coming too late", counts.late),
            ("records_failed", "Records and timers skipped or dead-lettered", counts.failed),
            ("rebalances", "Assignments from the group", status.rebalances),
        ] {
            self.0.register(name, help, counter::ConstCounter::new(count));
        }
        let states =
            State::ALL.map(|state| (label("state", state), f64::from(state == status.state)));
        self.gauges("state", "1 for the state that the application is in", states);

        let lags = tasks.iter().flat_map(|task| &task.inputs).filter_map(|input| {
            Some((
                [label("topic", &input.topic), label("partition", input.partition)].concat(),
                input.lag()? as f64,
            ))
        });
        self.gauges("lag_records", "Offsets of an input that are not committed", lags);
        let clocks = tasks
            .iter()
            .filter_map(|task| Some((label("task", &task.id), task.clock? as f64 / 1000.0)));
        self.gauges("clock_seconds", "A task's event time", clocks);
        let restores = || {
            tasks.iter().filter_map(|task| Some((label("task", &task.id), task.restored.as_ref()?)))
        };
        let done = restores().map(|(task, restored)| (task, restored.done as f64));
        self.gauges("restore_done_records", "Offsets that a restore has replayed", done);
        let left =
            restores().map(|(task, restored)| (task, (restored.total - restored.done) as f64));
        self.gauges("restore_remaining_records", "Offsets that a restore has yet to replay", left);
        let lags = standbys
            .iter()
            .filter_map(|standby| Some((label("task", &standby.id), standby.lag? as f64)));
        self.gauges("standby_lag_records", "Offsets that a standby has yet to replay", lags);
    }

    fn of_board(&mut self, board: &Board) {
        let failed = counter::ConstCounter::new(board.failed_commits);
        self.0.register(
            "commits_failed",
            "Commits that were aborted, or of unknown outcome",
            failed,
        );
        self.0.register("commit_seconds", "Time to make a commit", board.commit_seconds.clone());
        let help = "From a sample of outputs' timestamps to their commit";
        self.0.register("end_to_end_latency_seconds", help, board.latency_seconds.clone());

        let own = board.counts.metrics.iter().filter_map(|(name, metric)| {
            let (step, name) = name.split_once('.')?;
            Some(([label("step", step), label("name", name)].concat(), *metric))
        });
        let (mut counters, mut gauges) = (Vec::new(), Vec::new());
        own.for_each(|(labels, metric)| match metric {
            Metric::Counter(count) => counters.push((labels, count as f64)),
            Metric::Gauge(value) => gauges.push((labels, value)),
        });
        self.counters("guest_counter", "A counter of a guest's own", counters);
        self.gauges("guest_gauge", "A gauge of a guest's own", gauges);
        board.setup.iter().for_each(|setup| self.of_steps(setup, board));
    }

    fn of_steps(&mut self, setup: &Setup, board: &Board) {
        let usage = || setup.usage.iter().map(|(step, usage)| (label("step", step), usage));
        let cpu = usage().map(|(step, usage)| (step, usage.cpu().as_secs_f64()));
        self.counters("guest_cpu_seconds", "CPU time in a step's guests", cpu);
        let memory = usage().map(|(step, usage)| (step, usage.memory() as f64));
        self.gauges("guest_memory_bytes", "Memory of a step's guests", memory);

        let mut sizes = Vec::new();
        for (id, open) in &board.tasks {
            for (changelog, shard) in open.iter().flat_map(|open| &open.shards) {
                let name = changelog[setup.plan.group.len() + 1..].trim_end_matches(".changelog");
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

fn label(name: &'static str, value: impl ToString) -> Labels {
    vec![(name, value.to_string())]
}

impl Served {
    pub(super) fn metrics(&self) -> Result<String, Error> {
        let labels = [("app".into(), self.name.clone().into())].into_iter();
        let mut scrape = Scrape(Registry::with_prefix_and_labels("weir", labels));
        scrape.of_status(&self.status(true));
        scrape.of_board(&self.control.board.lock());
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &scrape.0).map(|()| text)
    }
}
