//! Brings each key's records to one task, by adding a repartition where one is needed.

use weir_model::diagnostic::Diagnostic;

use super::builder::{Planner, planner_bug};
use super::graph::{GraphVertex, Owner, Port};
use super::stream::{Partitioning, PlannedStream, StoreName, StreamKind};
use crate::topology::inputs::{
    Input, InputKind, InputRole, MAX_REPARTITION_WIDTH, RepartitionReceiver,
};
use crate::topology::on_error::OnError;
use crate::topology::operators::{Aggregate, OperatorKind, Repartition, RepartitionSource};

impl Planner<'_> {
    /// Sends `stream` through a repartition topic with this many partitions. `suffix` tells the topic from
    /// the step's other repartitions.
    pub(super) fn repartition(
        &mut self,
        owner: &Owner,
        suffix: &str,
        stream: PlannedStream,
        partitions: u32,
    ) -> Result<PlannedStream, Diagnostic> {
        let width = partitions.max(stream.partitions);
        if width > MAX_REPARTITION_WIDTH {
            let message = format!(
                "`{}` needs a repartition over {width} partitions, but the limit is {MAX_REPARTITION_WIDTH}",
                owner.name
            );
            return Err(Diagnostic::at(&owner.span, message)
                .with_help("read a topic with fewer, or key it beforehand"));
        }
        let topic = self.internal_topic(owner, suffix, "repartition");
        // Only a processor asks which input a record came through, and it reads the step's main repartition.
        let names = match self.document.step_named(&owner.name) {
            Some(step) if suffix.is_empty() => step.input_names(),
            _ => vec![suffix.to_owned()],
        };
        let source = |name| RepartitionSource { name, ..RepartitionSource::default() };
        let sources = Vec::from_iter(names.into_iter().map(source));
        let sender = OperatorKind::Repartition(Repartition {
            topic: topic.clone(),
            sources: sources.clone(),
            sends_watermarks: true,
        });
        let sent = self.add(owner, stream, sender);
        self.writer(&sent)?.output_count = 0;
        let port = self.add_input(Input {
            name: owner.name.clone(),
            topic,
            partitions,
            on_error: owner.on_error.clone(),
            role: if sent.is_preloaded { InputRole::Preloaded } else { InputRole::Stream },
            holds_back: Vec::new(),
            idle_lag: sent.idle_lag,
            kind: InputKind::Repartition(RepartitionReceiver {
                suffix: suffix.into(),
                sources,
                ..RepartitionReceiver::default()
            }),
        });
        Ok(PlannedStream {
            ports: vec![port],
            partitions,
            partitioning: Partitioning::ByKey { sources: Vec::new(), by_repartition: true },
            store_name: StoreName::new(&owner.name, suffix),
            ..sent
        })
    }

    /// Returns `stream` partitioned by key, over as many partitions as it has. It is repartitioned if need
    /// be.
    pub(super) fn ensure_keyed(
        &mut self,
        owner: &Owner,
        suffix: &str,
        stream: PlannedStream,
    ) -> Result<PlannedStream, Diagnostic> {
        let partitions = stream.partitions;
        self.ensure_keyed_over(owner, suffix, stream, partitions)
    }

    /// Like [`Self::ensure_keyed`], for the input of an aggregate. As little is sent as the aggregate allows.
    pub(super) fn ensure_keyed_for(
        &mut self,
        owner: &Owner,
        aggregate: &Aggregate,
        mut stream: PlannedStream,
    ) -> Result<PlannedStream, Diagnostic> {
        if stream.is_keyed_over(stream.partitions) {
            return self.ensure_keyed(owner, "", stream);
        }
        if aggregate.can_combine() {
            stream = self.add(owner, stream, OperatorKind::Combine(aggregate.clone()));
        }
        let keyed = self.ensure_keyed(owner, "", stream)?;
        let [GraphVertex::Operator(sender), GraphVertex::Input(input)] =
            &mut self.vertices[keyed.vertex() - 1..]
        else {
            return Err(planner_bug("a repartition with no sender"));
        };
        if let (OperatorKind::Repartition(sender), InputKind::Repartition(receiver)) =
            (&mut sender.kind, &mut input.kind)
        {
            let calls = aggregate.aggregation.calls().iter();
            let ids = calls.flat_map(|call| aggregate.accumulator_id(call).to_be_bytes());
            for source in &mut sender.sources {
                source.accumulator_ids = ids.clone().collect();
                source.is_pruned = aggregate.columns_needed().is_some()
                    && !matches!(owner.on_error, OnError::DeadLetter(_));
            }
            receiver.sources.clone_from(&sender.sources);
        }
        Ok(keyed)
    }

    fn ensure_keyed_over(
        &mut self,
        owner: &Owner,
        suffix: &str,
        stream: PlannedStream,
        partitions: u32,
    ) -> Result<PlannedStream, Diagnostic> {
        for &Port { vertex, output } in &stream.key_preserving_outputs {
            let OperatorKind::Process(process) = &mut self.draft(vertex)?.kind else {
                return Err(planner_bug("another operator in place of a processor"));
            };
            process.key_needed_by[output].get_or_insert_with(|| owner.name.clone());
        }
        if stream.is_keyed_over(partitions) {
            self.require_same_partitioner(owner, &stream.partitioning);
            return Ok(stream);
        }
        self.repartition(owner, suffix, stream, partitions)
    }

    /// Returns the streams, in order, with equal keys on equal partitions. Each comes with the suffix for its
    /// repartition, in case it needs one.
    ///
    /// To move few records, the number of partitions is that of the widest keyed table, or else of the widest
    /// keyed stream, or else of the widest stream.
    pub(super) fn copartition(
        &mut self,
        owner: &Owner,
        streams: Vec<(String, PlannedStream)>,
    ) -> Result<Vec<PlannedStream>, Diagnostic> {
        let rank = |stream: &PlannedStream| {
            let is_keyed = stream.partitioning != Partitioning::Unknown;
            (is_keyed && stream.kind == StreamKind::Table, is_keyed, stream.partitions)
        };
        let Some((.., partitions)) = streams.iter().map(|(_, stream)| rank(stream)).max() else {
            return Err(planner_bug("no streams to copartition"));
        };
        let mut keyed = Vec::new();
        for (suffix, stream) in streams {
            keyed.push(self.ensure_keyed_over(owner, &suffix, stream, partitions)?);
        }
        let partitionings = keyed.iter().map(|stream| stream.partitioning.clone());
        if let Some(together) = partitionings.reduce(Partitioning::merge) {
            self.require_same_partitioner(owner, &together);
        }
        Ok(keyed)
    }

    /// Like [`Self::copartition`], for the two sides of a join.
    pub(super) fn copartition_pair(
        &mut self,
        owner: &Owner,
        sides: [(&str, PlannedStream); 2],
    ) -> Result<[PlannedStream; 2], Diagnostic> {
        let sides = sides.map(|(suffix, stream)| (suffix.to_owned(), stream));
        let keyed = self.copartition(owner, sides.into())?;
        keyed.try_into().map_err(|_| planner_bug("a join that does not have two sides"))
    }

    /// If a step needs several producers to agree on each key's partition, makes their sources check at run
    /// time that keys are where murmur2 puts them. A `copartitioned` source is exempt, unless it meets a
    /// repartition.
    fn require_same_partitioner(&mut self, owner: &Owner, partitioning: &Partitioning) {
        if let &Partitioning::ByKey { ref sources, by_repartition } = partitioning
            && (by_repartition || sources.len() > 1)
        {
            self.for_each_source(sources, |source| {
                if by_repartition || !source.is_copartitioned {
                    source.murmur2_needed_by = Some(owner.name.clone());
                }
            });
        }
    }
}
