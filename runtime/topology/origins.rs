//! Traces what reaches a node back to where it was made.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use toml::Spanned;

use super::document::Document;
use super::ends::KeyFormatName;
use super::operations::NodeKind;
use super::plan::{Node, Plan, Subtopology};
use super::values::Strings;
use crate::expr::terms::tokenize;
use crate::format::Format;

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
}

impl Feeders {
    pub fn of(plan: &Plan, subtopology: &Subtopology, node: &Node) -> Self {
        let (mut found, mut seen, mut queue) =
            (Self::default(), HashSet::new(), vec![(subtopology, node)]);
        while let Some((subtopology, node)) = queue.pop() {
            let writers = node.from.iter().filter_map(|&stream| match subtopology.writer(stream) {
                Some(writer) => Some((subtopology, &subtopology.nodes[writer])),
                None => plan.sender(&subtopology.inputs[stream].topic),
            });
            for (subtopology, writer) in
                writers.filter(|(_, it)| seen.insert(std::ptr::from_ref(*it)))
            {
                match (&writer.kind, &writer.changelog) {
                    (NodeKind::Table(_) | NodeKind::Aggregate(_), Some(topic)) => {
                        found.keepers.insert(topic.clone(), writer.name.clone());
                        continue;
                    }
                    (NodeKind::Transform(transform), _) => {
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
    pub fn keys_of_state(&mut self, node: &Node) -> BTreeSet<String> {
        match (self.document.step_named(&node.name), &node.kind) {
            (Some(step), NodeKind::Lookup(_) | NodeKind::StreamJoin(_)) => {
                self.all(&step.from).keys
            }
            (Some(step), NodeKind::Aggregate(_) | NodeKind::Process(_)) => {
                step.group_by.as_ref().map_or_else(|| self.all(&step.from).keys, spelling)
            }
            _ => self.output(&node.name).keys,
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
            let Origins { keys, inputs } = self.output(name.get_ref());
            all.keys.extend(keys);
            all.inputs.extend(inputs);
        }
        all
    }

    fn output(&mut self, name: &str) -> Origins {
        let name = name.split_once('.').map_or(name, |(step, _)| step);
        if let Some(known) = self.known.get(name) {
            return known.clone();
        }
        let origins = match self.document.step_named(name) {
            Some(step) => {
                let before = self.all(&step.from);
                let keys = match (&step.key, &step.group_by) {
                    (None, _) if step.rekeys => ["a processor".to_owned()].into(),
                    (Some(key), _) | (_, Some(key)) => spelling(key),
                    (None, None) => before.keys,
                };
                Origins { keys, inputs: before.inputs }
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
                let keys = key.map_or_else(|| [own.to_owned()].into(), spelling);
                Origins { keys, inputs: [name.to_owned()].into() }
            }
        };
        self.known.insert(name.to_owned(), origins.clone());
        origins
    }
}

fn spelling(key: &Strings) -> BTreeSet<String> {
    [Vec::from_iter(key.iter().map(|part| tokens(part.get_ref()))).join(",")].into()
}

/// An expression with nothing that only spaces it out. White space inside quotes is kept.
pub fn tokens(expression: &str) -> String {
    match tokenize(expression) {
        Ok(tokens) => format!("{:?}", Vec::from_iter(tokens.iter().map(|it| &it.token))),
        Err(_) => expression.to_owned(),
    }
}
