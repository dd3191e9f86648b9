//! Inserts repartitions, and cuts the graph at them into subtopologies.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use toml::Spanned;

use super::graph::{Graph, Stream};
use super::manifest::{self, Document, Manifest};
use super::plan::*;
use super::problem::{Invalid, Problem};
use crate::format::Extractor;
use crate::log::INTERNAL_PREFIX;
use crate::record::time::millis;
use crate::sandbox::{Function, StepConfig};

const DEFAULT_IDLE: Duration = Duration::from_secs(30);

/// The tenant of an application that runs on its own.
const TENANT: &str = "default";

impl Plan {
    /// Plans a manifest, given the functions that each of its component files has.
    pub fn new<'a>(
        manifest: &Manifest,
        functions: impl Fn(&str) -> &'a [Function],
    ) -> Result<Self, Invalid> {
        let (document, graph) = (&manifest.document, &manifest.graph);
        let processes = document
            .step
            .iter()
            .map(|(name, step)| process(document, &name.get_ref().0, step, &functions));
        let processes = processes.collect::<Result<_, _>>().map_err(|p| manifest.show(&p))?;
        let name = document.name.get_ref().0.clone();
        let group = format!("{INTERNAL_PREFIX}{TENANT}.{name}");
        let mut planner =
            Planner { document, graph, group, processes, repartitioned: BTreeSet::new() };
        planner.forbid_new_keys();
        planner.choose_repartitions();
        let subtopologies = planner.cut();
        Ok(Self { name, group: planner.group, guarantee: document.guarantee, subtopologies })
    }
}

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

struct Planner<'a> {
    document: &'a Document,
    graph: &'a Graph,
    group: String,
    /// By step.
    processes: Vec<Option<Process>>,
    /// The steps that read through a repartition.
    repartitioned: BTreeSet<usize>,
}

/// A part of the graph that belongs to exactly one subtopology.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Source(usize),
    Step(usize),
    /// The sending end of the repartition before a step.
    Sender(usize),
    Sink(usize),
}

impl From<Stream> for Part {
    fn from(stream: Stream) -> Self {
        match stream {
            Stream::Source(source) => Self::Source(source),
            Stream::Step { step, .. } => Self::Step(step),
        }
    }
}

