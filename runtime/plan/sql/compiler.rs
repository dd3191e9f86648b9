//! Holds a manifest while queries are added to it, and gives each the streams and tables it reads.

use std::collections::HashMap;

use weir_model::diagnostic::{Diagnostic, suggest};

use super::Outcome;
use super::ast::{At, Function, IfExists, Span};
use super::catalog::Relation;
use super::draft::{Draft, Section};
use super::typing::is_reserved;
use crate::Invalid;

/// `*` and joins can make a manifest far longer than its SQL.
const MAX_MANIFEST_BYTES: usize = 256 << 10;

pub struct Compiler<'a> {
    pub relations: Vec<Relation>,
    pub functions: &'a [Function],
    pub draft: Draft,
    /// What a step reads a relation by, if the manifest has it yet.
    pub steps: HashMap<String, String>,
    /// The queries whose topics have other timestamps than their rows do within the application.
    pub stamped: Vec<String>,
    /// Where the properties of each are, if this text declares it.
    pub places: HashMap<String, Span>,
    /// Streams are read from their present end.
    pub starts_at_end: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(name: &str, relations: Vec<Relation>, functions: &'a [Function]) -> Self {
        let (mut draft, steps, places) = <(Draft, _, _)>::default();
        draft.top.put("name", name);
        Self {
            relations,
            functions,
            draft,
            steps,
            places,
            starts_at_end: false,
            stamped: Vec::new(),
        }
    }

    /// A relation, and the name of the source or step that has its rows.
    pub fn read(&mut self, name: &At<String>) -> Outcome<(Relation, String)> {
        let relation = find(&self.relations, name)?.clone();
        if !self.steps.contains_key(&relation.name) {
            let is_read = |it: &&Relation| {
                self.steps.contains_key(&it.name)
                    && it.topic == relation.topic
                    && it.name != relation.name
            };
            if let Some(other) = self.relations.iter().find(is_read) {
                return Err(name
                    .unsupported(format_args!(
                        "reading the topic `{}` as both {} and {}",
                        relation.topic, other.name, relation.name
                    ))
                    .with_help(format!("read {}, or make this another application", other.name)));
            }
            // Windows that are read from a topic are a stream of updates.
            let is_table = relation.is_table && relation.window.is_none();
            let span = self.places.get(&relation.name).unwrap_or(&name.span);
            let mut source = end(if is_table { "table" } else { "source" }, &relation, span);
            if self.starts_at_end && !is_table {
                source.put("start", "latest");
            }
            self.add(source, name)?;
            self.steps.insert(relation.name.clone(), relation.name.clone());
        }
        if self.stamped.contains(&relation.name) {
            return Err(name
                .unsupported("reading, in the same application, a query that sets TIMESTAMP")
                .with_help("give its source that TIMESTAMP, with a TIME_UNIT if need be, or make this another application"));
        }
        let step = self.steps[&relation.name].clone();
        Ok((relation, step))
    }

    pub fn add<T>(&mut self, section: Section, place: &At<T>) -> Outcome<()> {
        self.draft.add(section);
        match self.draft.size() <= MAX_MANIFEST_BYTES {
            true => Ok(()),
            false => Err(place
                .diagnostic("the queries come to over the limit of 256 KiB")
                .with_help("select fewer columns, or split the application")),
        }
    }
}

/// A source, a table or a sink for a relation's topic.
pub fn end(kind: &str, relation: &Relation, span: &Span) -> Section {
    let mut section = Section::new(kind, &relation.name, span);
    section.put("topic", &*relation.topic);
    let others: &[&str] = if kind == "sink" {
        &[
            "time",
            "time-unit",
            "watermark-delay",
            "max-future",
            "idle",
            "advance-when-idle",
            "repartition",
            "copartitioned",
            "preload",
            "decode",
        ]
    } else {
        &["subject-naming", "encode"]
    };
    for (name, value) in
        relation.settings.iter().filter(|(name, _)| !others.contains(&name.as_str()))
    {
        section.put(
            name,
            if kind == "sink" && name == "windowed-keys" { true.into() } else { value.clone() },
        );
    }
    if let keys @ [_, ..] = &relation.part(true)[..] {
        section.put_columns("key-columns", keys.into());
    }
    section.put_columns("columns", relation.part(false));
    section
}

/// Of several applications' relations with one name and topic, the one that knows most.
pub fn find<'r>(relations: &'r [Relation], name: &At<String>) -> Outcome<&'r Relation> {
    let named = || relations.iter().filter(|it| it.name == name.it);
    let best = named()
        .max_by_key(|it| (it.app.is_none(), it.is_derived, it.is_stored))
        .ok_or_else(|| {
            let names = Vec::from_iter(relations.iter().map(|it| &*it.name));
            let help = if names.is_empty() {
                "declare it with CREATE STREAM or CREATE TABLE".into()
            } else {
                suggest(name, &names)
            };
            name.diagnostic(format!("there is no stream or table `{}`", name.it))
                .with_help(help.replace("the fields there are", "there are"))
        })?;
    match (&best.app, named().find(|it| it.topic != best.topic).and_then(|it| it.app.as_ref())) {
        (Some(one), Some(other)) => Err(name
            .diagnostic(format!("both {one} and {other} have a `{}`", name.it))
            .with_help("choose one with --app")),
        _ => Ok(best),
    }
}

/// Whether a declaration takes the place of an earlier one of its name. If not, it is passed over.
pub fn replaces(name: &At<String>, if_exists: IfExists) -> Outcome<bool> {
    match if_exists {
        IfExists::Fail => Err(name
            .diagnostic(format!("`{}` is declared twice", name.it))
            .with_help("rename one, or write CREATE OR REPLACE")),
        other => Ok(other == IfExists::Replace),
    }
}

pub fn add_function(functions: &mut Vec<Function>, function: Function) -> Outcome<()> {
    if is_reserved(&function.name) {
        return Err(function.name.diagnostic("no function can have this name"));
    }
    match functions.iter_mut().find(|it| it.name.eq_ignore_ascii_case(&function.name)) {
        Some(old) if replaces(&function.name, function.if_exists)? => *old = function,
        Some(_) => {}
        None => functions.push(function),
    }
    Ok(())
}

/// Shows a mistake at the first name in its message, if that is within its span.
pub fn show(path: &str, text: &str, mut diagnostic: Diagnostic) -> Invalid {
    let named = diagnostic.message.split('`').nth(1).or(match &*diagnostic.message {
        "a subquery is not supported" => Some("SELECT"),
        "a lambda is not supported" => Some("=>"),
        other => other.strip_suffix(" is not supported"),
    });
    let (within, is_part) = (text[diagnostic.span.clone()].to_ascii_uppercase(), |it: char| {
        it.is_alphanumeric() || it == '_'
    });
    if let Some(name) = named.map(str::to_ascii_uppercase).filter(|name| !name.is_empty())
        && let Some((at, _)) = within.match_indices(&name).find(|(at, _)| {
            !within[..*at].ends_with(is_part) && !within[at + name.len()..].starts_with(is_part)
        })
    {
        diagnostic.span = diagnostic.span.start + at..diagnostic.span.start + at + name.len();
    }
    // What is said to those who write manifests.
    diagnostic.help = diagnostic.help.map(|help| match &*help {
        "join another step instead" => "create a stream or a table from it, and join that".into(),
        "give the step a `window`" => "use WINDOW with GROUP BY".into(),
        _ if help.starts_with("the component has") => {
            "docs/expressions.md lists the functions".into()
        }
        _ => help.replace("an earlier step", "an earlier query"),
    });
    Invalid::at(path, text, diagnostic)
}
