//! Resolves the names in a manifest, and refuses a graph that cannot run.

use toml::Spanned;

use weir_model::diagnostic::Diagnostic;

use super::document::Document;
use crate::values::StringList;

/// What a name in `from`, `with` or `tables` refers to. Steps and inputs are numbered in the manifest's
/// order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StreamRef {
    /// A source or a table. The tables are numbered after the sources.
    Input(usize),
    /// One output of a step. Output 0 is the main output, and a processor's named `outputs` follow.
    Step { step: usize, output: usize },
}

/// Which step or sink reads what, with all names resolved.
#[derive(Debug)]
pub struct Graph {
    /// What each step reads.
    pub steps: Vec<StepInputs>,
    /// What each sink reads.
    pub sinks: Vec<Vec<StreamRef>>,
    /// The steps in topological order: each after all that it reads, and otherwise in the manifest's order.
    pub order: Vec<usize>,
}

/// What one step reads.
#[derive(Debug)]
pub struct StepInputs {
    pub from: Vec<StreamRef>,
    /// The right side of the step's join.
    pub with: Option<StreamRef>,
    pub tables: Vec<StreamRef>,
}

impl StepInputs {
    fn all(&self) -> impl Iterator<Item = StreamRef> {
        self.from.iter().chain(&self.with).chain(&self.tables).copied()
    }
}

impl Graph {
    pub fn new(document: &Document) -> Result<Self, Diagnostic> {
        let names = StreamNames::new(document);
        let steps = document.step.values().map(|step| {
            let with = step.join.as_ref().map(|join| names.find(&join.get_ref().with));
            let tables = step.tables.iter().map(|table| names.find(table));
            Ok(StepInputs {
                from: names.find_all(&step.from)?,
                with: with.transpose()?,
                tables: tables.collect::<Result<_, _>>()?,
            })
        });
        let sinks = document.sink.values().map(|sink| names.find_all(&sink.from));
        let mut graph = Self {
            steps: steps.collect::<Result<_, Diagnostic>>()?,
            sinks: sinks.collect::<Result<_, _>>()?,
            order: Vec::new(),
        };
        for step in 0..graph.steps.len() {
            graph.add_to_order(document, step, &mut Vec::new())?;
        }
        for (index, name) in document.source.keys().enumerate() {
            let mut read = graph.steps.iter().flat_map(StepInputs::all).chain(graph.sinks.concat());
            if !read.any(|stream| stream == StreamRef::Input(index)) {
                let source = &name.get_ref().0;
                return Err(Diagnostic::at(name, format!("nothing reads the source `{source}`"))
                    .with_help(format!("add a step or a sink with `from = \"{source}\"`")));
            }
        }
        graph.check_copies(document)?;
        Ok(graph)
    }

    /// Refuses too many copies of one record. Merges of merges can double a record at each step, and no
    /// guest's limits cover that.
    fn check_copies(&self, document: &Document) -> Result<(), Diagnostic> {
        const MAX_COPIES: usize = 16;

        // For each step, the streams whose records it passes on. A stream is listed once for each copy.
        let mut passed = vec![Vec::new(); self.steps.len()];
        for &step in &self.order {
            let streams = self.steps[step].from.iter().flat_map(|&stream| match stream {
                StreamRef::Step { step, .. } if document.step[step].process.is_none() => {
                    passed[step].clone()
                }
                _ => vec![stream],
            });
            let mut streams = Vec::from_iter(streams);
            streams.sort_unstable();
            if streams.chunk_by(StreamRef::eq).any(|copies| copies.len() > MAX_COPIES) {
                let message =
                    format!("these merges would make more than {MAX_COPIES} copies of each record");
                return Err(Diagnostic::at(&document.step[step].from.0, message)
                    .with_help("read each stream once"));
            }
            passed[step] = streams;
        }
        Ok(())
    }

    /// Adds `step` to `order`, after the steps that it reads. `readers` is the chain of steps that led
    /// here, in which each step reads the next.
    fn add_to_order(
        &mut self,
        document: &Document,
        step: usize,
        readers: &mut Vec<usize>,
    ) -> Result<(), Diagnostic> {
        if self.order.contains(&step) {
            return Ok(());
        }
        if let Some(start) = readers.iter().position(|&reader| reader == step) {
            let names = document.step.keys();
            let name = |&step: &usize| names[step].get_ref().0.as_str();
            let cycle: Vec<_> =
                [step].iter().chain(readers[start..].iter().rev()).map(name).collect();
            let message = format!("these steps form a cycle: {}", cycle.join(" -> "));
            // The diagnostic points at the setting by which `step` reads the next step of the cycle.
            let settings = &document.step[step];
            let next = readers.get(start + 1).unwrap_or(&step);
            let is_next = |with| matches!(with, StreamRef::Step { step, .. } if step == *next);
            let diagnostic = match &settings.join {
                Some(join) if self.steps[step].with.is_some_and(is_next) => {
                    Diagnostic::at(&join.get_ref().with, message)
                }
                _ => Diagnostic::at(&settings.from.0, message),
            };
            return Err(diagnostic
                .with_help("records flow one way; stop one of these reading the one before"));
        }
        readers.push(step);
        for stream in Vec::from_iter(self.steps[step].all()) {
            if let StreamRef::Step { step: upstream, .. } = stream {
                self.add_to_order(document, upstream, readers)?;
            }
        }
        readers.pop();
        self.order.push(step);
        Ok(())
    }
}

/// Every name that a step or a sink can read, with what it refers to.
struct StreamNames(Vec<(String, StreamRef)>);

impl StreamNames {
    fn new(document: &Document) -> Self {
        let inputs = document.inputs().enumerate();
        let mut names: Vec<_> = inputs
            .map(|(index, (name, _))| (name.get_ref().0.clone(), StreamRef::Input(index)))
            .collect();
        for (step, (name, settings)) in document.step.iter().enumerate() {
            let name = &name.get_ref().0;
            let named = settings.outputs.iter().map(|output| format!("{name}.{}", output.0));
            let outputs = [name.clone()].into_iter().chain(named).enumerate();
            names.extend(outputs.map(|(output, name)| (name, StreamRef::Step { step, output })));
        }
        Self(names)
    }

    fn find(&self, wanted: &Spanned<String>) -> Result<StreamRef, Diagnostic> {
        let found = self.0.iter().find(|(name, _)| name == wanted.get_ref());
        found.map(|&(_, stream)| stream).ok_or_else(|| {
            Diagnostic::at(wanted, format!("no source, table, step or output is named `{wanted}`"))
                .suggest(wanted.get_ref(), self.0.iter().map(|(name, _)| name.as_str()))
        })
    }

    fn find_all(&self, from: &StringList) -> Result<Vec<StreamRef>, Diagnostic> {
        let mut streams = Vec::new();
        for wanted in from.iter() {
            let stream = self.find(wanted)?;
            if streams.contains(&stream) {
                let message = format!("`{wanted}` is listed twice");
                return Err(Diagnostic::at(wanted, message).with_help("remove one"));
            }
            streams.push(stream);
        }
        if streams.is_empty() {
            return Err(
                Diagnostic::at(&from.0, "`from` is empty").with_help("name a source or a step")
            );
        }
        Ok(streams)
    }
}
