//! Brings each key's records to one task, and keeps tables' rows there.

use super::pipe::{Kind, Pipe, Placement, Port};
use super::{Owner, Planner, Vertex};
use crate::topology::operators::{Changes, OperatorKind, Table};
use crate::topology::{Input, InputKind, Receiver, Role, Source};
use weir_model::diagnostic::Diagnostic;

/// Every sender marks its clock on every partition, so a commit costs the square of this.
const MAX_REPARTITION_WIDTH: u32 = 256;

impl Planner<'_> {
    /// Sends `pipe` through a repartition.
    pub(super) fn repartition(
        &mut self,
        owner: &Owner,
        lane: &str,
        pipe: Pipe,
        partitions: u32,
    ) -> Result<Pipe, Diagnostic> {
        let width = partitions.max(pipe.partitions);
        if width > MAX_REPARTITION_WIDTH {
            let message = format!(
                "`{}` needs a repartition over {width} partitions, but the limit is {MAX_REPARTITION_WIDTH}",
                owner.name
            );
            return Err(Diagnostic::at(&owner.place, message)
                .with_help("read a topic with fewer, or key it beforehand"));
        }
        let topic = self.topic(&owner.name, lane, "repartition");
        // Only a processor asks which input a record came through.
        let sources = match self.document.step_named(&owner.name) {
            Some(step) if lane.is_empty() => step.sources(),
            _ => vec![lane.to_owned()],
        };
        let sender = OperatorKind::Repartition { topic: topic.clone(), sources: sources.clone() };
        let sent = self.add(owner, pipe, sender);
        self.writer(&sent).outputs = 0;
        let port = self.add_input(Input {
            name: owner.name.clone(),
            topic,
            partitions,
            on_error: owner.on_error.clone(),
            role: if sent.preloaded { Role::Preloaded } else { Role::Stream },
            holds_back: Vec::new(),
            idle_lag: sent.idle_lag,
            kind: InputKind::Repartition(Receiver {
                lane: lane.into(),
                sources,
                ..Receiver::default()
            }),
        });
        let placement = Placement::Keyed { sources: Vec::new(), by_weir: true };
        let store = (owner.name.clone(), lane.to_owned());
        Ok(Pipe { ports: vec![port], partitions, placement, store, ..sent })
    }

    pub(super) fn add_input(&mut self, input: Input) -> Port {
        self.vertices.push(Vertex::Input(input));
        Port { vertex: self.vertices.len() - 1, output: 0 }
    }

    /// `pipe`, with each key on one of so many partitions.
    pub(super) fn keyed(
        &mut self,
        owner: &Owner,
        lane: &str,
        pipe: Pipe,
        partitions: u32,
    ) -> Result<Pipe, Diagnostic> {
        for &Port { vertex, output } in &pipe.trusted {
            if let OperatorKind::Process(process) = &mut self.draft(vertex).kind {
                process.keyed_by[output].get_or_insert_with(|| owner.name.clone());
            }
        }
        if pipe.is_keyed_over(partitions) {
            self.check_placement(owner, &pipe.placement);
            return Ok(pipe);
        }
        self.repartition(owner, lane, pipe, partitions)
    }

    /// Pipes with equal keys on equal partitions. It moves as little as it can, and a table last.
    pub(super) fn aligned(
        &mut self,
        owner: &Owner,
        pipes: Vec<(String, Pipe)>,
    ) -> Result<Vec<Pipe>, Diagnostic> {
        let weight = |pipe: &Pipe| {
            let is_keyed = pipe.placement != Placement::Scattered;
            (is_keyed && pipe.kind == Kind::Table, is_keyed, pipe.partitions)
        };
        let (.., partitions) = pipes.iter().map(|(_, pipe)| weight(pipe)).max().unwrap_or_default();
        let pipes =
            pipes.into_iter().map(|(lane, pipe)| self.keyed(owner, &lane, pipe, partitions));
        let pipes: Vec<_> = pipes.collect::<Result<_, _>>()?;
        if let Some(all) = pipes.iter().map(|pipe| pipe.placement.clone()).reduce(Placement::merge)
        {
            self.check_placement(owner, &all);
        }
        Ok(pipes)
    }

    /// Has sources check where their keys are, if a step needs several producers to have agreed on that.
    fn check_placement(&mut self, owner: &Owner, placement: &Placement) {
        if let &Placement::Keyed { ref sources, by_weir } = placement
            && (by_weir || sources.len() > 1)
        {
            self.each_source(sources, |source| {
                if by_weir || !source.is_copartitioned {
                    source.murmur2_needed_by = Some(owner.name.clone());
                }
            });
        }
    }

    /// Notes that a step's results are meaningless unless the records of `pipe` have times.
    pub(super) fn need_times(&mut self, owner: &Owner, pipe: &Pipe) {
        self.each_source(&pipe.timed_by, |source| {
            source.timestamps_needed_by.get_or_insert_with(|| owner.name.clone());
        });
    }

    fn each_source(&mut self, vertices: &[usize], change: impl Fn(&mut Source)) {
        for &vertex in vertices {
            if let Vertex::Input(Input { kind: InputKind::Source(source), .. }) =
                &mut self.vertices[vertex]
            {
                change(source);
            }
        }
    }

    /// A keyed pipe, as the updates of a node that keeps its rows. All its readers share that node.
    pub(super) fn stored(&mut self, pipe: Pipe) -> Pipe {
        match self.stores.get(&pipe.ports[0]).filter(|_| pipe.kind == Kind::Table) {
            Some(&vertex) => Pipe { ports: vec![Port { vertex, output: 0 }], ..pipe },
            None => {
                let (port, table) = (pipe.ports[0], self.store(pipe, true));
                self.stores.insert(port, table.ports[0].vertex);
                table
            }
        }
    }

    /// Adds a node that keeps the rows of a keyed pipe.
    pub(super) fn store(&mut self, pipe: Pipe, repeats_tombstones: bool) -> Pipe {
        let table = Table {
            format: pipe.format(),
            retention: pipe.retention,
            windowed: pipe.windows.is_some(),
            repeats_tombstones,
            changes: Vec::new(),
        };
        let (owner, lane) = (self.owners[&pipe.store.0].clone(), pipe.store.1.clone());
        if pipe.retention.ttl.is_some() {
            self.need_times(&owner, &pipe);
        }
        let out = self.add_stateful(&owner, &lane, pipe, OperatorKind::Table(table));
        self.writer(&out).outputs = 3;
        self.stores.insert(out.ports[0], out.ports[0].vertex);

        Pipe { kind: Kind::Table, ..out }
    }

    /// A table as a stream in which each update retracts the old row and adds the new.
    pub(super) fn changes(&mut self, table: Pipe, changes: Changes) -> Pipe {
        let table = self.stored(table);
        if let OperatorKind::Table(settings) = &mut self.writer(&table).kind
            && !settings.changes.contains(&changes)
        {
            settings.changes.push(changes);
        }
        let ports = vec![Port { output: changes as usize, ..table.ports[0] }];
        Pipe { ports, kind: Kind::Retracting, ..table.into_stream() }
    }
}
