//! Binds steps to their processors, and decides where keys must hold and where to repartition.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use toml::Spanned;

use super::graph::{Graph, Stream};
use super::manifest::{self, Document, Manifest};
use super::plan::{Input, InputKind, OnError, Process, Source};
use super::problem::Problem;
use super::values::FieldName;
use crate::format::Extractor;
use crate::log::INTERNAL_PREFIX;
use crate::record::time::millis;
use crate::sandbox::{Function, StepConfig};

const DEFAULT_IDLE: Duration = Duration::from_secs(30);

/// The tenant of an application that runs on its own.
const TENANT: &str = "default";

fn process<'a>(
    document: &Document,
    name: &str,
    step: &manifest::Step,
    functions: impl Fn(&str) -> &'a [Function],
) -> Result<Option<Process>, Problem> {
    let (Some(wanted), Some(component)) = (&step.process, document.component_of(step)) else {
        return Ok(None);
    };
    let processors =
        || functions(component.get_ref()).iter().filter(|function| function.is_processor);
    let function =
        processors().find(|function| &function.name == wanted.get_ref()).ok_or_else(|| {
            Problem::at(wanted, format!("{component} has no processor named `{wanted}`"))
                .suggest(wanted.get_ref(), processors().map(|function| function.name.as_str()))
        })?;

    Ok(Some(Process {
        component: component.get_ref().clone(),
        function: function.name.clone(),
        config: Arc::new(StepConfig {
            step: name.to_owned(),
            json: to_json(&toml::Value::Table(step.config.clone())).to_string(),
            sources: step.sources(),
            stores: step.stores.0.keys().map(|name| name.0.clone()).collect(),
            outputs: step.outputs.iter().map(|name| name.0.clone()).collect(),
            has_timers: function.has_timers,
        }),
        limits: document.limits_of(step),
        ttls: step.stores.0.values().map(|store| store.ttl.map(|ttl| ttl.0)).collect(),
        keyed_by: vec![None; step.outputs.len() + 1],
    }))
}

/// Date-times become strings, which serde would not make them.
fn to_json(value: &toml::Value) -> serde_json::Value {
    match value {
        toml::Value::Datetime(moment) => moment.to_string().into(),
        toml::Value::Array(items) => items.iter().map(to_json).collect(),
        toml::Value::Table(table) => {
            table.iter().map(|(key, value)| (key, to_json(value))).collect()
        }
        scalar => serde_json::json!(scalar),
    }
}

pub(super) struct Planner<'a> {
    pub document: &'a Document,
    pub graph: &'a Graph,
    pub group: String,
    /// By step.
    pub processes: Vec<Option<Process>>,
    /// The steps that read through a repartition.
    pub repartitioned: BTreeSet<usize>,
}

impl<'a> Planner<'a> {
    pub fn new<'f>(
        manifest: &'a Manifest,
        functions: impl Fn(&str) -> &'f [Function],
    ) -> Result<Self, Problem> {
        let (document, graph) = (&manifest.document, &manifest.graph);
        let steps = document.step.iter();
        let processes =
            steps.map(|(name, step)| process(document, &name.get_ref().0, step, &functions));
        let mut planner = Self {
            document,
            graph,
            group: format!("{INTERNAL_PREFIX}{TENANT}.{}", document.name.get_ref().0),
            processes: processes.collect::<Result<_, _>>()?,
            repartitioned: BTreeSet::new(),
        };
        planner.forbid_new_keys();
        planner.choose_repartitions();
        Ok(planner)
    }

    pub fn name(&self, step: usize) -> String {
        self.document.step.keys()[step].get_ref().0.clone()
    }

    pub fn topic(&self, step: usize, kind: &str) -> String {
        format!("{}.{}.{kind}", self.group, self.name(step))
    }

    pub fn has_state(&self, step: usize) -> bool {
        self.processes[step].as_ref().is_some_and(Process::has_state)
    }

    pub fn step_policy(&self, step: usize) -> OnError {
        self.policy(self.document.step[step].on_error.as_ref())
    }

    pub fn policy(&self, own: Option<&Spanned<OnError>>) -> OnError {
        own.or(self.document.on_error.as_ref())
            .map(|policy| policy.get_ref().clone())
            .unwrap_or_default()
    }

    /// Marks the outputs whose keys reach a step with state, on steps that do not declare `rekeys`.
    fn forbid_new_keys(&mut self) {
        let mut keyed_by: HashMap<Stream, usize> = HashMap::new();
        for &step in self.graph.order.iter().rev() {
            let settings = &self.document.step[step];
            let outputs = (0..=settings.outputs.len()).map(|output| Stream::Step { step, output });
            let readers: Vec<_> = outputs
                .map(|stream| keyed_by.get(&stream).copied().filter(|_| !settings.rekeys))
                .collect();
            let keyed =
                self.has_state(step).then_some(step).or(readers.iter().find_map(|reader| *reader));
            if let Some(keyed) = keyed {
                keyed_by.extend(self.graph.steps[step].iter().map(|&stream| (stream, keyed)));
            }
            let names = readers.iter().map(|reader| reader.map(|step| self.name(step))).collect();
            if let Some(process) = &mut self.processes[step] {
                process.keyed_by = names;
            }
        }
    }

    /// A new key repartitions before the next step that has state, and no sooner.
    fn choose_repartitions(&mut self) {
        let mut rekeyed = vec![false; self.graph.steps.len()];
        for &step in &self.graph.order {
            let reads_new_keys = self.graph.steps[step].iter().any(|stream| match *stream {
                Stream::Source(source) => self.document.source[source].key.is_some(),
                Stream::Step { step, .. } => rekeyed[step],
            });
            let settings = &self.document.step[step];
            let repartitioned = settings.repartition || (reads_new_keys && self.has_state(step));
            if repartitioned {
                self.repartitioned.insert(step);
            }
            rekeyed[step] = settings.rekeys || (reads_new_keys && !repartitioned);
        }
    }

    pub fn source(&self, index: usize) -> Input {
        let source = &self.document.source[index];
        let field =
            |field: &Option<Spanned<FieldName>>| field.as_ref().map(|f| f.get_ref().0.clone());
        Input {
            name: self.document.source.keys()[index].get_ref().0.clone(),
            topic: source.topic.get_ref().0.clone(),
            on_error: self.policy(source.on_error.as_ref()),
            kind: InputKind::Source(Source {
                format: source.format,
                extractor: (source.key.is_some() || source.time.is_some())
                    .then(|| Extractor::new(field(&source.key), field(&source.time))),
                watermark_delay: source.watermark_delay.map_or(0, |delay| millis(delay.0)),
                max_future: source.max_future.map(|future| millis(future.0)),
                idle: millis(
                    source.idle.or(self.document.idle).map_or(DEFAULT_IDLE, |idle| idle.0),
                ),
                start: source.start.clone(),
            }),
        }
    }
}
