//! Turns a manifest into a [`Plan`].
//!
//! The planner first builds one graph of inputs and operators for the whole application. Each clause of a
//! step takes a [`PlannedStream`](stream::PlannedStream), adds operators that read it, and returns their
//! output. A clause that keeps state by key first asks for its input to be partitioned by key, which adds a
//! repartition if it is not. The graph is then cut into subtopologies.
//!
//! - `graph`, `stream`, `builder`: the graph's vertices, what is known of its edges, and the [`Planner`].
//! - `sources`, `step`, `sinks`: plan the sections of the manifest.
//! - `join`, `transform`, `aggregate`, `process`, `explode`: plan the clauses of a step.
//! - `repartition`, `tables`: add the repartitions and the table stores that those clauses need.
//! - `guests`: binds a step to the functions of its component.
//! - `sharing`: merges the repartitions and changelogs of aggregates that read the same sources.
//! - `pruning`, `copying`: decide which columns a source decodes, and whether it keeps the original bytes.
//! - `cut`, `waits`: cut the graph, and decide which inputs wait for which repartitions.
//!
//! # Adding a kind of operator
//!
//! 1. Add a variant of `OperatorKind`, with its settings, in `topology/operators.rs`.
//! 2. Add its keys to `Step` in `manifest/document.rs`, and their checks to `manifest/rules.rs`. List any
//!    expressions in `Step::expressions`, or they cannot call a guest.
//! 3. Plan it from `step.rs`: `ensure_keyed` if it works by key, then `add` or `add_stateful`, then
//!    `hold_watermark` if it delays results.
//! 4. The compiler then asks for it in `display/describe.rs` and `compatibility/layout.rs`. It does not ask in
//!    `OperatorKind::uses_watermark`, `OperatorSpec::needs_late_topic` or `OperatorSpec::called_functions`.

mod aggregate;
mod builder;
mod copying;
mod cut;
mod explode;
mod graph;
mod guests;
mod join;
mod process;
mod pruning;
mod repartition;
mod sharing;
mod sinks;
mod sources;
mod step;
mod stream;
mod tables;
mod transform;
mod waits;

use weir_model::diagnostic::Diagnostic;
use weir_model::expr::{as_accepted_earlier, with_pattern_budget};
use weir_model::guest::Function;

use self::builder::{Planner, Resolved};
use crate::diagnostics::Invalid;
use crate::manifest::Manifest;
use crate::manifest::graph::StreamRef;
use crate::topology::Plan;

impl Plan {
    /// Plans a manifest. `functions` gives the functions that a component's file exports, and `partitions`
    /// gives the number of partitions of a topic that the manifest reads.
    pub fn new<'a>(
        manifest: &Manifest,
        functions: impl Fn(&str) -> &'a [Function],
        partitions: impl Fn(&str) -> u32,
    ) -> Result<Self, Invalid> {
        let build = || with_pattern_budget(|| build_graph(manifest, functions, &partitions));
        let built = if manifest.is_stored { as_accepted_earlier(build) } else { build() };
        let mut planner = built.map_err(|diagnostic| manifest.render(diagnostic))?;
        let vertices = &mut planner.vertices;
        graph::propagate_watermark_use(vertices);
        pruning::mark_used_columns(vertices);
        copying::mark_copied_sources(vertices);
        let sharable_steps =
            sharing::merge_repartitions(vertices, &manifest.app_version, &planner.group);
        Ok(Self {
            name: manifest.name().to_owned(),
            app_version: manifest.app_version.clone(),
            guarantee: manifest.document.guarantee,
            subtopologies: cut::into_subtopologies(&planner.vertices),
            group: planner.group,
            global_tables: planner.global_tables,
            sharable_steps,
        })
    }
}

/// Plans the sources and tables, then each step after the steps that it reads, then the sinks.
fn build_graph<'a, 'f>(
    manifest: &'a Manifest,
    functions: impl Fn(&str) -> &'f [Function],
    partitions: &'a dyn Fn(&str) -> u32,
) -> Result<Planner<'a>, Diagnostic> {
    let mut planner = Planner::new(manifest, partitions);
    for (index, (name, section)) in manifest.document.inputs().enumerate() {
        let resolved = planner.source(name, section, &functions)?;
        planner.resolved.insert(StreamRef::Input(index), resolved);
    }
    for &step in &manifest.graph.order {
        let outputs = planner.step(step, &manifest.graph.steps[step], &functions)?;
        for (output, stream) in outputs.into_iter().enumerate() {
            let resolved = Resolved::Stream(stream.into());
            planner.resolved.insert(StreamRef::Step { step, output }, resolved);
        }
    }
    planner.sinks(&manifest.graph.sinks, &functions)?;
    planner.mark_queryable()?;
    Ok(planner)
}
