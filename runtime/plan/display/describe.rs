//! A plan as `weir check` shows it: as text for people, and as JSON for programs.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde_json::{Value, json};

use weir_model::record::time::Millis;

use crate::topology::inputs::Input;
use crate::topology::on_error::OnError;
use crate::topology::operators::{
    Aggregate, Emit, OperatorKind, Process, Repartition, Sink, StreamJoin, Table,
};
use crate::topology::windows::Windows;
use crate::topology::{OperatorSpec, Plan, Subtopology, TableRef};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ({}, group {})", self.name, self.guarantee, self.group)?;
        for global in &self.global_tables {
            writeln!(f, "\nglobal {} <- topic {}", input_label(global), global.topic)?;
        }
        for (index, subtopology) in self.subtopologies.iter().enumerate() {
            writeln!(f, "\nsubtopology {index}")?;
            for input in &subtopology.inputs {
                writeln!(f, "  {} <- topic {}", input_label(input), input.topic)?;
            }
            for block in subtopology.operators.chunk_by(is_same_block) {
                self.write_block(f, subtopology, block)?;
            }
        }
        Ok(())
    }
}

/// Whether `next` goes on with the same step as `operator`, so that both are shown under one heading.
fn is_same_block(operator: &OperatorSpec, next: &OperatorSpec) -> bool {
    operator.name == next.name
        && !next.outputs.is_empty()
        && !matches!(operator.kind, OperatorKind::Route)
        && !matches!(next.kind, OperatorKind::Encode { .. })
        && next.from.iter().all(|stream| operator.outputs.contains(stream))
}

fn input_label(input: &Input) -> String {
    match input.source() {
        Some(source) => {
            format!("{} {} ({})", input.noun(), input.name, source.coding.value.encoding)
        }
        None => "repartition".to_owned(),
    }
}

fn duration(millis: Millis) -> impl Display {
    humantime::format_duration(Duration::from_millis(millis.unsigned_abs()))
}

