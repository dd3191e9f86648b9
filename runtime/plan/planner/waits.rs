//! Decides which inputs wait for which repartitions.
//!
//! An input waits while a repartition's senders have a backlog, so that a backfill meets records in
//! the order of a live run. But records can come back round to the subtopology that sent them, and
//! then an input must not wait for senders that are waiting for it.

use std::collections::{BTreeSet, HashMap};

use crate::topology::operators::OperatorKind;
use crate::topology::{InputKind, Role, Subtopology};

/// A subtopology, and one of its inputs.
type Place = (usize, usize);

/// For each input, those that must move on for it to.
#[derive(Default)]
struct Needs(HashMap<Place, Vec<Place>>);

impl Needs {
    fn all_of(&self, start: &[Place]) -> BTreeSet<Place> {
        let (mut reached, mut next) = (BTreeSet::from_iter(start.iter().copied()), start.to_vec());
        while let Some(place) = next.pop() {
            next.extend(
                self.0.get(&place).into_iter().flatten().filter(|&&need| reached.insert(need)),
            );
        }
        reached
    }
}

pub fn decide(subtopologies: &mut [Subtopology]) {
    let (mut senders, mut repartitions) = (HashMap::new(), Vec::new());
    for (number, subtopology) in subtopologies.iter().enumerate() {
        for operator in &subtopology.operators {
            if let OperatorKind::Repartition { topic, .. } = &operator.kind {
                senders.insert(
                    topic,
                    Vec::from_iter(operator.watermark.inputs.iter().map(|&input| (number, input))),
                );
            }
        }
    }
    let mut needs = Needs::default();
    for (number, subtopology) in subtopologies.iter().enumerate() {
        for (index, input) in subtopology.inputs.iter().enumerate() {
            if let Some(feeding) = senders.remove(&input.topic) {
                needs.0.insert((number, index), feeding.clone());
                repartitions.push((input.role, (number, index), feeding));
            }
        }
    }
    for (_, (number, index), feeding) in &repartitions {
        let topic = |place @ (number, input): Place| {
            let input = &subtopologies[number].inputs[input];
            input.source().map(|_| (input.topic.clone(), feeding.contains(&place)))
        };
        let fed_by = needs.all_of(feeding).into_iter().filter_map(topic).collect();
        if let InputKind::Repartition(receiver) = &mut subtopologies[*number].inputs[*index].kind {
            receiver.fed_by = fed_by;
        }
    }
    // Tables choose first, since a lookup that does not wait misses.
    repartitions.sort_by_key(|&(role, ..)| role);
    for (role, (number, index), feeding) in repartitions {
        let (needed, inputs) = (needs.all_of(&feeding), &mut subtopologies[number].inputs);
        // To wait for a stream that comes back round would only let its senders' inputs run ahead.
        let comes_round = needed.iter().any(|&(other, _)| other == number);
        let waits = |&input: &usize| {
            input != index
                && !needed.contains(&(number, input))
                && (role != Role::Stream || !comes_round)
        };
        let waiting = Vec::from_iter((0..inputs.len()).filter(waits));
        waiting
            .iter()
            .for_each(|&input| needs.0.entry((number, input)).or_default().extend(&feeding));
        if let InputKind::Repartition(receiver) = &mut inputs[index].kind {
            receiver.awaited_by = waiting;
        }
    }
}
