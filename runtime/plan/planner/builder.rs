//! The [`Planner`]'s state, and the basic ways to add to its graph. The other files add its other methods.

use std::collections::HashMap;
use std::sync::Arc;

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;

use super::graph::{GraphVertex, OperatorDraft, Owner, Port};
use super::stream::{PlannedStream, StoreName};
use crate::manifest::Manifest;
use crate::manifest::document::Document;
use crate::manifest::graph::StreamRef;
use crate::manifest::topic_formats::Schemas;
use crate::topology::app_version::AppVersion;
use crate::topology::inputs::{Input, InputKind, Source};
use crate::topology::on_error::OnError;
use crate::topology::operators::{GuestSpec, OperatorKind};
use crate::topology::windows::WatermarkHold;
use crate::values::{Name, StringList, Topic};

/// Builds the graph of one manifest.
pub struct Planner<'a> {
    pub document: &'a Document,
    pub app_version: &'a AppVersion,
    pub schemas: &'a Schemas,
    /// Gives the number of partitions of one of the user's topics.
    pub partitions: &'a dyn Fn(&str) -> u32,
    pub group: String,
    pub vertices: Vec<GraphVertex>,
    pub global_tables: Vec<Input>,
    /// What each source, table and step output that has been planned so far stands for.
    pub resolved: HashMap<StreamRef, Resolved>,
    /// The owners, by name.
    pub owners: HashMap<String, Owner>,
    /// For a port that a table's updates come out of, the vertex that stores the table's rows.
    pub table_stores: HashMap<Port, usize>,
    /// For a step, the last of its own vertices that stores its results.
    pub result_stores: HashMap<String, usize>,
    /// The late records that still need a sink.
    pub late_outputs: Vec<LateOutput>,
}

/// What a name in the manifest stands for, once it has been planned.
#[derive(Clone)]
pub enum Resolved {
    Stream(Box<PlannedStream>),
    /// An index into the planner's global tables.
    GlobalTable(usize),
}

/// The late records of a step that sets `late`.
pub struct LateOutput {
    pub owner: Owner,
    pub stream: PlannedStream,
    pub topic: String,
}

impl<'a> Planner<'a> {
    pub fn new(manifest: &'a Manifest, partitions: &'a dyn Fn(&str) -> u32) -> Self {
        Self {
            document: &manifest.document,
            app_version: &manifest.app_version,
            schemas: &manifest.schemas,
            partitions,
            group: manifest.app_version.group(manifest.name()),
            vertices: Vec::new(),
            global_tables: Vec::new(),
            resolved: HashMap::new(),
            owners: HashMap::new(),
            table_stores: HashMap::new(),
            result_stores: HashMap::new(),
            late_outputs: Vec::new(),
        }
    }

    /// Makes the owner for a section of the manifest. Without its own `on-error`, it has the application's.
    pub fn add_owner(
        &mut self,
        name: &Spanned<Name>,
        on_error: Option<&Spanned<OnError>>,
        guest: Option<Arc<GuestSpec>>,
    ) -> Owner {
        let on_error = on_error.or(self.document.on_error.as_ref());
        let owner = Owner {
            name: name.get_ref().0.clone(),
            on_error: on_error.map(|policy| policy.get_ref().clone()).unwrap_or_default(),
            guest,
            span: Spanned::new(name.span(), ()),
        };
        // A sink may have the name of a step or a source, and must not take its place.
        self.owners.entry(owner.name.clone()).or_insert_with(|| owner.clone());
        owner
    }

    /// The streams of a step's or a sink's `from`, given what its `names` refer to.
    pub fn read_from(
        &self,
        from: &[StreamRef],
        names: &StringList,
    ) -> Result<Vec<PlannedStream>, Diagnostic> {
        let read = |(stream, name): (&StreamRef, &Spanned<String>)| match &self.resolved[stream] {
            Resolved::Stream(stream) => Ok(PlannedStream::clone(stream)),
            Resolved::GlobalTable(_) => {
                Err(Diagnostic::at(name, format!("`{name}` is a global table"))
                    .with_help("join `with` it, list it in `tables`, or remove its `global`"))
            }
        };
        let streams = from.iter().zip(names.iter()).map(read).collect::<Result<Vec<_>, _>>()?;
        for (index, (stream, name)) in streams.iter().zip(names.iter()).enumerate() {
            for earlier in &streams[..index] {
                let checked = stream.shape.check_dates(&earlier.shape, true);
                checked.map_err(|diagnostic| diagnostic.with_span(&name.span()))?;
            }
        }
        Ok(streams)
    }

    pub fn internal_topic(&self, owner: &Owner, suffix: &str, kind: &str) -> String {
        self.app_version.internal_topic(&self.group, &owner.name, suffix, kind)
    }

