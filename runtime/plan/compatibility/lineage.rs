//! Traces the keys and the rows that reach an operator back to where they were made.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use sha2::{Digest, Sha256};
use toml::Spanned;

use weir_model::expr::terms::tokenize;
use weir_model::types::Format;

use crate::manifest::document::{Document, Step};
use crate::manifest::topic_formats::KeyFormatName;
use crate::topology::operators::OperatorKind;
use crate::topology::{OperatorSpec, Plan, Subtopology};
use crate::values::StringList;

/// The nearest tables and aggregates before an operator. They store the rows that they send it, and later
/// update or retract those rows.
#[derive(Default)]
pub struct UpstreamStores {
    /// The changelog of each such table or aggregate, with the name of its step.
    pub changelogs: BTreeMap<String, String>,
    /// The identities of the transforms between those stores and the operator.
    pub transforms: BTreeSet<String>,
}

/// Finds the lineage of a manifest's sources, tables and steps.
pub struct LineageTracer<'a> {
    document: &'a Document,
    /// The lineages found so far, by name.
    known: HashMap<String, Lineage>,
}

/// Where the records of one stream come from. The strings are only compared, and never shown or stored.
#[derive(Clone, Default)]
struct Lineage {
    /// The expressions and columns that the keys were made from.
    keys: BTreeSet<String>,
    /// The sources and tables that the records stem from.
    inputs: BTreeSet<String>,
    /// For each column that a `select` on the way has set, the definitions that it may have.
    columns: BTreeMap<String, BTreeSet<String>>,
}

impl Lineage {
    fn add(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.inputs.extend(other.inputs);
        for (name, definitions) in other.columns {
            self.columns.entry(name).or_default().extend(definitions);
        }
    }

    /// Pairs each token of an expression with each definition that it may stand for. A token that is not a
    /// known column stands for itself.
    fn meanings(&self, expression: &str) -> Vec<(String, String)> {
        let tokens = tokenize(expression).unwrap_or_default();
        let words =
            tokens.iter().map(|token| token.token.to_string().trim_matches(['"', '`']).to_owned());
        let meanings = |word: String| {
            let known = self.columns.get(&word).cloned().unwrap_or_else(|| [word.clone()].into());
            known.into_iter().map(move |meaning| (word.clone(), meaning))
        };
        words.flat_map(meanings).collect()
    }

    /// The definitions of a column that `expression` computes. A column that is only passed on, or renamed,
    /// keeps its definitions. Any other column is defined by a digest of its expression.
    fn definitions(&self, expression: &str) -> BTreeSet<String> {
        let meanings = self.meanings(expression);
        if meanings.iter().all(|(word, _)| *word == meanings[0].0) {
            meanings.into_iter().map(|(_, meaning)| meaning).collect()
        } else {
            [hex::encode(Sha256::digest(format!("{meanings:?}")))].into()
        }
    }

    /// The lineage of a key that these expressions compute from the stream's records.
    fn key(&self, key: &StringList) -> BTreeSet<String> {
        let expressions =
            Vec::from_iter(key.iter().map(|part| normalize_spacing(part.get_ref()))).join(",");
        let meanings = key.iter().flat_map(|part| self.meanings(part.get_ref()));
        meanings.map(|meaning| format!("{meaning:?}")).chain([expressions]).collect()
    }
}

