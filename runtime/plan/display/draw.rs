//! A plan as `weir check` shows it, to people and to programs.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde_json::{Value, json};

use weir_model::record::time::Millis;

use crate::topology::operators::*;
use crate::topology::windows::Windows;
use crate::topology::{Input, OnError, OperatorSpec, Plan, Subtopology, TableRef};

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
            for step in subtopology.operators.chunk_by(goes_on) {
                self.draw_step(f, subtopology, step)?;
            }
        }
        Ok(())
    }
}

/// Whether two nodes are drawn as one step.
fn goes_on(operator: &OperatorSpec, next: &OperatorSpec) -> bool {
    operator.name == next.name
        && !next.outputs.is_empty()
        && !matches!(next.kind, OperatorKind::Encode { .. })
        && next.from.iter().all(|stream| operator.outputs.contains(stream))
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
        operators: &[OperatorSpec],
    ) -> fmt::Result {
        let OperatorSpec { name, from, kind, on_error, .. } = &operators[0];
        let from = subtopology.names(from).join(" + ");
        match kind {
            OperatorKind::Sink(sink) => {
                return writeln!(f, "  sink {name} <- {from} -> topic {}", sink.topic);
            }
            OperatorKind::Repartition { topic, .. } => {
                return writeln!(f, "  repartition <- {from} -> topic {topic}");
            }
            OperatorKind::Table(_) => writeln!(f, "  table {name} <- {from}")?,
            OperatorKind::Encode { .. } => writeln!(f, "  encoder {name} <- {from}")?,
            _ => writeln!(f, "  step {name} <- {from}")?,
        }
        for line in operators.iter().flat_map(|operator| self.details(subtopology, operator)) {
            writeln!(f, "      {line}")?;
        }
        match on_error {
            OnError::Stop => Ok(()),
            OnError::Skip => writeln!(f, "      on error skip"),
            OnError::DeadLetter(topic) => writeln!(f, "      on error -> topic {}", topic.0),
        }
    }

    pub(crate) fn details(
        &self,
        subtopology: &Subtopology,
        operator: &OperatorSpec,
    ) -> Vec<String> {
        let mut lines = Vec::new();
        let mut setting = |name: &str, millis: Option<Millis>| {
            lines.extend(millis.map(|millis| format!("{name} {}", period(millis))));
        };
        let store = [format!("store {}", operator.name)];
        let main = match &operator.kind {
            OperatorKind::Merge | OperatorKind::Sink(_) | OperatorKind::Repartition { .. } => {
                Vec::new()
            }
            OperatorKind::Transform(transform) => {
                transform.summary.iter().map(|line| line.replace(char::is_control, " ")).collect()
            }
            OperatorKind::Explode(explode) => {
                vec![format!("explode {}", explode.names.join(", ").replace(char::is_control, " "))]
            }
            OperatorKind::Encode { coding, .. } => {
                vec![format!(
                    "encode keys as {}, and values as {}",
                    coding.key.encoding, coding.value.encoding
                )]
            }
            OperatorKind::Process(process) => describe_process(operator, process),
            OperatorKind::Table(Table { retention, .. }) => {
                setting("ttl", retention.ttl);
                setting("history", retention.history);
                store.into()
            }
            OperatorKind::Aggregate(aggregate) => {
                setting("grace", aggregate.windows.map(|_| aggregate.grace));
                setting("ttl", aggregate.ttl);
                [&describe_aggregate(aggregate)[..], &store].concat()
            }
            OperatorKind::RateLimit(limit) => vec![format!("emit every {}", period(*limit))],
            OperatorKind::Lookup(lookup) => {
                setting("grace", lookup.grace);
                vec![format!("{} join, by lookup", lower(lookup.join.kind))]
            }
            OperatorKind::StreamJoin(StreamJoin {
                join, reach: [after, before], grace, ..
            }) => {
                setting("grace", Some(*grace));
                let (kind, before, after) = (lower(join.kind), period(*before), period(*after));
                vec![format!("{kind} join of streams, {before} before and {after} after")]
            }
            OperatorKind::TableJoin { join, .. } => {
                vec![format!("{} join of tables", lower(join.kind))]
            }
            OperatorKind::Subscribe(_) => vec!["ask by foreign key".to_owned()],
            OperatorKind::Respond => vec!["answer by foreign key".to_owned()],
            OperatorKind::Resolve(foreign) => {
                vec![format!("{} join by foreign key", lower(foreign.join.kind))]
            }
        };
        lines.splice(..0, main);
        lines
            .extend(self.tables(subtopology, operator).map(|table| format!("reads table {table}")));
        lines.extend(
            subtopology.names(&operator.seeds).iter().map(|_| "seeded from a topic".to_owned()),
        );
        lines.extend(operator.changelog.iter().map(|changelog| format!("changelog {changelog}")));
        lines
    }

    fn tables<'a>(
        &'a self,
        subtopology: &'a Subtopology,
        operator: &'a OperatorSpec,
    ) -> impl Iterator<Item = &'a str> {
        operator.tables.iter().map(|table| match *table {
            TableRef::Operator(operator) => subtopology.operators[operator].name.as_str(),
            TableRef::Global(global) => self.globals[global].name.as_str(),
        })
    }

    pub fn to_json(&self) -> Value {
        let input = |input: &Input| {
            let kind = input.source().map_or("repartition", |_| input.noun());
            json!({"name": input.name, "kind": kind, "topic": input.topic})
        };
        let subtopologies = self.subtopologies.iter().map(|subtopology| {
            let operators = subtopology.operators.iter().map(|operator| self.operator_json(subtopology, operator));
            json!({"inputs": Value::from_iter(subtopology.inputs.iter().map(input)), "nodes": Value::from_iter(operators)})
        });
        json!({
            "name": self.name,
            "group": self.group,
            "guarantee": self.guarantee.to_string(),
            "globals": Value::from_iter(self.globals.iter().map(input)),
            "subtopologies": Value::from_iter(subtopologies),
        })
    }

    fn operator_json(&self, subtopology: &Subtopology, operator: &OperatorSpec) -> Value {
        let kind = match &operator.kind {
            OperatorKind::Merge => "merge",
            OperatorKind::Transform(_) => "transform",
            OperatorKind::Explode(_) => "explode",
            OperatorKind::Encode { .. } => "encode",
            OperatorKind::Process(_) => "process",
            OperatorKind::Table(_) => "table",
            OperatorKind::Aggregate(_) => "aggregate",
            OperatorKind::RateLimit(_) => "rate-limit",
            OperatorKind::Lookup(_)
            | OperatorKind::StreamJoin(_)
            | OperatorKind::TableJoin { .. }
            | OperatorKind::Resolve(_) => "join",
            OperatorKind::Subscribe(_) => "subscribe",
            OperatorKind::Respond => "respond",
            OperatorKind::Sink(_) => "sink",
            OperatorKind::Repartition { .. } => "repartition",
        };
        let mut json =
            json!({"name": operator.name, "kind": kind, "from": subtopology.names(&operator.from)});
        match (&operator.kind, &operator.guest) {
            (
                OperatorKind::Sink(Sink { topic, .. }) | OperatorKind::Repartition { topic, .. },
                _,
            ) => {
                json["topic"] = json!(topic);
                return json;
            }
            (OperatorKind::Process(process), Some(guest)) => {
                json["component"] = json!(guest.component);
                json["function"] = json!(process.function);
                json["stores"] = json!(guest.config.stores[..process.ttls.len()]);
                json["outputs"] = json!(guest.config.outputs);
                json["timers"] = json!(guest.config.has_timers);
            }
            _ => {}
        }
        json["tables"] = self.tables(subtopology, operator).collect();
        json["changelog"] = json!(operator.changelog);
        json
    }
}

fn describe_process(operator: &OperatorSpec, process: &Process) -> Vec<String> {
    let Some(guest) = &operator.guest else { return Vec::new() };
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
            let Some(writer) = self.writer(stream).map(|writer| &self.operators[writer]) else {
                let input = &self.inputs[stream];
                return input.source().map_or("repartition", |_| &input.name).to_owned();
            };
            match (stream - writer.outputs.start, &writer.kind, &writer.guest) {
                (0, ..) | (_, OperatorKind::Table(_), _) => writer.name.clone(),
                (output, OperatorKind::Process(_), Some(guest)) => {
                    format!("{}.{}", writer.name, guest.config.outputs[output - 1])
                }
                _ => format!("late records of {}", writer.name),
            }
        };
        streams.iter().map(name).collect()
    }
}
