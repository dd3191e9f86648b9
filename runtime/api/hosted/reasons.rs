//! Answers "why is there no output?" in words.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::activity::Activity;
use crate::api::Status;
use crate::node::{Board, State};
use crate::record::time::Millis;
use crate::task::{TaskId, Wait};
use crate::topology::{Emit, NodeKind, Plan};

/// Of those of one node's tasks.
const MAX_REASONS: usize = 50;

/// What only the node that runs a task knows.
pub fn of_tasks(board: &Board) -> Vec<String> {
    let mut earliest = BTreeMap::<_, (TaskId, &Wait)>::new();
    for (&id, open) in &board.tasks {
        for wait in open.iter().flat_map(|it| &it.standing.waits) {
            let known = earliest
                .entry((id.subtopology, wait.node, wait.clock.is_none()))
                .or_insert((id, wait));
            if (wait.until, wait.clock) < (known.1.until, known.1.clock) {
                *known = (id, wait);
            }
        }
    }
    let plan = board.setup.as_ref().map(|setup| &setup.plan);
    let waits = earliest.into_values().filter_map(|(id, wait)| waiting(plan?, id, wait));
    let failed = Some(board.counts.failed).filter(|&count| count > 0);
    let failed = failed.map(|count| {
        format!(
            "{count} record(s) have failed, and were skipped or dead-lettered. The log says why."
        )
    });
    let remarks = board.counts.remarks.warnings(false).map(|(_, warning)| sentence(&warning));
    waits.chain(failed).chain(remarks).take(MAX_REASONS).collect()
}

fn waiting(plan: &Plan, id: TaskId, wait: &Wait) -> Option<String> {
    let own = plan.subtopologies.get(id.subtopology)?;
    let node = own.nodes.get(wait.node)?;
    let what = match &node.kind {
        NodeKind::Process(_) => "has a timer that fires",
        NodeKind::Aggregate(it) if matches!(it.emit, Emit::Changes | Emit::PerCommit) => {
            return None;
        }
        NodeKind::Aggregate(it) if wait.clock.is_none() && it.emit != Emit::Final => {
            "has a pane that is due"
        }
        _ if node.hold.is_none() && wait.clock.is_some() => return None,
        NodeKind::Aggregate(_) => "has a window that closes",
        _ => "holds records that it lets go",
    };
    let (name, until) = (&node.name, moment(wait.until)?);
    let Some(clock) = wait.clock else {
        return Some(format!("Step `{name}` {what} at {until}, by the wall clock."));
    };
    let places = match wait.behind {
        Some((input, sender)) => {
            let fed_by = own.inputs[input].receiver()?.fed_by.iter();
            Vec::from_iter(
                fed_by.map(|(topic, is_direct)| place(topic, is_direct.then_some(sender))),
            )
        }
        None => node
            .clock
            .inputs
            .iter()
            .flat_map(|&input| match own.inputs[input].receiver() {
                Some(receiver) => {
                    receiver.fed_by.iter().map(|(topic, _)| place(topic, None)).collect()
                }
                None => vec![place(&own.inputs[input].topic, Some(id.partition))],
            })
            .collect(),
    };
    let places = Vec::from_iter(places.into_iter().flatten()).join(" or ");
    let clock = moment(clock).map_or("has not begun".into(), |clock| format!("is {clock}"));
    Some(format!(
        "Step `{name}` {what} when its event time reaches {until}. Its event time {clock}, and is waiting for a later record on {places}."
    ))
}

/// None for one of Weir's own.
fn place(topic: &str, partition: Option<u32>) -> Option<String> {
    let partition = partition.map(|it| format!("partition {it} of ")).unwrap_or_default();
    (!topic.starts_with(crate::log::INTERNAL_PREFIX)).then(|| format!("{partition}topic `{topic}`"))
}

fn moment(time: Millis) -> Option<String> {
    jiff::Timestamp::from_millisecond(time).ok().filter(|_| time >= 0).map(|it| it.to_string())
}

fn sentence(text: &str) -> String {
    let mut characters = text.trim_end_matches('.').chars();
    characters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(characters)
        .chain(['.'])
        .collect()
}

/// With those of every node's tasks, which `activity` has.
pub fn of_whole(
    status: &Status,
    Activity { graph, records, reasons: of_tasks, .. }: &Activity,
) -> Vec<String> {
    let mut reasons = IndexSet::new();
    reasons.extend(match status.state {
        State::Running => None,
        State::Paused => Some("It is paused, and reads nothing.".to_owned()),
        State::Failed => Some("It has failed.".into()),
        State::Restoring => Some("It is reading its state back from the changelogs.".into()),
        State::Rebalancing => Some("It is waiting for its group to deal out tasks.".into()),
        _ => Some("It is not running yet.".into()),
    });
    reasons.extend(status.reason.as_deref().map(sentence));
    let inputs = || status.tasks.iter().flat_map(|task| &task.inputs);
    let count = |id: &String| records.get(id).copied().unwrap_or(0);
    for vertex in graph {
        let mut ends = inputs().filter(|it| it.topic == vertex.name).map(|it| it.end).peekable();
        let taken: u64 = vertex.from.iter().map(|edge| count(&edge.id)).sum();
        match &*vertex.kind {
            "source" if ends.peek().is_some() && ends.all(|end| end == Some(0)) => {
                reasons.insert(format!("Topic `{}` has had no record.", vertex.name));
            }
            "step" if taken > 0 && count(&vertex.id) == 0 => {
                reasons.insert(format!(
                    "Step `{}` has been given {taken} record(s), and has passed none on.",
                    vertex.name
                ));
            }
            _ => {}
        }
    }
    reasons.extend(of_tasks.iter().cloned());
    reasons.extend(match status.lag {
        Some(0) if reasons.is_empty() => {
            Some("Nothing is held up. It has read all its input, and is waiting for more.".into())
        }
        Some(lag @ 1..) => Some(format!("It has about {lag} record(s) still to read.")),
        _ => None,
    });
    reasons.into_iter().collect()
}
