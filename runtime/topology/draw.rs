//! A plan as `weir check` shows it, to people and to programs.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde_json::{Value, json};

use super::operations::*;
use super::plan::{Input, Node, OnError, Plan, Subtopology, TableRef};
use super::windows::Windows;
use crate::record::time::Millis;

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ({}, group {})", self.name, self.guarantee, self.group)?;
        for global in &self.globals {
            writeln!(f, "\nglobal {} <- topic {}", label(global), global.topic)?;
        }
        for (index, subtopology) in self.subtopologies.iter().enumerate() {
            writeln!(f, "\nsubtopology {index}")?;
            for input in &subtopology.inputs {
                writeln!(f, "  {} <- topic {}", label(input), input.topic)?;
            }
            for step in subtopology.nodes.chunk_by(goes_on) {
                self.draw_step(f, subtopology, step)?;
            }
        }
        Ok(())
    }
}

/// Whether two nodes are drawn as one step.
fn goes_on(node: &Node, next: &Node) -> bool {
    node.name == next.name
        && !next.outputs.is_empty()
        && !matches!(next.kind, NodeKind::Encode { .. })
        && next.from.iter().all(|stream| node.outputs.contains(stream))
}

fn label(input: &Input) -> String {
    match input.source() {
        Some(source) => {
            format!("{} {} ({})", input.noun(), input.name, source.coding.value.encoding)
        }
        None => "repartition".to_owned(),
    }
}

fn period(millis: Millis) -> impl Display {
    humantime::format_duration(Duration::from_millis(millis.unsigned_abs()))
}

fn lower(word: impl fmt::Debug) -> String {
    format!("{word:?}").to_lowercase()
}

impl Plan {
    fn draw_step(
        &self,
        f: &mut Formatter<'_>,
        subtopology: &Subtopology,
        nodes: &[Node],
    ) -> fmt::Result {
        let Node { name, from, kind, on_error, .. } = &nodes[0];
        let from = subtopology.names(from).join(" + ");
        match kind {
            NodeKind::Sink(sink) => {
                return writeln!(f, "  sink {name} <- {from} -> topic {}", sink.topic);
            }
            NodeKind::Repartition { topic, .. } => {
                return writeln!(f, "  repartition <- {from} -> topic {topic}");
            }
            NodeKind::Table(_) => writeln!(f, "  table {name} <- {from}")?,
            NodeKind::Encode { .. } => writeln!(f, "  encoder {name} <- {from}")?,
            _ => writeln!(f, "  step {name} <- {from}")?,
        }
        for line in nodes.iter().flat_map(|node| self.details(subtopology, node)) {
            writeln!(f, "      {line}")?;
        }
        match on_error {
            OnError::Stop => Ok(()),
            OnError::Skip => writeln!(f, "      on error skip"),
            OnError::DeadLetter(topic) => writeln!(f, "      on error -> topic {}", topic.0),
        }
    }

    pub(super) fn details(&self, subtopology: &Subtopology, node: &Node) -> Vec<String> {
        let mut lines = Vec::new();
        let mut setting = |name: &str, millis: Option<Millis>| {
            lines.extend(millis.map(|millis| format!("{name} {}", period(millis))));
        };
        let store = [format!("store {}", node.name)];
        let main = match &node.kind {
            NodeKind::Merge | NodeKind::Sink(_) | NodeKind::Repartition { .. } => Vec::new(),
            NodeKind::Transform(transform) => {
                transform.summary.iter().map(|line| line.replace(char::is_control, " ")).collect()
            }
            NodeKind::Explode(explode) => {
                vec![format!("explode {}", explode.names.join(", ").replace(char::is_control, " "))]
            }
            NodeKind::Encode { coding, .. } => {
                vec![format!(
                    "encode keys as {}, and values as {}",
                    coding.key.encoding, coding.value.encoding
                )]
            }
            NodeKind::Process(process) => describe_process(node, process),
            NodeKind::Table(Table { retention, .. }) => {
                setting("ttl", retention.ttl);
                setting("history", retention.history);
                store.into()
            }
            NodeKind::Aggregate(aggregate) => {
                setting("grace", aggregate.windows.map(|_| aggregate.grace));
                setting("ttl", aggregate.ttl);
                [&describe_aggregate(aggregate)[..], &store].concat()
            }
            NodeKind::RateLimit(limit) => vec![format!("emit every {}", period(*limit))],
            NodeKind::Lookup(lookup) => {
                setting("grace", lookup.grace);
                vec![format!("{} join, by lookup", lower(lookup.join.kind))]
            }
            NodeKind::StreamJoin(StreamJoin { join, reach: [after, before], grace, .. }) => {
                setting("grace", Some(*grace));
                let (kind, before, after) = (lower(join.kind), period(*before), period(*after));
                vec![format!("{kind} join of streams, {before} before and {after} after")]
            }
            NodeKind::TableJoin { join, .. } => {
                vec![format!("{} join of tables", lower(join.kind))]
            }
            NodeKind::Subscribe(_) => vec!["ask by foreign key".to_owned()],
            NodeKind::Respond => vec!["answer by foreign key".to_owned()],
            NodeKind::Resolve(foreign) => {
                vec![format!("{} join by foreign key", lower(foreign.join.kind))]
            }
        };
        lines.splice(..0, main);
        lines.extend(self.tables(subtopology, node).map(|table| format!("reads table {table}")));
        lines.extend(
            subtopology.names(&node.seeds).iter().map(|_| "seeded from a topic".to_owned()),
        );
        lines.extend(node.changelog.iter().map(|changelog| format!("changelog {changelog}")));
        lines
    }

