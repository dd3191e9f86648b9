//! Refuses a manifest whose settings do not go together.

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;

use super::clauses::{EmitClause, WindowClause};
use super::document::{Document, OutputKind, SourceSection, Step};
use crate::diagnostics::forbid;
use crate::topology::on_error::OnError;
use crate::topology::operators::{Emit, Trigger};
use crate::values::Name;

/// The most sources, tables, seeds, steps and sinks in all. This bounds the planner's recursion, and its work
/// that is quadratic.
const MAX_SECTIONS: usize = 500;

pub fn check(document: &Document) -> Result<(), Diagnostic> {
    if document.inputs().all(|(_, input)| input.is_global()) {
        return Err(Diagnostic::at(&document.name, "the application has no source")
            .with_help("add a table such as `[source.lines]` with `topic = \"lines\"`"));
    }
    if document.read_topics().count() + document.step.len() + document.sink.len() > MAX_SECTIONS {
        let message =
            format!("the application has more than {MAX_SECTIONS} sources, steps and sinks");
        return Err(Diagnostic::at(&document.name, message).with_help("split it in two"));
    }
    let names = Vec::from_iter(document.inputs().map(|(name, _)| name).chain(document.step.keys()));
    if let Some(repeat) = first_repeat(&names) {
        let message = format!("`{}` names two sources, tables or steps", repeat.get_ref().0);
        return Err(Diagnostic::at(repeat, message).with_help("rename one of them"));
    }
    check_topics(document)?;
    for source in document.source.values() {
        check_source(source)?;
    }
    for table in document.table.values() {
        check_table(table)?;
    }
    for (name, step) in &document.step {
        check_guest(document, name, step)?;
        check_clauses(step)?;
    }
    Ok(())
}

/// Refuses a topic that is read twice, or both read and written.
fn check_topics(document: &Document) -> Result<(), Diagnostic> {
    let read = Vec::from_iter(document.read_topics());
    for (index, (topic, reader)) in read.iter().enumerate() {
        let name = &topic.get_ref().0;
        if let Some((_, first)) = read[..index].iter().find(|(other, _)| other == topic) {
            return Err(Diagnostic::at(topic, format!("{first} already reads the topic `{name}`")).with_help(
                "remove this one: many steps can read one source, and `as = \"table\"` makes a table of it",
            ));
        }
        let message = format!("the application writes to `{name}`, which it also reads");
        let late = document.step.values().filter_map(|step| step.late.as_ref());
        let mut written = document.sink.values().map(|sink| &sink.topic).chain(late);
        if let Some(written) = written.find(|written| written == topic) {
            return Err(Diagnostic::at(written, message).with_help(format!(
                "that can form a cycle; write elsewhere, or read the step itself in place of {reader}"
            )));
        }
        let inputs = document.inputs().map(|(_, source)| &source.on_error);
        let steps = document.step.values().map(|step| &step.on_error);
        let sinks = document.sink.values().map(|sink| &sink.on_error);
        let looping = OnError::DeadLetter(topic.get_ref().clone());
        let mut policies = inputs.chain(steps).chain(sinks).chain([&document.on_error]).flatten();
        if let Some(policy) = policies.find(|policy| *policy.get_ref() == looping) {
            return Err(
                Diagnostic::at(policy, message).with_help("give dead letters a topic of their own")
            );
        }
    }
    Ok(())
}

fn check_source(source: &SourceSection) -> Result<(), Diagnostic> {
    let why = "only a table has this setting";
    let help = "remove it, or make this a [table.NAME]";
    forbid(&source.global, why, help)?;
    forbid(&source.preload, why, help)?;
    forbid(&source.history, why, help)?;
    forbid(&source.ttl, why, help)
}

fn check_table(table: &SourceSection) -> Result<(), Diagnostic> {
    forbid(&table.start, "a table is always read from its earliest record", "remove this")?;
    forbid(&table.windowed_keys, "a table has one row for each key", "make this a [source.NAME]")?;
    if table.is_global() {
        let why = "a global table has no watermark";
        let help = "remove this, or `global`";
        forbid(&table.history, why, help)?;
        forbid(&table.ttl, why, help)?;
        if let Some(policy) =
            table.on_error.as_ref().filter(|policy| policy.get_ref().topic().is_some())
        {
            return Err(Diagnostic::at(
                policy,
                "every node would send a global table's dead letters",
            )
            .with_help("use \"skip\" or \"stop\""));
        }
    }
    Ok(())
}

