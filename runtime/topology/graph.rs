//! Resolves the names in a manifest, and refuses a graph that cannot run.

use toml::Spanned;

use super::manifest::{Document, Step};
use super::plan::OnError;
use super::problem::Problem;
use super::values::From;
use crate::format::Format;

/// What a name in a `from` means. Numbers are places in the manifest's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stream {
    Source(usize),
    /// Output 0 is the main one.
    Step {
        step: usize,
        output: usize,
    },
}

#[derive(Debug)]
pub struct Graph {
    /// What each step reads.
    pub steps: Vec<Vec<Stream>>,
    /// What each sink reads.
    pub sinks: Vec<Vec<Stream>>,
    /// The steps, each after all that it reads, and otherwise in the manifest's order.
    pub order: Vec<usize>,
}

impl Graph {
    pub fn new(document: &Document) -> Result<Self, Problem> {
        check_sources(document)?;
        for (name, step) in &document.step {
            if document.source.contains_key(name) {
                let message = format!("`{}` names both a source and a step", name.get_ref().0);
                return Err(Problem::at(name, message).cure("rename one of them"));
            }
            check_step(document, name, step)?;
        }
        let names = stream_names(document);
        let steps = document.step.values().map(|step| resolve(&names, &step.from));
        let sinks = document.sink.values().map(|sink| resolve(&names, &sink.from));
        let mut graph = Self {
            steps: steps.collect::<Result<_, _>>()?,
            sinks: sinks.collect::<Result<_, _>>()?,
            order: Vec::new(),
        };
        for step in 0..graph.steps.len() {
            graph.place(document, step, &mut Vec::new())?;
        }
        for (index, name) in document.source.keys().enumerate() {
            let read = |from: &Vec<Stream>| from.contains(&Stream::Source(index));
            if !graph.steps.iter().chain(&graph.sinks).any(read) {
                let source = &name.get_ref().0;
                return Err(Problem::at(name, format!("nothing reads the source `{source}`"))
                    .cure(format!("add a step or a sink with `from = \"{source}\"`")));
            }
        }
        graph.check_copies(document)?;
        Ok(graph)
    }

    /// Merges of merges can double a record at each step, and no guest's budget covers that.
    fn check_copies(&self, document: &Document) -> Result<(), Problem> {
        const MAX_COPIES: usize = 16;

        // For each step, the streams that it passes on, each as often as it does.
        let mut passed = vec![Vec::new(); self.steps.len()];
        for &step in &self.order {
            let streams = self.steps[step].iter().flat_map(|&stream| match stream {
                Stream::Step { step, .. } if document.step[step].process.is_none() => {
                    passed[step].clone()
                }
                _ => vec![stream],
            });
            let mut streams = Vec::from_iter(streams);
            streams.sort_unstable();
            if streams.chunk_by(Stream::eq).any(|copies| copies.len() > MAX_COPIES) {
                let message =
                    format!("these merges would make more than {MAX_COPIES} copies of each record");
                return Err(
                    Problem::at(&document.step[step].from, message).cure("read each stream once")
                );
            }
            passed[step] = streams;
        }
        Ok(())
    }

    /// Adds `step` to the order after what it reads. `readers` is the path that led here.
    fn place(
        &mut self,
        document: &Document,
        step: usize,
        readers: &mut Vec<usize>,
    ) -> Result<(), Problem> {
        if self.order.contains(&step) {
            return Ok(());
        }
        if let Some(start) = readers.iter().position(|&reader| reader == step) {
            let names = document.step.keys();
            let name = |&step: &usize| names[step].get_ref().0.as_str();
            let cycle: Vec<_> =
                [step].iter().chain(readers[start..].iter().rev()).map(name).collect();
            let message = format!("these steps form a cycle: {}", cycle.join(" -> "));
            return Err(Problem::at(&document.step[step].from, message)
                .cure("records flow one way; remove one of these from a `from`"));
        }
        readers.push(step);
        for stream in self.steps[step].clone() {
            if let Stream::Step { step: upstream, .. } = stream {
                self.place(document, upstream, readers)?;
            }
        }
        readers.pop();
        self.order.push(step);
        Ok(())
    }
}

/// Bounds the planner's recursion and its quadratic parts.
const MAX_TABLES: usize = 500;