impl Planner<'_> {
    fn name(&self, step: usize) -> String {
        self.document.step.keys()[step].get_ref().0.clone()
    }

    fn topic(&self, step: usize, kind: &str) -> String {
        format!("{}.{}.{kind}", self.group, self.name(step))
    }

    fn has_state(&self, step: usize) -> bool {
        self.processes[step].as_ref().is_some_and(Process::has_state)
    }

    fn on_error(&self, own: Option<&Spanned<OnError>>) -> OnError {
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

    /// Every part, each after all that it reads, with the number of its subtopology.
    fn group_parts(&self) -> IndexMap<Part, usize> {
        let mut reading: Vec<(Part, &[Stream])> =
            (0..self.document.source.len()).map(|source| (Part::Source(source), &[][..])).collect();
        for &step in &self.graph.order {
            let from = &self.graph.steps[step][..];
            if self.repartitioned.contains(&step) {
                reading.extend([(Part::Sender(step), from), (Part::Step(step), &[])]);
            } else {
                reading.push((Part::Step(step), from));
            }
        }
        reading.extend(
            self.graph.sinks.iter().enumerate().map(|(n, from)| (Part::Sink(n), &from[..])),
        );

        let mut groups: IndexMap<Part, usize> = IndexMap::new();
        for (part, from) in reading {
            let joined: BTreeSet<_> =
                from.iter().map(|&stream| groups[&Part::from(stream)]).collect();
            let group = joined.first().copied().unwrap_or(groups.len());
            groups.values_mut().filter(|old| joined.contains(old)).for_each(|old| *old = group);
            groups.insert(part, group);
        }
        let numbers: BTreeSet<_> = groups.values().copied().collect();
        groups.values_mut().for_each(|group| *group = numbers.range(..*group).count());
        groups
    }

    fn cut(&self) -> Vec<Subtopology> {
        let groups = self.group_parts();
        let count = groups.values().max().map_or(0, |last| last + 1);
        (0..count).map(|group| self.subtopology(&groups, group)).collect()
    }

    fn subtopology(&self, groups: &IndexMap<Part, usize>, group: usize) -> Subtopology {
        let parts = || groups.iter().filter(|&(_, &other)| other == group).map(|(&part, _)| part);
        let mut built = Subtopology::default();
        let mut streams = HashMap::new();
        let mut repartitions = HashMap::new();
        for part in parts() {
            match part {
                Part::Source(source) => {
                    streams.insert(Stream::Source(source), built.inputs.len());
                    built.inputs.push(self.source(source));
                }
                Part::Step(step) if self.repartitioned.contains(&step) => {
                    repartitions.insert(step, built.inputs.len());
                    let sender = groups[&Part::Sender(step)];
                    let is_node = |part: &Part| !matches!(part, Part::Source(_));
                    let reader = parts().filter(is_node).take_while(|&other| other != part).count();
                    built.inputs.push(Input {
                        name: self.name(step),
                        topic: self.topic(step, "repartition"),
                        on_error: self.on_error(self.document.step[step].on_error.as_ref()),
                        kind: InputKind::Repartition {
                            sender,
                            reader,
                            feedback: self.feeds(groups, group, sender),
                            sources: self.document.step[step].sources(),
                        },
                    });
                }
                _ => {}
            }
        }
        built.streams = built.inputs.len();
        for part in parts() {
            let numbers =
                |from: &[Stream]| from.iter().map(|stream| streams[stream]).collect::<Vec<_>>();
            match part {
                Part::Source(_) => {}
                Part::Sender(step) => {
                    let kind = NodeKind::Repartition {
                        topic: self.topic(step, "repartition"),
                        sources: self.document.step[step].sources(),
                    };
                    let on_error = self.on_error(self.document.step[step].on_error.as_ref());
                    built.add(self.name(step), numbers(&self.graph.steps[step]), 0, on_error, kind);
                }
                Part::Step(step) => {
                    let settings = &self.document.step[step];
                    let input = repartitions.get(&step);
                    let from = input
                        .map_or_else(|| numbers(&self.graph.steps[step]), |&input| vec![input]);
                    let kind =
                        self.processes[step].clone().map_or(NodeKind::Merge, NodeKind::Process);
                    let on_error = self.on_error(settings.on_error.as_ref());
                    let node = built.add(
                        self.name(step),
                        from,
                        settings.outputs.len() + 1,
                        on_error,
                        kind,
                    );
                    node.changelog = (self.has_state(step) || input.is_some())
                        .then(|| self.topic(step, "changelog"));
                    let outputs = node.outputs.clone().enumerate();
                    streams.extend(
                        outputs.map(|(output, number)| (Stream::Step { step, output }, number)),
                    );
                }
                Part::Sink(sink) => {
                    let settings = &self.document.sink[sink];
                    let topic = settings.topic.get_ref().0.clone();
                    let same_topic = |node: &Node| matches!(&node.kind, NodeKind::Sink { topic: t, .. } if *t == topic);
                    let twin =
                        built.nodes.iter().position(same_topic).map(|at| built.nodes.remove(at));
                    let own = self.document.sink.keys()[sink].get_ref().0.clone();
                    let (name, mut from) = match twin {
                        Some(twin) => (format!("{}, {own}", twin.name), twin.from),
                        None => (own, Vec::new()),
                    };
                    from.extend(numbers(&self.graph.sinks[sink]));
                    built.add(
                        name,
                        from,
                        0,
                        self.on_error(None),
                        NodeKind::Sink { topic, format: settings.format },
                    );
                }
            }
        }
        built
    }

    fn source(&self, index: usize) -> Input {
        let source = &self.document.source[index];
        let field = |field: &Option<Spanned<super::values::FieldName>>| {
            field.as_ref().map(|f| f.get_ref().0.clone())
        };
        Input {
            name: self.document.source.keys()[index].get_ref().0.clone(),
            topic: source.topic.get_ref().0.clone(),
            on_error: self.on_error(source.on_error.as_ref()),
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

    /// Whether subtopology `to` is `from`, or gets records from it through repartitions.
    fn feeds(&self, groups: &IndexMap<Part, usize>, from: usize, to: usize) -> bool {
        let mut reached = BTreeSet::from([from]);
        for _ in &self.repartitioned {
            for &step in &self.repartitioned {
                if reached.contains(&groups[&Part::Sender(step)]) {
                    reached.insert(groups[&Part::Step(step)]);
                }
            }
        }
        reached.contains(&to)
    }
}

impl Subtopology {
    fn add(
        &mut self,
        name: String,
        from: Vec<usize>,
        outputs: usize,
        on_error: OnError,
        kind: NodeKind,
    ) -> &mut Node {
        let mut inputs: BTreeSet<_> =
            from.iter().copied().filter(|&stream| stream < self.inputs.len()).collect();
        let mut upstream = BTreeSet::new();
        for (index, node) in self.nodes.iter().enumerate() {
            if from.iter().any(|stream| node.outputs.contains(stream)) {
                inputs.extend(&node.inputs);
                upstream.extend(node.upstream.iter().chain([&index]));
            }
        }
        let outputs = self.streams..self.streams + outputs;
        self.streams = outputs.end;
        let (inputs, upstream) = (Vec::from_iter(inputs), Vec::from_iter(upstream));
        self.nodes.push_mut(Node {
            name,
            from,
            outputs,
            inputs,
            upstream,
            changelog: None,
            on_error,
            kind,
        })
    }
}
