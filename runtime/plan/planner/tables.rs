//! Materializes tables: adds the operators that store their rows.

use weir_model::diagnostic::Diagnostic;

use super::builder::{Planner, Resolved, planner_bug};
use super::graph::Port;
use super::stream::{PlannedStream, StreamKind};
use crate::topology::operators::{ChangeOutput, OperatorKind, Table};

/// A table operator's outputs: its updates, and one for each `ChangeOutput`.
const TABLE_OUTPUTS: usize = 3;

impl Planner<'_> {
    /// Returns a keyed stream as the updates of a table operator. The operator is added if the stream has
    /// none yet, so all readers of a table share one store.
    pub(super) fn materialize(
        &mut self,
        stream: PlannedStream,
    ) -> Result<PlannedStream, Diagnostic> {
        let port = stream.ports[0];
        if stream.kind == StreamKind::Table
            && let Some(&vertex) = self.table_stores.get(&port)
        {
            return Ok(PlannedStream { ports: vec![Port { vertex, output: 0 }], ..stream });
        }
        let table = self.add_table(stream, true)?;
        self.table_stores.insert(port, table.vertex());
        Ok(table)
    }

    /// Adds a table operator that stores the rows of a keyed stream.
    pub(super) fn add_table(
        &mut self,
        stream: PlannedStream,
        forwards_all_tombstones: bool,
    ) -> Result<PlannedStream, Diagnostic> {
        let table = Table {
            format: stream.format(),
            retention: stream.retention,
            windowed: stream.windows.is_some(),
            forwards_all_tombstones,
            change_outputs: Vec::new(),
        };
        let owner = self.owners[&stream.store_name.owner].clone();
        let suffix = stream.store_name.suffix.clone();
        if stream.retention.ttl.is_some() {
            self.require_timestamps(&owner, &stream);
        }
        let output = self.add_stateful(&owner, &suffix, stream, OperatorKind::Table(table));
        self.writer(&output)?.output_count = TABLE_OUTPUTS;
        self.table_stores.insert(output.ports[0], output.vertex());
        Ok(PlannedStream { kind: StreamKind::Table, ..output })
    }

    /// Returns a table as a stream in which each update retracts the old row and adds the new one.
    pub(super) fn table_changes(
        &mut self,
        table: PlannedStream,
        output: ChangeOutput,
    ) -> Result<PlannedStream, Diagnostic> {
        let table = self.materialize(table)?;
        let OperatorKind::Table(settings) = &mut self.writer(&table)?.kind else {
            return Err(planner_bug("another operator in place of a table"));
        };
        if !settings.change_outputs.contains(&output) {
            settings.change_outputs.push(output);
        }
        let ports = vec![Port { vertex: table.vertex(), output: output as usize }];
        Ok(PlannedStream { ports, kind: StreamKind::Retracting, ..table.into_stream() })
    }

    /// Marks the operator that answers queries for each name. That is the step's own store of its results, or
    /// else the store, if any, that was added for its readers.
    pub(super) fn mark_queryable(&mut self) -> Result<(), Diagnostic> {
        let mut stores = std::mem::take(&mut self.result_stores);
        for resolved in self.resolved.values() {
            if let Resolved::Stream(stream) = resolved
                && let Some(&vertex) = self.table_stores.get(&stream.ports[0])
            {
                stores.entry(stream.store_name.owner.clone()).or_insert(vertex);
            }
        }
        for vertex in stores.into_values() {
            self.draft(vertex)?.is_queryable = true;
        }
        Ok(())
    }
}