    pub fn add_input(&mut self, input: Input) -> Port {
        self.vertices.push(GraphVertex::Input(input));
        Port { vertex: self.vertices.len() - 1, output: 0 }
    }

    /// Adds an operator that reads `input`, and returns its first output. The output has the properties of
    /// `input`, and the caller corrects those that the operator changes.
    pub fn add(
        &mut self,
        owner: &Owner,
        input: PlannedStream,
        kind: OperatorKind,
    ) -> PlannedStream {
        self.add_operator(owner, input, kind, None)
    }

    /// Like [`Self::add`], for an operator with state. `suffix` tells its changelog from the step's others.
    pub fn add_stateful(
        &mut self,
        owner: &Owner,
        suffix: &str,
        input: PlannedStream,
        kind: OperatorKind,
    ) -> PlannedStream {
        let changelog = self.internal_topic(owner, suffix, "changelog");
        self.add_operator(owner, input, kind, Some(changelog))
    }

    fn add_operator(
        &mut self,
        owner: &Owner,
        input: PlannedStream,
        kind: OperatorKind,
        changelog: Option<String>,
    ) -> PlannedStream {
        // The suffix of the changelog that the output gets, if it is ever stored as a table.
        let store_suffix = match kind {
            OperatorKind::Lookup(_) | OperatorKind::TableJoin { .. } | OperatorKind::Resolve(_) => {
                "joined"
            }
            OperatorKind::RateLimit(_) => "limited",
            _ => "rows",
        };
        let vertex = self.vertices.len();
        let draft = OperatorDraft::new(owner.clone(), kind, input.ports.clone());
        self.vertices.push(GraphVertex::Operator(OperatorDraft { changelog, ..draft }));
        let store_name = StoreName::new(&owner.name, store_suffix);
        PlannedStream { ports: vec![Port { vertex, output: 0 }], store_name, ..input }
    }

    /// The operator at a vertex, which must not be an input.
    pub fn draft(&mut self, vertex: usize) -> Result<&mut OperatorDraft, Diagnostic> {
        match &mut self.vertices[vertex] {
            GraphVertex::Operator(draft) => Ok(draft),
            GraphVertex::Input(input) => {
                Err(planner_bug(&format!("the input `{}` in place of an operator", input.name)))
            }
        }
    }

    /// The operator that writes `stream`.
    pub fn writer(&mut self, stream: &PlannedStream) -> Result<&mut OperatorDraft, Diagnostic> {
        self.draft(stream.vertex())
    }

    /// Sets the watermark hold of the operator that writes `output`.
    pub fn hold_watermark(
        &mut self,
        output: &mut PlannedStream,
        hold: Option<WatermarkHold>,
    ) -> Result<(), Diagnostic> {
        self.writer(output)?.watermark_hold = hold;
        if let (Some(idle_lag), Some(hold)) = (&mut output.idle_lag, hold) {
            *idle_lag = idle_lag.saturating_add(hold.lag);
        }
        Ok(())
    }

    /// Gives the operator that writes `output` a second output for late records, which go to `topic`. Late
    /// records have the properties of the operator's `input`.
    pub fn add_late_output(
        &mut self,
        owner: &Owner,
        output: &PlannedStream,
        input: PlannedStream,
        topic: &Spanned<Topic>,
    ) -> Result<(), Diagnostic> {
        self.writer(output)?.output_count = 2;
        let ports = vec![Port { vertex: output.vertex(), output: 1 }];
        self.late_outputs.push(LateOutput {
            owner: owner.clone(),
            stream: PlannedStream { ports, windows: None, ..input },
            topic: topic.get_ref().0.clone(),
        });
        Ok(())
    }

    /// Notes that a step's results are meaningless unless the records of `stream` have event times.
    pub fn require_timestamps(&mut self, owner: &Owner, stream: &PlannedStream) {
        self.for_each_source(&stream.timestamp_sources, |source| {
            source.timestamps_needed_by.get_or_insert_with(|| owner.name.clone());
        });
    }

    /// Changes the source at each of these vertices.
    pub fn for_each_source(&mut self, vertices: &[usize], change: impl Fn(&mut Source)) {
        for &vertex in vertices {
            match &mut self.vertices[vertex] {
                GraphVertex::Input(Input { kind: InputKind::Source(source), .. }) => change(source),
                _ => debug_assert!(false, "vertex {vertex} is not a source"),
            }
        }
    }
}

/// The diagnostic for a state that the manifest's checks and the planner's own steps rule out.
pub fn planner_bug(found: &str) -> Diagnostic {
    Diagnostic::new(format!("the planner found {found}, which is a bug in Weir"))
}

/// Merges the streams of a `from`, which is never empty.
pub fn merge_all(streams: Vec<PlannedStream>) -> Result<PlannedStream, Diagnostic> {
    streams.into_iter().reduce(PlannedStream::merge).ok_or_else(|| planner_bug("an empty `from`"))
}
