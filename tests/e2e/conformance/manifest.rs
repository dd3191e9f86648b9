//! An operator as a manifest. Inputs are `{"v": TEXT}`, and outputs `{"result": VALUE}`.

use super::operator::{Emit, Fold, Join, JoinKind, Operator, Part, Regroup, StreamJoin, Window};

const FOREIGN_KEY: &str =
    r#", on = "CASE WHEN split_part(v, '|', 2) = '' THEN NULL ELSE split_part(v, '|', 2) END""#;

const PUNCTUATE: &str = "from = ['l', 'r']\nprocess = 'punctuate'\nstores = ['schedule']\n";

/// All that follows the manifest's `name` and `component`.
pub fn manifest(operator: &Operator) -> String {
    let (inputs, step) = (inputs(operator), step(operator));
    let retractions = matches!(operator, Operator::BeamSum(_));
    let retractions = if retractions { "retractions = true\n" } else { "" };
    format!(
        "{inputs}[step.tested]\n{step}[sink.out]\nfrom = 'tested'\ntopic = 'out'\n{retractions}"
    )
}

fn inputs(operator: &Operator) -> String {
    let source = |name, topic| format!("[source.{name}]\ntopic = '{topic}'\n");
    let table = |name, topic, history: Option<i64>| {
        let history = history.map(|ms| format!("history = '{ms}ms'\n")).unwrap_or_default();
        format!("[table.{name}]\ntopic = '{topic}'\n{history}")
    };
    match *operator {
        Operator::Aggregate { .. } | Operator::WindowAggregate { .. } => source("input", "input"),
        // Only the watermark moves Beam's clock.
        Operator::BeamSum(_) => source("input", "input") + "watermark-delay = '1000d'\n",
        Operator::Table { .. } => table("input", "input", None),
        Operator::TableRegroup(Regroup { history_retention, .. }) => {
            table("input", "input", history_retention)
        }
        Operator::StreamStreamJoin(_) | Operator::Punctuate { .. } => {
            source("l", "left") + &source("r", "right")
        }
        Operator::StreamTableJoin { history_retention, .. } => {
            source("l", "left") + &table("r", "right", history_retention)
        }
        Operator::StreamGlobalJoin { .. } => {
            source("l", "left") + &table("r", "right", None) + "global = true\n"
        }
        Operator::TableTableJoin { history_retention, .. } => {
            table("l", "left", history_retention) + &table("r", "right", history_retention)
        }
        Operator::ForeignKeyJoin(_) => table("l", "left", None) + &table("r", "right", None),
    }
}

fn step(operator: &Operator) -> String {
    match operator {
        Operator::Aggregate { aggregate, suppress_time_limit } => {
            fold(aggregate, "v") + &rate_limit(*suppress_time_limit)
        }
        Operator::Table { suppress_time_limit } => {
            format!(
                "from = 'input'\nselect = {{ result = 'v' }}\n{}",
                rate_limit(*suppress_time_limit)
            )
        }
        Operator::TableRegroup(regroup) => {
            fold(&regroup.aggregate, column(regroup.group_value))
                + &group_by(regroup)
                + &rate_limit(regroup.suppress_time_limit)
        }
        Operator::WindowAggregate { window, aggregate, emit } => {
            let emit = if *emit == Emit::Update { "changes" } else { "final" };
            let fold = fold(aggregate, "coalesce(v, 'null')");
            format!("{fold}window = {}\nemit = '{emit}'\n", window_of(*window))
        }
        Operator::BeamSum(beam) => format!(
            "from = 'input'\naggregate = {{ result = 'sum(CAST(v AS BIGINT))' }}\nwindow = {}\nemit = {}\n",
            beam.window(),
            beam.emit()
        ),
        Operator::StreamStreamJoin(StreamJoin { join, before, after, grace }) => {
            let bounds = if before == after {
                format!("within = '{before}ms'")
            } else {
                format!("before = '{before}ms', after = '{after}ms'")
            };
            joined(join, &format!(", {bounds}, grace = '{grace}ms'"))
        }
        Operator::StreamTableJoin { join, grace, .. } => {
            joined(join, &grace.map(|ms| format!(", grace = '{ms}ms'")).unwrap_or_default())
        }
        Operator::StreamGlobalJoin { join, by_foreign_key: false }
        | Operator::TableTableJoin { join, .. } => joined(join, ""),
        Operator::StreamGlobalJoin { join, by_foreign_key: true }
        | Operator::ForeignKeyJoin(join) => joined(join, FOREIGN_KEY),
        Operator::Punctuate { interval } => {
            format!("{PUNCTUATE}config = {{ interval = {interval} }}\n")
        }
    }
}

/// `concat` is the probe's aggregator.
fn fold(fold: &Fold, value: &str) -> String {
    let result = match fold {
        Fold::Count => "count(*)".to_owned(),
        Fold::Concat { init } if init.is_empty() => format!("concat({value})"),
        Fold::Concat { init } => format!("'{init}' || concat({value})"),
    };
    format!("from = 'input'\naggregate = {{ result = {result:?} }}\n")
}

fn column(part: Part) -> &'static str {
    match part {
        Part::Key => "ROWKEY",
        Part::Value => "v",
    }
}

fn group_by(regroup: &Regroup) -> String {
    let (group, keys) = (column(regroup.group_key), &regroup.null_group_for_keys);
    match (regroup.group_key, keys.is_empty()) {
        (Part::Key, true) => String::new(),
        (Part::Value, true) => format!("group-by = '{group}'\n"),
        (_, false) => {
            let nulls = keys.iter().map(|key| format!("WHEN ROWKEY = '{key}' THEN NULL "));
            format!("group-by = \"CASE {}ELSE {group} END\"\n", String::from_iter(nulls))
        }
    }
}

fn rate_limit(limit: Option<i64>) -> String {
    limit.map(|ms| format!("emit = {{ every = '{ms}ms' }}\n")).unwrap_or_default()
}

fn window_of(window: Window) -> String {
    let (shape, grace) = match window {
        Window::Time { size, advance, grace } if size == advance => {
            (format!("tumbling = '{size}ms'"), grace)
        }
        Window::Time { size, advance, grace } => {
            (format!("hopping = '{size}ms', advance = '{advance}ms'"), grace)
        }
        Window::Sliding { difference, grace } => (format!("sliding = '{difference}ms'"), grace),
        Window::Session { gap, grace, .. } => (format!("session = '{gap}ms'"), grace),
    };
    format!("{{ {shape}, grace = '{grace}ms' }}")
}

fn joined(join: &Join, options: &str) -> String {
    let kind = match join.kind {
        JoinKind::Inner => "inner",
        JoinKind::Left => "left",
        JoinKind::Outer => "outer",
    };
    let result = format!("'{}'", join.joiner)
        .replace("{l}", "' || coalesce(l.v, 'null') || '")
        .replace("{r}", "' || coalesce(r.v, 'null') || '");
    let result = result.trim_start_matches("'' || ").trim_end_matches(" || ''");
    format!(
        "from = 'l'\njoin = {{ with = 'r', type = '{kind}'{options} }}\nselect = {{ result = {result:?} }}\n"
    )
}
