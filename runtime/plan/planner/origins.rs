//! Traces what reaches a node back to where it was made.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use sha2::{Digest, Sha256};
use toml::Spanned;

use weir_model::expr::terms::tokenize;
use weir_model::types::Format;

use crate::manifest::document::{Document, Step};
use crate::manifest::topic_formats::KeyFormatName;
use crate::topology::operators::OperatorKind;
use crate::topology::{OperatorSpec, Plan, Subtopology};
use crate::values::Strings;

/// The nearest nodes before one that keep the rows which they send, and later update.
#[derive(Default)]
pub struct Feeders {
    /// Their changelogs, each with its step.
    pub keepers: BTreeMap<String, String>,
    /// What is done to the rows on the way.
    pub transforms: BTreeSet<String>,
}

/// Follows names through a manifest, and remembers what it has found of each.
pub struct Tracer<'a> {
    document: &'a Document,
    known: HashMap<String, Origins>,
}

#[derive(Clone, Default)]
struct Origins {
    /// What made the keys.
    keys: BTreeSet<String>,
    /// The sources and tables that the records stem from.
    inputs: BTreeSet<String>,
    /// What the `select`s on the way have made each column from.
    columns: BTreeMap<String, BTreeSet<String>>,
}

impl Origins {
    fn add(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.inputs.extend(other.inputs);
        for (name, definitions) in other.columns {
            self.columns.entry(name).or_default().extend(definitions);
        }
    }

    /// Each word of an expression, with each thing that it may stand for.
    fn meanings(&self, expression: &str) -> Vec<(String, String)> {
        let tokens = tokenize(expression).unwrap_or_default();
        let words =
            tokens.iter().map(|it| it.token.to_string().trim_matches(['"', '`']).to_owned());
        let meanings = |word: String| {
            let known = self.columns.get(&word).cloned().unwrap_or_else(|| [word.clone()].into());
            known.into_iter().map(move |meaning| (word.clone(), meaning))
        };
        words.flat_map(meanings).collect()
    }

    /// A column that is only passed on, or renamed, keeps its definitions.
    fn definitions(&self, expression: &str) -> BTreeSet<String> {
        let meanings = self.meanings(expression);
        match meanings.iter().all(|(word, _)| *word == meanings[0].0) {
            true => meanings.into_iter().map(|(_, meaning)| meaning).collect(),
            false => [hex::encode(Sha256::digest(format!("{meanings:?}")))].into(),
        }
    }

    /// What a key that is computed from these records is known by.
    fn key(&self, key: &Strings) -> BTreeSet<String> {
        let spelling = Vec::from_iter(key.iter().map(|part| tokens(part.get_ref()))).join(",");
        let meanings = key.iter().flat_map(|part| self.meanings(part.get_ref()));
        meanings.map(|meaning| format!("{meaning:?}")).chain([spelling]).collect()
    }
}

impl Feeders {
    pub fn of(plan: &Plan, subtopology: &Subtopology, operator: &OperatorSpec) -> Self {
        let (mut found, mut seen, mut queue) =
            (Self::default(), HashSet::new(), vec![(subtopology, operator)]);
        while let Some((subtopology, operator)) = queue.pop() {
            let writers =
                operator.from.iter().filter_map(|&stream| match subtopology.writer(stream) {
                    Some(writer) => Some((subtopology, &subtopology.operators[writer])),
                    None => plan.sender(&subtopology.inputs[stream].topic),
                });
            for (subtopology, writer) in
                writers.filter(|(_, it)| seen.insert(std::ptr::from_ref(*it)))
            {
                match (&writer.kind, &writer.changelog) {
                    (OperatorKind::Table(_) | OperatorKind::Aggregate(_), Some(topic)) => {
                        found.keepers.insert(topic.clone(), writer.name.clone());
                        continue;
                    }
                    (OperatorKind::Transform(transform), _) => {
                        found.transforms.insert(transform.identity.clone());
                    }
                    _ => {}
                }
                queue.push((subtopology, writer));
            }
        }
        found
    }
}

impl<'a> Tracer<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { document, known: HashMap::new() }
    }

    /// What made the keys that a node keeps its state by.
    pub fn keys_of_state(&mut self, operator: &OperatorSpec) -> BTreeSet<String> {
        match (self.document.step_named(&operator.name), &operator.kind) {
            (Some(step), OperatorKind::Lookup(_) | OperatorKind::StreamJoin(_)) => {
                self.all(&step.from).keys
            }
            (Some(step), OperatorKind::Aggregate(_) | OperatorKind::Process(_)) => {
                let rows = self.rows(step);
                step.group_by.as_ref().map_or_else(|| rows.keys.clone(), |key| rows.key(key))
            }
            _ => self.output(&operator.name).keys,
        }
    }

    /// The inputs and the keys of the right side of a step's join.
    pub fn right_side(&mut self, step: &str) -> impl Iterator<Item = String> + use<> {
        let join = self.document.step_named(step).and_then(|step| step.join.as_ref());
        let right = join.map(|join| self.output(join.get_ref().with.get_ref())).unwrap_or_default();
        right.inputs.into_iter().chain(right.keys)
    }

    fn all(&mut self, names: &Strings) -> Origins {
        let mut all = Origins::default();
        for name in names.iter() {
            all.add(self.output(name.get_ref()));
        }
        all
    }

    /// What a step's expressions read: its input, and the columns of what it joins.
    fn rows(&mut self, step: &Step) -> Origins {
        let mut rows = self.all(&step.from);
        if let Some(join) = &step.join {
            let columns = self.output(join.get_ref().with.get_ref()).columns;
            rows.add(Origins { columns, ..Origins::default() });
        }
        rows
    }

    fn output(&mut self, name: &str) -> Origins {
        let name = name.split_once('.').map_or(name, |(step, _)| step);
        if let Some(known) = self.known.get(name) {
            return known.clone();
        }
        let origins = match self.document.step_named(name) {
            Some(step) => {
                let mut rows = self.rows(step);
                if let Some(key) = &step.group_by {
                    rows.keys = rows.key(key);
                }
                if let Some(select) = &step.select {
                    let selected = select
                        .get_ref()
                        .iter()
                        .map(|(name, it)| (name.clone(), rows.definitions(it.get_ref())));
                    let selected = Vec::from_iter(selected);
                    rows.columns.extend(selected);
                }
                match &step.key {
                    Some(key) => rows.keys = rows.key(key),
                    None if step.rekeys => rows.keys = ["a processor".to_owned()].into(),
                    None => {}
                }
                rows
            }
            None => {
                let input = self.document.inputs().find(|(own, _)| own.get_ref().0 == name);
                let key = input.and_then(|(_, source)| source.key.as_ref());
                let format =
                    input.and_then(|(_, source)| source.key_format.as_ref().map(Spanned::get_ref));
                let own = match format {
                    Some(KeyFormatName::Encoded(it)) if it.format() == Format::Json => {
                        "the decoded record"
                    }
                    _ => "the record",
                };
                let keys =
                    key.map_or_else(|| [own.to_owned()].into(), |key| Origins::default().key(key));
                Origins { keys, inputs: [name.to_owned()].into(), columns: BTreeMap::new() }
            }
        };
        self.known.insert(name.to_owned(), origins.clone());
        origins
    }
}

/// An expression with nothing that only spaces it out. White space inside quotes is kept.
pub fn tokens(expression: &str) -> String {
    match tokenize(expression) {
        Ok(tokens) => format!("{:?}", Vec::from_iter(tokens.iter().map(|it| &it.token))),
        Err(_) => expression.to_owned(),
    }
}
