//! Turns sources, tables, steps and sinks into one graph of vertices: inputs and nodes.
//!
//! Each part of a step takes a [`Pipe`] and gives another. A part that keeps state by key first
//! asks for its pipe to be keyed, which adds a repartition if it is not.

pub(crate) mod aggregate;
pub(crate) mod cut;
pub(crate) mod ends;
pub(crate) mod explode;
pub(crate) mod guests;
pub(crate) mod join;
pub(crate) mod keys;
pub(crate) mod origins;
pub(crate) mod pipe;
pub(crate) mod process;
pub(crate) mod step;
pub(crate) mod waits;

use std::collections::HashMap;
use std::sync::Arc;

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::Text;
use weir_model::guest::Function;

use self::pipe::Pipe;
use crate::manifest::Manifest;
use crate::manifest::document::Document;
use crate::manifest::graph::Stream;
use crate::manifest::topic_formats::Schemas;
use crate::topology::app_version::AppVersion;
use crate::topology::operators::{Emit, Guest, OperatorKind};
use crate::topology::windows::WatermarkHold;
use crate::topology::{Input, OnError, TableRef};
pub use pipe::Port;

/// Each comes after all that it reads.
pub enum Vertex {
    /// A repartition's comes right after its sender.
    Input(Input),
    Operator(Draft),
}

/// A node whose streams and tables are not numbered yet.
pub struct Draft {
    pub owner: Owner,
    pub kind: OperatorKind,
    pub from: Vec<Port>,
    pub seeds: Vec<Port>,
    /// A node's number is its vertex.
    pub tables: Vec<TableRef>,
    /// What its clock follows: mostly `from`.
    pub watermark: Vec<Port>,
    pub outputs: usize,
    pub hold: Option<WatermarkHold>,
    pub changelog: Option<String>,
    pub is_result: bool,
    /// Whether its clock matters, to it or to any node after it.
    pub is_timed: bool,
}

/// The step or table that vertices are made for.
#[derive(Clone)]
pub struct Owner {
    pub name: String,
    pub on_error: OnError,
    pub guest: Option<Arc<Guest>>,
    /// Where the manifest names it.
    place: Spanned<()>,
}

pub struct Planner<'a> {
    document: &'a Document,
    app_version: &'a AppVersion,
    schemas: &'a Schemas,
    partitions: &'a dyn Fn(&str) -> u32,
    pub group: String,
    pub vertices: Vec<Vertex>,
    pub globals: Vec<Input>,
    named: HashMap<Stream, Named>,
    owners: HashMap<String, Owner>,
    /// The vertex that keeps the rows of a table that comes out of a port.
    stores: HashMap<Port, usize>,
    /// By step: the last of its own vertices that keeps its rows.
    results: HashMap<String, usize>,
    /// Late records, and the topics that they go to.
    late: Vec<(Owner, Pipe, String)>,
}

/// What a name in the manifest has come to.
#[derive(Clone)]
enum Named {
    Pipe(Box<Pipe>),
    Global(usize),
}