    fn tables<'a>(
        &'a self,
        subtopology: &'a Subtopology,
        node: &'a Node,
    ) -> impl Iterator<Item = &'a str> {
        node.tables.iter().map(|table| match *table {
            TableRef::Node(node) => subtopology.nodes[node].name.as_str(),
            TableRef::Global(global) => self.globals[global].name.as_str(),
        })
    }

    pub fn to_json(&self) -> Value {
        let input = |input: &Input| {
            let kind = input.source().map_or("repartition", |_| input.noun());
            json!({"name": input.name, "kind": kind, "topic": input.topic})
        };
        let subtopologies = self.subtopologies.iter().map(|subtopology| {
            let nodes = subtopology.nodes.iter().map(|node| self.node_json(subtopology, node));
            json!({"inputs": Value::from_iter(subtopology.inputs.iter().map(input)), "nodes": Value::from_iter(nodes)})
        });
        json!({
            "name": self.name,
            "group": self.group,
            "guarantee": self.guarantee.to_string(),
            "globals": Value::from_iter(self.globals.iter().map(input)),
            "subtopologies": Value::from_iter(subtopologies),
        })
    }

    fn node_json(&self, subtopology: &Subtopology, node: &Node) -> Value {
        let kind = match &node.kind {
            NodeKind::Merge => "merge",
            NodeKind::Transform(_) => "transform",
            NodeKind::Explode(_) => "explode",
            NodeKind::Encode { .. } => "encode",
            NodeKind::Process(_) => "process",
            NodeKind::Table(_) => "table",
            NodeKind::Aggregate(_) => "aggregate",
            NodeKind::RateLimit(_) => "rate-limit",
            NodeKind::Lookup(_)
            | NodeKind::StreamJoin(_)
            | NodeKind::TableJoin { .. }
            | NodeKind::Resolve(_) => "join",
            NodeKind::Subscribe(_) => "subscribe",
            NodeKind::Respond => "respond",
            NodeKind::Sink(_) => "sink",
            NodeKind::Repartition { .. } => "repartition",
        };
        let mut json =
            json!({"name": node.name, "kind": kind, "from": subtopology.names(&node.from)});
        match (&node.kind, &node.guest) {
            (NodeKind::Sink(Sink { topic, .. }) | NodeKind::Repartition { topic, .. }, _) => {
                json["topic"] = json!(topic);
                return json;
            }
            (NodeKind::Process(process), Some(guest)) => {
                json["component"] = json!(guest.component);
                json["function"] = json!(process.function);
                json["stores"] = json!(guest.config.stores[..process.ttls.len()]);
                json["outputs"] = json!(guest.config.outputs);
                json["timers"] = json!(guest.config.has_timers);
            }
            _ => {}
        }
        json["tables"] = self.tables(subtopology, node).collect();
        json["changelog"] = json!(node.changelog);
        json
    }
}

fn describe_process(node: &Node, process: &Process) -> Vec<String> {
    let Some(guest) = &node.guest else { return Vec::new() };
    let mut lines = vec![format!("process {} of {}", process.function, guest.component)];
    for (store, ttl) in guest.config.stores.iter().zip(&process.ttls) {
        let ttl = ttl.map(|ttl| format!(" (ttl {})", humantime::format_duration(ttl)));
        lines.push(format!("store {store}{}", ttl.unwrap_or_default()));
    }
    lines.extend(guest.config.has_timers.then(|| "timers".to_owned()));
    lines
}

fn describe_aggregate(aggregate: &Aggregate) -> [String; 2] {
    let calls = Vec::from_iter(aggregate.aggregation.calls().iter().map(|call| call.id.as_str()));
    let windows = match aggregate.windows {
        None => String::new(),
        Some(Windows::Fixed { grid, .. }) if grid.size == grid.advance => {
            format!(" in tumbling windows of {}", period(grid.size))
        }
        Some(Windows::Fixed { grid, .. }) => {
            format!(" in hopping windows of {} every {}", period(grid.size), period(grid.advance))
        }
        Some(Windows::Sliding { difference }) => {
            format!(" in sliding windows of {}", period(difference))
        }
        Some(Windows::Session { gap, .. }) => format!(" in sessions with a gap of {}", period(gap)),
    };
    let emit = match aggregate.emit {
        Emit::PerCommit => "per commit".to_owned(),
        Emit::Panes(trigger) => format!("{} panes", lower(trigger.mode)),
        other => lower(other),
    };
    [format!("aggregate {}{windows}", calls.join(", ")), format!("emit {emit}")]
}

impl Subtopology {
    fn names(&self, streams: &[usize]) -> Vec<String> {
        let name = |&stream: &usize| {
            let Some(writer) = self.writer(stream).map(|writer| &self.nodes[writer]) else {
                let input = &self.inputs[stream];
                return input.source().map_or("repartition", |_| &input.name).to_owned();
            };
            match (stream - writer.outputs.start, &writer.kind, &writer.guest) {
                (0, ..) | (_, NodeKind::Table(_), _) => writer.name.clone(),
                (output, NodeKind::Process(_), Some(guest)) => {
                    format!("{}.{}", writer.name, guest.config.outputs[output - 1])
                }
                _ => format!("late records of {}", writer.name),
            }
        };
        streams.iter().map(name).collect()
    }
}
