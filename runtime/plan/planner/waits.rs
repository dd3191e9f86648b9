//! Decides which inputs wait for which repartitions.
//!
//! An input waits while a repartition's senders have a backlog, so that a backfill meets records in the order
//! of a live run. But records can loop back to the subtopology that sent them, and then an input must not
//! wait for senders that are waiting for it.

use std::collections::{BTreeSet, HashMap};

use crate::topology::Subtopology;
use crate::topology::inputs::{InputKind, InputRole};
use crate::topology::operators::{OperatorKind, Repartition};

/// One input of the plan.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct InputId {
    subtopology: usize,
    input: usize,
}

/// An input that is a repartition.
struct RepartitionInput {
    id: InputId,
    role: InputRole,
    /// The inputs of the sending subtopology that feed the repartition.
    sender_inputs: Vec<InputId>,
}

/// For each input, the inputs that must make progress before it can.
#[derive(Default)]
struct Dependencies(HashMap<InputId, Vec<InputId>>);

impl Dependencies {
    fn add(&mut self, input: InputId, needed: &[InputId]) {
        self.0.entry(input).or_default().extend(needed);
    }

    /// The inputs in `start`, and all that they depend on, directly or not.
    fn reachable_from(&self, start: &[InputId]) -> BTreeSet<InputId> {
        let mut reached = BTreeSet::from_iter(start.iter().copied());
        let mut to_visit = start.to_vec();
        while let Some(input) = to_visit.pop() {
            for &needed in self.0.get(&input).into_iter().flatten() {
                if reached.insert(needed) {
                    to_visit.push(needed);
                }
            }
        }
        reached
    }
}

/// Fills in `upstream_topics` and `awaited_by` of every repartition's receiver.
pub fn decide(subtopologies: &mut [Subtopology]) {
    let mut repartitions = find_repartitions(subtopologies);
    let mut dependencies = Dependencies::default();
    for repartition in &repartitions {
        dependencies.add(repartition.id, &repartition.sender_inputs);
    }

    for RepartitionInput { id, sender_inputs, .. } in &repartitions {
        let mut upstream_topics = BTreeSet::new();
        for upstream in dependencies.reachable_from(sender_inputs) {
            let input = &subtopologies[upstream.subtopology].inputs[upstream.input];
            if input.source().is_some() {
                let is_direct = sender_inputs.contains(&upstream);
                upstream_topics.insert((input.topic.clone(), is_direct));
            }
        }
        let input = &mut subtopologies[id.subtopology].inputs[id.input];
        if let InputKind::Repartition(receiver) = &mut input.kind {
            receiver.upstream_topics = upstream_topics;
        }
    }

    // Each wait rules out those that would close a cycle with it. The repartitions of tables choose first,
    // since a lookup that does not wait for its table misses rows.
    repartitions.sort_by_key(|repartition| repartition.role);
    for RepartitionInput { id, role, sender_inputs } in repartitions {
        let needed = dependencies.reachable_from(&sender_inputs);
        let inputs = &mut subtopologies[id.subtopology].inputs;
        let loops_back = needed.iter().any(|other| other.subtopology == id.subtopology);
        // To wait for a stream that loops back would only let its senders' inputs run ahead.
        let is_worth_waiting = role != InputRole::Stream || !loops_back;
        let mut waiting = Vec::new();
        for input in 0..inputs.len() {
            let other = InputId { subtopology: id.subtopology, input };
            if is_worth_waiting && other != id && !needed.contains(&other) {
                dependencies.add(other, &sender_inputs);
                waiting.push(input);
            }
        }
        if let InputKind::Repartition(receiver) = &mut inputs[id.input].kind {
            receiver.awaited_by = waiting;
        }
    }
}

fn find_repartitions(subtopologies: &[Subtopology]) -> Vec<RepartitionInput> {
    let mut sender_inputs_by_topic = HashMap::new();
    for (number, subtopology) in subtopologies.iter().enumerate() {
        for operator in &subtopology.operators {
            if let OperatorKind::Repartition(Repartition { topic, .. }) = &operator.kind {
                let inputs = operator.watermark_sources.inputs.iter();
                let ids = inputs.map(|&input| InputId { subtopology: number, input });
                sender_inputs_by_topic.insert(topic, Vec::from_iter(ids));
            }
        }
    }
    let mut repartitions = Vec::new();
    for (number, subtopology) in subtopologies.iter().enumerate() {
        for (index, input) in subtopology.inputs.iter().enumerate() {
            if let Some(sender_inputs) = sender_inputs_by_topic.remove(&input.topic) {
                let id = InputId { subtopology: number, input: index };
                repartitions.push(RepartitionInput { id, role: input.role, sender_inputs });
            }
        }
    }
    repartitions
}