impl<'a> Planner<'a> {
    pub fn run<'f>(
        manifest: &'a Manifest,
        functions: impl Fn(&str) -> &'f [Function],
        partitions: &'a dyn Fn(&str) -> u32,
    ) -> Result<Self, Diagnostic> {
        let (document, graph) = (&manifest.document, &manifest.graph);
        let mut planner = Self {
            document,
            partitions,
            app_version: &manifest.app_version,
            schemas: &manifest.schemas,
            group: manifest.app_version.group(manifest.name()),
            vertices: Vec::new(),
            globals: Vec::new(),
            named: HashMap::new(),
            owners: HashMap::new(),
            stores: HashMap::new(),
            results: HashMap::new(),
            late: Vec::new(),
        };
        for (index, (name, input)) in document.inputs().enumerate() {
            let named = planner.input(name, input, &functions)?;
            planner.named.insert(Stream::Input(index), named);
        }
        for &step in &graph.order {
            let outputs = planner.step(step, &graph.steps[step], &functions)?;
            for (output, pipe) in outputs.into_iter().enumerate() {
                planner.named.insert(Stream::Step { step, output }, Named::Pipe(pipe.into()));
            }
        }
        planner.sinks(&graph.sinks, &functions)?;
        planner.find_where_time_matters();
        planner.mark_results();
        Ok(planner)
    }

    fn owner<T>(
        &mut self,
        place: &Spanned<T>,
        name: &str,
        on_error: Option<&Spanned<OnError>>,
        guest: Option<Arc<Guest>>,
    ) -> Owner {
        let on_error = on_error.or(self.document.on_error.as_ref());
        let owner = Owner {
            name: name.to_owned(),
            on_error: on_error.map(|policy| policy.get_ref().clone()).unwrap_or_default(),
            guest,
            place: Spanned::new(place.span(), ()),
        };
        self.owners.entry(owner.name.clone()).or_insert_with(|| owner.clone());
        owner
    }

    /// What a name in a `from` gives.
    fn read(&self, stream: Stream, name: &Spanned<String>) -> Result<Pipe, Diagnostic> {
        match &self.named[&stream] {
            Named::Pipe(pipe) => Ok(Pipe::clone(pipe)),
            Named::Global(_) => Err(Diagnostic::at(name, format!("`{name}` is a global table"))
                .with_help("join `with` it, list it in `tables`, or remove its `global`")),
        }
    }

    fn topic(&self, owner: &str, lane: &str, kind: &str) -> String {
        self.app_version.topic(&self.group, owner, lane, kind)
    }

    /// Adds a node that reads `pipe`, and returns its first output, of which all is still as true
    /// as of `pipe`.
    fn add(&mut self, owner: &Owner, pipe: Pipe, kind: OperatorKind) -> Pipe {
        let lane = match kind {
            OperatorKind::Lookup(_) | OperatorKind::TableJoin { .. } | OperatorKind::Resolve(_) => {
                "joined"
            }
            OperatorKind::RateLimit(_) => "limited",
            _ => "rows",
        };
        let vertex = self.vertices.len();
        self.vertices.push(Vertex::Operator(Draft {
            owner: owner.clone(),
            kind,
            from: pipe.ports.clone(),
            seeds: Vec::new(),
            tables: Vec::new(),
            watermark: pipe.ports.clone(),
            outputs: 1,
            hold: None,
            changelog: None,
            is_result: false,
            is_timed: false,
        }));
        let store = (owner.name.clone(), lane.to_owned());
        Pipe { ports: vec![Port { vertex, output: 0 }], store, ..pipe }
    }

    /// As [`Self::add`], for a node with state.
    fn add_stateful(&mut self, owner: &Owner, lane: &str, pipe: Pipe, kind: OperatorKind) -> Pipe {
        let (out, changelog) =
            (self.add(owner, pipe, kind), self.topic(&owner.name, lane, "changelog"));
        self.writer(&out).changelog = Some(changelog);
        out
    }

    fn draft(&mut self, vertex: usize) -> &mut Draft {
        match &mut self.vertices[vertex] {
            Vertex::Operator(draft) => draft,
            Vertex::Input(_) => unreachable!("the planner changes only nodes that it has added"),
        }
    }

    /// The node that was added to give `pipe`.
    fn writer(&mut self, pipe: &Pipe) -> &mut Draft {
        self.draft(pipe.ports[0].vertex)
    }

    /// Says that the node which gives `pipe` holds results back.
    fn hold(&mut self, pipe: &mut Pipe, hold: Option<WatermarkHold>) {
        self.writer(pipe).hold = hold;
        pipe.idle_lag =
            pipe.idle_lag.map(|lag| lag.saturating_add(hold.map_or(0, |hold| hold.lag)));
    }

    /// Sends a node's second output, which has records as `input` does, to a topic.
    fn divert_late(&mut self, owner: &Owner, out: &Pipe, input: Pipe, topic: Option<&str>) {
        if let Some(topic) = topic {
            self.writer(out).outputs = 2;
            let ports = vec![Port { output: 1, ..out.ports[0] }];
            self.late.push((
                owner.clone(),
                Pipe { ports, windows: None, ..input },
                topic.to_owned(),
            ));
        }
    }

    /// A name with no such vertex of its own has the one that was added for its readers, if any.
    fn mark_results(&mut self) {
        let mut results = std::mem::take(&mut self.results);
        for named in self.named.values() {
            if let Named::Pipe(pipe) = named
                && let Some(&vertex) = self.stores.get(&pipe.ports[0])
            {
                results.entry(pipe.store.0.clone()).or_insert(vertex);
            }
        }
        results.into_values().for_each(|vertex| self.draft(vertex).is_result = true);
    }

    fn find_where_time_matters(&mut self) {
        let mut time_matters = vec![false; self.vertices.len()];
        for (index, vertex) in self.vertices.iter_mut().enumerate().rev() {
            let draft = match vertex {
                Vertex::Operator(draft) => draft,
                Vertex::Input(input) => {
                    if input.receiver().is_some() {
                        time_matters[index - 1] = time_matters[index];
                    }
                    continue;
                }
            };
            // A result that waits for a commit would reach later steps after the clock that it should
            // precede. Other windows are safe: they hold that clock back, and are sent as they close.
            if let OperatorKind::Aggregate(aggregate) = &mut draft.kind
                && aggregate.emit == Emit::PerCommit
                && aggregate.windows.is_none_or(|windows| windows.is_session())
                && time_matters[index]
            {
                aggregate.emit = Emit::Changes;
            }
            draft.is_timed =
                time_matters[index] || draft.kind.heeds_watermark(draft.owner.guest.as_deref());
            if draft.is_timed {
                draft.from.iter().for_each(|port| time_matters[port.vertex] = true);
            }
        }
    }
}

fn text(expression: &Spanned<String>) -> Text<'_> {
    Text { text: expression.get_ref(), span: expression.span() }
}
