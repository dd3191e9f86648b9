//! A plan as `weir check` shows it, to people and to programs.

use std::fmt::{self, Display, Formatter};

use serde_json::{Value, json};

use super::plan::{Input, Node, NodeKind, OnError, Plan, Process, Subtopology};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ({}, group {})", self.name, self.guarantee, self.group)?;
        for (index, subtopology) in self.subtopologies.iter().enumerate() {
            writeln!(f, "\nsubtopology {index}")?;
            for input in &subtopology.inputs {
                writeln!(f, "  {} <- topic {}", label(input), input.topic)?;
            }
            for node in &subtopology.nodes {
                let (name, from) = (&node.name, subtopology.names(&node.from).join(" + "));
                match &node.kind {
                    NodeKind::Merge => writeln!(f, "  step {name} <- {from}")?,
                    NodeKind::Process(process) => {
                        writeln!(f, "  step {name} <- {from}")?;
                        draw_process(f, node, process)?;
                    }
                    NodeKind::Sink { topic, .. } => {
                        writeln!(f, "  sink {name} <- {from} -> topic {topic}")?
                    }
                    NodeKind::Repartition { topic, .. } => {
                        writeln!(f, "  repartition <- {from} -> topic {topic}")?
                    }
                }
                if let Some(changelog) = &node.changelog {
                    writeln!(f, "      changelog {changelog}")?;
                }
            }
        }
        Ok(())
    }
}

fn label(input: &Input) -> String {
    match input.source() {
        Some(source) => format!("source {} ({})", input.name, source.format),
        None => "repartition".to_owned(),
    }
}

fn draw_process(f: &mut Formatter<'_>, node: &Node, process: &Process) -> fmt::Result {
    writeln!(f, "      process {} of {}", process.function, process.component)?;
    for (store, ttl) in process.config.stores.iter().zip(&process.ttls) {
        let ttl = ttl.map(|ttl| format!(" (ttl {})", humantime::format_duration(ttl)));
        writeln!(f, "      store {store}{}", ttl.unwrap_or_default())?;
    }
    if process.config.has_timers {
        writeln!(f, "      timers")?;
    }
    match &node.on_error {
        OnError::Stop => Ok(()),
        OnError::Skip => writeln!(f, "      on error skip"),
        OnError::DeadLetter(topic) => writeln!(f, "      on error -> topic {}", topic.0),
    }
}

impl Plan {
    pub fn to_json(&self) -> Value {
        let subtopologies = self.subtopologies.iter().map(|subtopology| {
            let inputs = subtopology.inputs.iter().map(|input| {
                let kind = input.source().map_or("repartition", |_| "source");
                json!({"name": input.name, "kind": kind, "topic": input.topic})
            });
            let nodes = subtopology.nodes.iter().map(|node| node_json(subtopology, node));
            json!({"inputs": Value::from_iter(inputs), "nodes": Value::from_iter(nodes)})
        });
        json!({
            "name": self.name,
            "group": self.group,
            "guarantee": self.guarantee.to_string(),
            "subtopologies": Value::from_iter(subtopologies),
        })
    }
}

fn node_json(subtopology: &Subtopology, node: &Node) -> Value {
    let (name, from) = (&node.name, subtopology.names(&node.from));
    match &node.kind {
        NodeKind::Merge => {
            json!({"name": name, "kind": "merge", "from": from, "changelog": node.changelog})
        }
        NodeKind::Process(process) => json!({
            "name": name,
            "kind": "process",
            "from": from,
            "changelog": node.changelog,
            "component": process.component,
            "function": process.function,
            "stores": process.config.stores,
            "outputs": process.config.outputs,
            "timers": process.config.has_timers,
        }),
        NodeKind::Sink { topic, .. } => {
            json!({"name": name, "kind": "sink", "from": from, "topic": topic})
        }
        NodeKind::Repartition { topic, .. } => {
            json!({"name": name, "kind": "repartition", "from": from, "topic": topic})
        }
    }
}

impl Subtopology {
    fn names(&self, streams: &[usize]) -> Vec<String> {
        let inputs =
            self.inputs.iter().map(|input| input.source().map_or("repartition", |_| &input.name));
        let mut names: Vec<_> = inputs.map(str::to_owned).collect();
        for node in self.nodes.iter().filter(|node| !node.outputs.is_empty()) {
            names.push(node.name.clone());
            if let NodeKind::Process(process) = &node.kind {
                names.extend(
                    process.config.outputs.iter().map(|output| format!("{}.{output}", node.name)),
                );
            }
        }
        streams.iter().map(|&stream| names[stream].clone()).collect()
    }
}