/// The name of an enum's variant, in lower case.
fn variant_name(variant: impl fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

impl Plan {
    /// Writes a heading for the first of these operators, and the details of them all.
    fn write_block(
        &self,
        f: &mut Formatter<'_>,
        subtopology: &Subtopology,
        operators: &[OperatorSpec],
    ) -> fmt::Result {
        let OperatorSpec { name, from, kind, on_error, .. } = &operators[0];
        let from = stream_names(subtopology, from).join(" + ");
        match kind {
            OperatorKind::Sink(sink) => {
                return writeln!(f, "  sink {name} <- {from} -> topic {}", sink.topic);
            }
            OperatorKind::Repartition(Repartition { topic, .. }) => {
                return writeln!(f, "  repartition <- {from} -> topic {topic}");
            }
            OperatorKind::Route => return Ok(()),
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

    /// The lines that describe an operator: what it does, its settings, its tables and seeds, and its
    /// changelog.
    pub(crate) fn details(
        &self,
        subtopology: &Subtopology,
        operator: &OperatorSpec,
    ) -> Vec<String> {
        let mut settings = Vec::new();
        let mut setting = |name: &str, millis: Option<Millis>| {
            if let Some(millis) = millis {
                settings.push(format!("{name} {}", duration(millis)));
            }
        };
        let store = [format!("store {}", operator.name)];
        let mut lines = match &operator.kind {
            OperatorKind::Merge
            | OperatorKind::Sink(_)
            | OperatorKind::Repartition(_)
            | OperatorKind::Route => Vec::new(),
            OperatorKind::Combine(_) => vec!["combine each key's records".into()],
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
            OperatorKind::KeyChanges => vec!["follow changed keys".into()],
            OperatorKind::RateLimit(limit) => vec![format!("emit every {}", duration(*limit))],
            OperatorKind::Lookup(lookup) => {
                setting("grace", lookup.grace);
                vec![format!("{} join, by lookup", variant_name(lookup.join.kind))]
            }
            OperatorKind::StreamJoin(StreamJoin {
                join,
                time_bounds: [after, before],
                grace,
                ..
            }) => {
                setting("grace", Some(*grace));
                let kind = variant_name(join.kind);
                let before = duration(*before);
                let after = duration(*after);
                vec![format!("{kind} join of streams, {before} before and {after} after")]
            }
            OperatorKind::TableJoin { join, .. } => {
                vec![format!("{} join of tables", variant_name(join.kind))]
            }
            OperatorKind::Subscribe(_) => vec!["ask by foreign key".to_owned()],
            OperatorKind::Respond => vec!["answer by foreign key".to_owned()],
            OperatorKind::Resolve(foreign_key) => {
                vec![format!("{} join by foreign key", variant_name(foreign_key.join.kind))]
            }
        };
        lines.extend(settings);
        lines.extend(
            self.table_names(subtopology, operator).map(|table| format!("reads table {table}")),
        );
        lines.extend(operator.seeds.iter().map(|_| "seeded from a topic".to_owned()));
        if let Some(changelog) = operator.changelog_topic() {
            lines.push(format!("changelog {changelog}"));
        }
        lines
    }

    fn table_names<'a>(
        &'a self,
        subtopology: &'a Subtopology,
        operator: &'a OperatorSpec,
    ) -> impl Iterator<Item = &'a str> {
        operator.tables.iter().map(|table| match *table {
            TableRef::Operator(operator) => subtopology.operators[operator].name.as_str(),
            TableRef::Global(global) => self.global_tables[global].name.as_str(),
        })
    }

    pub fn to_json(&self) -> Value {
        let input_json = |input: &Input| {
            let kind = input.source().map_or("repartition", |_| input.noun());
            json!({"name": input.name, "kind": kind, "topic": input.topic})
        };
        let subtopologies = self.subtopologies.iter().map(|subtopology| {
            let inputs = subtopology.inputs.iter().map(input_json);
            let operators = subtopology
                .operators
                .iter()
                .map(|operator| self.operator_json(subtopology, operator));
            json!({"inputs": Value::from_iter(inputs), "nodes": Value::from_iter(operators)})
        });
        json!({
            "name": self.name,
            "group": self.group,
            "guarantee": self.guarantee.to_string(),
            "globals": Value::from_iter(self.global_tables.iter().map(input_json)),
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
            OperatorKind::KeyChanges => "key-changes",
            OperatorKind::Lookup(_)
            | OperatorKind::StreamJoin(_)
            | OperatorKind::TableJoin { .. }
            | OperatorKind::Resolve(_) => "join",
            OperatorKind::Subscribe(_) => "subscribe",
            OperatorKind::Respond => "respond",
            OperatorKind::Sink(_) => "sink",
            OperatorKind::Repartition(_) => "repartition",
            OperatorKind::Combine(_) => "combine",
            OperatorKind::Route => "route",
        };
        let from = stream_names(subtopology, &operator.from);
        let mut json = json!({"name": operator.name, "kind": kind, "from": from});
        match (&operator.kind, &operator.guest) {
            (
                OperatorKind::Sink(Sink { topic, .. })
                | OperatorKind::Repartition(Repartition { topic, .. }),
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
        json["tables"] = self.table_names(subtopology, operator).collect();
        json["changelog"] = json!(operator.changelog_topic());
        json
    }
}

fn describe_process(operator: &OperatorSpec, process: &Process) -> Vec<String> {
    debug_assert!(operator.guest.is_some(), "the processor {} has no guest", operator.name);
    let Some(guest) = &operator.guest else { return Vec::new() };
    let mut lines = vec![format!("process {} of {}", process.function, guest.component)];
    for (store, ttl) in guest.config.stores.iter().zip(&process.ttls) {
        let ttl = ttl.map(|ttl| format!(" (ttl {})", humantime::format_duration(ttl)));
        lines.push(format!("store {store}{}", ttl.unwrap_or_default()));
    }
    if guest.config.has_timers {
        lines.push("timers".to_owned());
    }
    lines
}

fn describe_aggregate(aggregate: &Aggregate) -> [String; 2] {
    let calls = Vec::from_iter(aggregate.aggregation.calls().iter().map(|call| call.id.as_str()));
    let windows = match aggregate.windows {
        None => String::new(),
        Some(Windows::Fixed { grid, .. }) if grid.size == grid.advance => {
            format!(" in tumbling windows of {}", duration(grid.size))
        }
        Some(Windows::Fixed { grid, .. }) => {
            format!(
                " in hopping windows of {} every {}",
                duration(grid.size),
                duration(grid.advance)
            )
        }
        Some(Windows::Sliding { difference }) => {
            format!(" in sliding windows of {}", duration(difference))
        }
        Some(Windows::Session { gap, .. }) => {
            format!(" in sessions with a gap of {}", duration(gap))
        }
    };
    let emit = match aggregate.emit {
        Emit::PerCommit => "per commit".to_owned(),
        Emit::Triggered(trigger) => format!("{} panes", variant_name(trigger.mode)),
        other => variant_name(other),
    };
    [format!("aggregate {}{windows}", calls.join(", ")), format!("emit {emit}")]
}

/// The names that users know these streams by.
fn stream_names(subtopology: &Subtopology, streams: &[usize]) -> Vec<String> {
    let name = |&stream: &usize| {
        let Some(writer) = subtopology.writer(stream).map(|writer| &subtopology.operators[writer])
        else {
            let input = &subtopology.inputs[stream];
            return input.source().map_or("repartition", |_| &input.name).to_owned();
        };
        match (stream - writer.outputs.start, &writer.kind, &writer.guest) {
            (_, OperatorKind::Route, _) => "repartition".to_owned(),
            (0, ..) | (_, OperatorKind::Table(_), _) => writer.name.clone(),
            (output, OperatorKind::Process(_), Some(guest)) => {
                format!("{}.{}", writer.name, guest.config.outputs[output - 1])
            }
            _ => format!("late records of {}", writer.name),
        }
    };
    streams.iter().map(name).collect()
}