/// Checks a step's settings for its processor and its component.
fn check_guest(document: &Document, name: &Spanned<Name>, step: &Step) -> Result<(), Diagnostic> {
    let has_component = document.component_of(step).is_some();
    let needs_processor = step.rekeys
        || step.format.is_some()
        || !(step.stores.0.is_empty() && step.outputs.is_empty() && step.tables.is_empty())
        || (!has_component && (step.component.is_some() || !step.config.is_empty()));
    let stores = step.stores.0.keys().map(|store| &store.0);
    let stores = Vec::from_iter(stores.chain(step.tables.iter().map(Spanned::get_ref)));
    match &step.process {
        None if needs_processor => {
            Err(Diagnostic::at(name, "this step has a processor's settings but no processor")
                .with_help("add `process = \"FUNCTION\"`"))
        }
        Some(function) if !has_component => {
            Err(Diagnostic::at(function, "no component is named for this function").with_help(
                "add `component = \"FILE.wasm\"` at the top of the manifest, or to this step",
            ))
        }
        _ if first_repeat(&step.outputs).is_some() => {
            Err(Diagnostic::at(name, "this step lists an output twice")
                .with_help("remove one from `outputs`"))
        }
        _ if first_repeat(&stores).is_some() => {
            Err(Diagnostic::at(name, "this step lists a store or table twice")
                .with_help("give each in `stores` and `tables` a name of its own"))
        }
        _ => Ok(()),
    }
}

/// The first item that equals an earlier item.
fn first_repeat<T: PartialEq>(items: &[T]) -> Option<&T> {
    let index = (1..items.len()).find(|&index| items[..index].contains(&items[index]))?;
    Some(&items[index])
}

/// Checks that a step's clauses, such as `window`, `aggregate` and `emit`, go together.
fn check_clauses(step: &Step) -> Result<(), Diagnostic> {
    let add_aggregate = "add one, such as `aggregate = { n = \"count(*)\" }`";
    if step.aggregate.is_some() {
        forbid(&step.process, "a step cannot both process and aggregate", "make it two steps")?;
    } else {
        forbid(&step.window, "a window needs an aggregate", add_aggregate)?;
        forbid(&step.having, "`having` needs an aggregate", "use `filter`")?;
    }
    for columns in step.aggregate.iter().chain(&step.select) {
        if columns.get_ref().is_empty() {
            return Err(Diagnostic::at(columns, "this names no column")
                .with_help("add NAME = \"EXPRESSION\""));
        }
    }
    if let Some(empty) =
        step.group_by.iter().chain(&step.key).find(|key| key.0.get_ref().is_empty())
    {
        return Err(Diagnostic::at(&empty.0, "this list is empty").with_help("add an expression"));
    }
    if let Some(empty) = step.explode.as_ref().filter(|explode| explode.get_ref().is_empty()) {
        return Err(
            Diagnostic::at(empty, "this names no array").with_help("add NAME = \"EXPRESSION\"")
        );
    }
    if step.group_by.is_none() {
        forbid(&step.group_nulls, "this goes with `group-by`", "remove it")?;
    }
    if step.join.is_some() && step.from.iter().count() > 1 {
        return Err(Diagnostic::at(&step.from.0, "a join has one input in `from`")
            .with_help("merge these in a step of their own"));
    }
    if let Some(window) = &step.window {
        WindowClause::check(window)?;
        forbid(&step.ttl, "windows expire by themselves", "remove this")?;
    } else if step.join.as_ref().is_none_or(|join| join.get_ref().time_bound().is_none()) {
        let why = "only windows and joins of two streams have late records";
        forbid(&step.late, why, "remove this")?;
    }
    if step.output_kind() != Some(OutputKind::Table) {
        let help = "add `as = \"table\"`, or remove this";
        forbid(&step.history, "only a table has a history", help)?;
        if step.aggregate.is_none() {
            forbid(&step.ttl, "only a table or an aggregate has a time to live", help)?;
        }
    }
    let Some(emit) = &step.emit else { return Ok(()) };
    match *emit.get_ref() {
        EmitClause::Every(_) | EmitClause::Results(Emit::Changes) => Ok(()),
        _ if step.aggregate.is_none() => {
            Err(Diagnostic::at(emit, "this `emit` needs an aggregate").with_help(add_aggregate))
        }
        EmitClause::Results(
            Emit::Final
            | Emit::Triggered(Trigger { early: None, .. } | Trigger { late: Some(_), .. }),
        ) if step.window.is_none() => {
            Err(Diagnostic::at(emit, "with no window, a result is never final, on time or late")
                .with_help(
                    "add a `window`, or use \"changes\", \"per-commit\", `every` or `early`",
                ))
        }
        EmitClause::Results(_) => Ok(()),
    }
}