fn check_sources(document: &Document) -> Result<(), Problem> {
    if document.source.is_empty() {
        return Err(Problem::at(&document.name, "the application has no source")
            .cure("add a table such as `[source.lines]` with `topic = \"lines\"`"));
    }
    if document.source.len() + document.step.len() + document.sink.len() > MAX_TABLES {
        let message =
            format!("the application has more than {MAX_TABLES} sources, steps and sinks");
        return Err(Problem::at(&document.name, message).cure("split it in two"));
    }
    for (index, (name, source)) in document.source.iter().enumerate() {
        let topic = &source.topic.get_ref().0;
        if let Some((first, _)) =
            document.source.iter().take(index).find(|(_, s)| s.topic == source.topic)
        {
            return Err(Problem::at(
                &source.topic,
                format!("two sources read the topic `{topic}`"),
            )
            .cure(format!("remove this one: many steps can read `{}`", first.get_ref().0)));
        }
        if let Some(field) = source.key.as_ref().or(source.time.as_ref())
            && source.format != Format::Json
        {
            return Err(Problem::at(
                field,
                format!("values of the format {} have no fields", source.format),
            )
            .cure("use `format = \"json\"`, or take the key and time apart in a processor"));
        }
        let message = format!("the application writes to `{topic}`, which it also reads");
        if let Some(sink) = document.sink.values().find(|sink| sink.topic == source.topic) {
            return Err(Problem::at(&sink.topic, message).cure(format!(
                "that can form a cycle; write elsewhere, or read the step itself in place of `{}`",
                name.get_ref().0
            )));
        }
        let sources = document.source.values().map(|source| &source.on_error);
        let steps = document.step.values().map(|step| &step.on_error);
        let looping = OnError::DeadLetter(source.topic.get_ref().clone());
        let mut policies = sources.chain(steps).chain([&document.on_error]).flatten();
        if let Some(policy) = policies.find(|policy| *policy.get_ref() == looping) {
            return Err(Problem::at(policy, message).cure("give dead letters a topic of their own"));
        }
    }
    Ok(())
}

fn check_step<T>(document: &Document, name: &Spanned<T>, step: &Step) -> Result<(), Problem> {
    let needs_guest = step.rekeys
        || step.component.is_some()
        || !(step.stores.0.is_empty() && step.outputs.is_empty() && step.config.is_empty());
    match &step.process {
        None if needs_guest => {
            Err(Problem::at(name, "this step has a processor's settings but no processor")
                .cure("add `process = \"FUNCTION\"`"))
        }
        Some(function) if document.component_of(step).is_none() => {
            Err(Problem::at(function, "no component is named for this function").cure(
                "add `component = \"FILE.wasm\"` at the top of the manifest, or to this step",
            ))
        }
        _ if (1..step.outputs.len()).any(|n| step.outputs[..n].contains(&step.outputs[n])) => {
            Err(Problem::at(name, "this step lists an output twice")
                .cure("remove one from `outputs`"))
        }
        _ => Ok(()),
    }
}

fn stream_names(document: &Document) -> Vec<(String, Stream)> {
    let sources = document.source.keys().enumerate();
    let mut names: Vec<_> =
        sources.map(|(n, name)| (name.get_ref().0.clone(), Stream::Source(n))).collect();
    for (step, (name, settings)) in document.step.iter().enumerate() {
        let name = &name.get_ref().0;
        let named = settings.outputs.iter().map(|output| format!("{name}.{}", output.0));
        let outputs = [name.clone()].into_iter().chain(named).enumerate();
        names.extend(outputs.map(|(output, name)| (name, Stream::Step { step, output })));
    }
    names
}

fn resolve(names: &[(String, Stream)], from: &Spanned<From>) -> Result<Vec<Stream>, Problem> {
    let mut streams = Vec::new();
    for wanted in &from.get_ref().0 {
        let Some((_, stream)) = names.iter().find(|(name, _)| name == wanted.get_ref()) else {
            return Err(Problem::at(
                wanted,
                format!("no source, step or output is named `{wanted}`"),
            )
            .suggest(wanted.get_ref(), names.iter().map(|(name, _)| name.as_str())));
        };
        if streams.contains(stream) {
            return Err(
                Problem::at(wanted, format!("`{wanted}` is listed twice")).cure("remove one")
            );
        }
        streams.push(*stream);
    }
    if streams.is_empty() {
        return Err(Problem::at(from, "`from` is empty").cure("name a source or a step"));
    }
    Ok(streams)
}
