//! Says which windows and timers a node's tasks are waiting for, and what their watermarks wait for.

use std::collections::BTreeMap;

use weir_engine::node::RunControl;
use weir_engine::operators::{DueReason, DueResult, next_due};
use weir_engine::task::{PendingTimer, TaskId};
use weir_plan::{Emit, OperatorKind, OperatorSpec, Plan};
use weir_sandbox::TimerKind;
use weir_state::Shard;

use super::reasons::format_time;

/// One sentence for each operator and kind of time, about the window or timer that is due first on this node.
pub fn of_node(control: &RunControl) -> Vec<String> {
    let app_status = control.app_status.lock();
    let Some(setup) = app_status.setup.clone() else { return Vec::new() };
    let tasks =
        Vec::from_iter(app_status.tasks.iter().filter_map(|(&id, it)| Some((id, it.clone()?))));
    drop(app_status);

    // The key is the subtopology, the operator, and whether the wait is for the wall clock.
    let mut earliest = BTreeMap::<_, (DueResult, TaskId, &PendingTimer)>::new();
    for (id, task) in &tasks {
        for wait in &task.task_progress.pending_timers {
            let Some(operator) = setup.subtopology(*id).operators.get(wait.operator) else {
                continue;
            };
            let key = (id.subtopology, wait.operator, wait.watermark.is_none());
            let known = earliest.get(&key).map(|(due, _, wait)| (due.at, wait.watermark));
            let is_first = |at| known.is_none_or(|known| (at, wait.watermark) < known);
            // Nothing is due before a task's first timer, so most tasks' state need not be read.
            if is_first(wait.until)
                && let Some(due) =
                    first_due(operator, wait, &task.shards).filter(|due| is_first(due.at))
            {
                earliest.insert(key, (due, *id, wait));
            }
        }
    }
    earliest
        .into_values()
        .filter_map(|(due, id, wait)| describe_wait(&setup.plan, id, wait, due))
        .collect()
}

/// When an operator will next emit a result that it holds back. Returns `None` if it holds none back.
fn first_due(
    operator: &OperatorSpec,
    wait: &PendingTimer,
    shards: &[(String, Shard)],
) -> Option<DueResult> {
    let first_timer = |occasion| Some(DueResult { at: wait.until, occasion });
    match &operator.kind {
        OperatorKind::Process(_) => first_timer(DueReason::Closing),
        OperatorKind::Aggregate(it) if matches!(it.emit, Emit::Changes | Emit::PerCommit) => None,
        _ if operator.watermark_hold.is_none() && wait.watermark.is_some() => None,
        OperatorKind::Aggregate(aggregate) => {
            let (_, shard) = shards.iter().find(|it| Some(&it.0) == operator.changelog.as_ref())?;
            let kind = wait.watermark.map_or(TimerKind::ProcessingTime, |_| TimerKind::EventTime);
            let found = shard.snapshot().and_then(|shard| next_due(aggregate, &shard, kind));
            found.unwrap_or_else(|_| first_timer(DueReason::Unknown))
        }
        _ => first_timer(DueReason::Closing),
    }
}

fn describe_wait(
    plan: &Plan,
    id: TaskId,
    wait: &PendingTimer,
    DueResult { at, occasion }: DueResult,
) -> Option<String> {
    let operator = &plan.subtopologies[id.subtopology].operators[wait.operator];
    let at = format_time(at)?;
    let (when, before) = match wait.watermark {
        Some(_) => {
            (format!("when its watermark reaches {at}"), format!("its watermark reaches {at}"))
        }
        None => (format!("at {at}, by the wall clock"), format!("{at}, by the wall clock")),
    };
    let what = match (&operator.kind, occasion) {
        (OperatorKind::Process(_), _) => format!("has a timer that fires {when}"),
        (_, DueReason::Unknown) => format!("has no window that closes before {before}"),
        (_, DueReason::Pane) => format!("has a pane that is due {when}"),
        (_, DueReason::OnTimePane { closes_at }) => format!(
            "has a window whose on-time pane is due {when}, and which closes at {}",
            format_time(closes_at)?
        ),
        (OperatorKind::Aggregate(_), _) => format!("has a window that closes {when}"),
        _ => format!("holds records that it lets go {when}"),
    };
    let watermark = wait.watermark.map(|watermark| {
        let value = format_time(watermark)
            .map_or("has not begun".into(), |watermark| format!("is {watermark}"));
        format!(
            " Its watermark {value}, and is waiting for {}.",
            describe_awaited_records(plan, id, wait)
        )
    });
    Some(format!("Step `{}` {what}.{}", operator.name, watermark.unwrap_or_default()))
}

/// Names the records that would move a step's watermark.
fn describe_awaited_records(plan: &Plan, id: TaskId, wait: &PendingTimer) -> String {
    let subtopology = &plan.subtopologies[id.subtopology];
    let inputs = match wait.behind {
        Some((input, _)) => vec![input],
        None => subtopology.operators[wait.operator].watermark_sources.inputs.clone(),
    };
    // The source topics that feed those inputs, each with the partition that is behind, if that is known.
    let mut topics = Vec::new();
    for input in inputs.into_iter().map(|input| &subtopology.inputs[input]) {
        match input.receiver() {
            Some(receiver) => {
                topics.extend(receiver.upstream_topics.iter().map(|(topic, is_direct)| {
                    (&**topic, wait.behind.filter(|_| *is_direct).map(|(_, sender)| sender))
                }))
            }
            None => topics.push((&*input.topic, Some(id.partition))),
        }
    }
    topics.retain(|(topic, _)| !topic.starts_with(weir_log::INTERNAL_PREFIX));
    let places = topics.iter().map(|(topic, partition)| match partition {
        Some(partition) => format!("partition {partition} of topic `{topic}`"),
        None => format!("topic `{topic}`"),
    });
    let sources = plan.sources().filter(|(topic, _)| topics.iter().any(|it| it.0 == *topic));
    let delay = sources.map(|(_, source)| source.watermark_delay).max().filter(|&it| it > 0);
    let delay = delay.map(|delay| {
        let delay = std::time::Duration::from_millis(delay.unsigned_abs());
        format!(", which it trails by a `watermark-delay` of {}", humantime::format_duration(delay))
    });
    format!(
        "a later record on {}{}",
        Vec::from_iter(places).join(" or "),
        delay.unwrap_or_default()
    )
}