impl UpstreamStores {
    pub fn of(plan: &Plan, subtopology: &Subtopology, operator: &OperatorSpec) -> Self {
        let mut found = Self::default();
        let mut seen = HashSet::new();
        let mut to_visit = vec![(subtopology, operator)];
        while let Some((subtopology, operator)) = to_visit.pop() {
            let writers =
                operator.from.iter().filter_map(|&stream| match subtopology.writer(stream) {
                    Some(writer) => Some((subtopology, &subtopology.operators[writer])),
                    None => plan.sender(&subtopology.inputs[stream].topic),
                });
            for (subtopology, writer) in writers {
                if !seen.insert(std::ptr::from_ref(writer)) {
                    continue;
                }
                match (&writer.kind, &writer.changelog) {
                    (OperatorKind::Table(_) | OperatorKind::Aggregate(_), Some(topic)) => {
                        found.changelogs.insert(topic.clone(), writer.name.clone());
                        continue;
                    }
                    (OperatorKind::Transform(transform), _) => {
                        found.transforms.insert(transform.identity.clone());
                    }
                    _ => {}
                }
                to_visit.push((subtopology, writer));
            }
        }
        found
    }
}

impl<'a> LineageTracer<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { document, known: HashMap::new() }
    }

    /// The lineage of the keys by which an operator keeps its state.
    pub fn keys_of_state(&mut self, operator: &OperatorSpec) -> BTreeSet<String> {
        match (self.document.step_named(&operator.name), &operator.kind) {
            (Some(step), OperatorKind::Lookup(_) | OperatorKind::StreamJoin(_)) => {
                self.merged(&step.from).keys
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

    fn merged(&mut self, names: &StringList) -> Lineage {
        let mut merged = Lineage::default();
        for name in names.iter() {
            merged.add(self.output(name.get_ref()));
        }
        merged
    }

    /// The lineage of what a step's expressions read: its `from`, and the columns of what it joins.
    fn rows(&mut self, step: &Step) -> Lineage {
        let mut rows = self.merged(&step.from);
        if let Some(join) = &step.join {
            let columns = self.output(join.get_ref().with.get_ref()).columns;
            rows.add(Lineage { columns, ..Lineage::default() });
        }
        rows
    }

    /// The lineage of a source, a table or a step's output. All outputs of a step have the same lineage.
    fn output(&mut self, name: &str) -> Lineage {
        let name = name.split_once('.').map_or(name, |(step, _)| step);
        if let Some(known) = self.known.get(name) {
            return known.clone();
        }
        let lineage = match self.document.step_named(name) {
            Some(step) => self.step_output(step),
            None => self.source_output(name),
        };
        self.known.insert(name.to_owned(), lineage.clone());
        lineage
    }

    fn step_output(&mut self, step: &Step) -> Lineage {
        let mut rows = self.rows(step);
        if let Some(key) = &step.group_by {
            rows.keys = rows.key(key);
        }
        if let Some(select) = &step.select {
            let selected = select
                .get_ref()
                .iter()
                .map(|(name, expression)| (name.clone(), rows.definitions(expression.get_ref())));
            let selected = Vec::from_iter(selected);
            rows.columns.extend(selected);
        }
        if let Some(key) = &step.key {
            rows.keys = rows.key(key);
        } else if step.rekeys {
            rows.keys = ["a processor".to_owned()].into();
        }
        rows
    }

    fn source_output(&self, name: &str) -> Lineage {
        let input = self.document.inputs().find(|(input, _)| input.get_ref().0 == name);
        let section = input.map(|(_, section)| section);
        let keys = match section.and_then(|section| section.key.as_ref()) {
            Some(key) => Lineage::default().key(key),
            None => {
                let key_format = section.and_then(|section| section.key_format.as_ref());
                let origin = match key_format.map(Spanned::get_ref) {
                    Some(KeyFormatName::Encoded(encoding)) if encoding.format() == Format::Json => {
                        "the decoded record"
                    }
                    _ => "the record",
                };
                [origin.to_owned()].into()
            }
        };
        Lineage { keys, inputs: [name.to_owned()].into(), columns: BTreeMap::new() }
    }
}

/// A form of an expression that is the same however it is spaced. White space inside quotes is kept.
pub fn normalize_spacing(expression: &str) -> String {
    match tokenize(expression) {
        Ok(tokens) => format!("{:?}", Vec::from_iter(tokens.iter().map(|token| &token.token))),
        Err(_) => expression.to_owned(),
    }
}
