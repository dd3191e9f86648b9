//! Collects the records that an application writes during a scenario, and checks them against the scenario's
//! `expect` lines.

use std::collections::{HashSet, VecDeque};
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use weir_engine::node::Application;
use weir_log::Output;
use weir_model::format::{Expectation, RecordLocation};
use weir_sandbox::Transcript;

use crate::cli::printer::RecordPrinter;
use crate::cli::reproduce;

pub struct OutputChecker {
    printer: RecordPrinter,
    /// The output records that no `expect` has matched yet.
    pending: VecDeque<PendingOutput>,
    /// With several partitions, only the outputs of one key in one topic have an order.
    is_ordered_by_key: bool,
    /// How many `expect` lines have passed.
    pub checked: usize,
}

struct PendingOutput {
    topic: Arc<str>,
    partition: u32,
    key: Option<Vec<u8>>,
    /// The record as a line of JSON.
    line: String,
}

impl OutputChecker {
    pub fn new(application: &Application, partitions: u32) -> Result<Self> {
        let topics = application.plan.written_topics().into_values();
        Ok(Self {
            printer: RecordPrinter::new(topics, &application.registry)?,
            pending: VecDeque::new(),
            is_ordered_by_key: partitions > 1,
            checked: 0,
        })
    }

    pub fn unchecked(&self) -> usize {
        self.pending.len()
    }

    pub fn add(&mut self, written: &[Output]) -> Result<()> {
        for Output { to, records } in written {
            for record in records.iter() {
                let topic = to.topic.clone();
                let partition = to.partition;
                let mut line = Vec::new();
                self.printer.print(
                    &mut line,
                    RecordLocation { topic: &topic, partition, offset: None },
                    record,
                )?;
                let key = record.key.map(Vec::from);
                let line = String::from_utf8(line)?;
                self.pending.push_back(PendingOutput { topic, partition, key, line });
            }
        }
        Ok(())
    }

    /// Replays a capsule's calls on the application's guest, with the guest's current config and limits.
    pub fn replay(&mut self, application: &Application, transcript: &str) -> Result<()> {
        let mut transcript: Transcript = serde_json::from_str(transcript)
            .context("`replay` takes what `weir reproduce --save` wrote")?;
        let step = transcript.config.step.clone();
        let mut guests = application.plan.guests();
        let found = guests.find(|(name, _, functions)| {
            *name == step && functions.contains(&&*transcript.function)
        });
        let (_, guest, _) =
            found.with_context(|| format!("no step {step:?} calls {:?}", transcript.function))?;
        transcript.config = (*guest.config).clone();
        transcript.limits = guest.limits;
        let replay = transcript.replay(&application.components[&guest.component])?;
        reproduce::warn_of_missing_state(&replay);
        for ((topic, _), line) in
            replay.outputs.iter().zip(reproduce::output_lines(&replay)?.split_inclusive('\n'))
        {
            self.pending.push_back(PendingOutput {
                topic: topic.as_str().into(),
                partition: 0,
                key: None,
                line: line.into(),
            });
        }
        match replay.error {
            Some(error) => Err(error.context(format!("step `{step}` failed"))),
            None => Ok(()),
        }
    }

    /// Prints and removes all pending outputs. If `number` is given, each gets it as its first field, `line`.
    pub fn print(&mut self, number: Option<u64>) -> Result<()> {
        let mut text = Vec::new();
        for PendingOutput { line, .. } in self.pending.drain(..) {
            text.push(b'{');
            if let Some(number) = number {
                write!(text, "\"line\":{number},")?;
            }
            text.extend(&line.as_bytes()[1..]);
        }
        Ok(std::io::stdout().write_all(&text)?)
    }

    /// Checks one `expect` line, and removes the output that it matches. `None` expects no pending output.
    pub fn check(&mut self, expected: Option<&Expectation>) -> Result<()> {
        match (expected, self.pending.front()) {
            (None, None) => {}
            (None, Some(first)) => {
                bail!("no output was expected, but there is one:\n  {}", first.line.trim_end())
            }
            (Some(expected), _) => {
                let index = self.find_candidate(expected);
                let Some(next) = index.and_then(|index| self.pending.remove(index)) else {
                    bail!("there is no output, but this was expected:\n  {}", expected.as_json())
                };
                if let Some(difference) = expected.difference(&next.line) {
                    bail!("{difference}, in this output:\n  {}", next.line.trim_end());
                }
            }
        }
        self.checked += 1;
        Ok(())
    }

    /// Returns the index of the output to compare with an expectation. Topics have no order among them, so
    /// an expectation that names a topic gets that topic's first output. With several partitions, the first
    /// output of any key may be next.
    fn find_candidate(&self, expected: &Expectation) -> Option<usize> {
        let all = self.pending.iter().enumerate();
        let mut of_topic = all.filter(|(_, output)| expected.agrees_on("topic", &output.line));
        if !self.is_ordered_by_key {
            return of_topic.next().map(|(index, _)| index);
        }
        let mut seen = HashSet::new();
        let first_of_each_key = of_topic
            .filter(|&(_, output)| seen.insert((&output.topic, output.partition, &output.key)));
        // If no output matches, one with the expected key makes the most useful message.
        let nearest = first_of_each_key.min_by_key(|(_, output)| {
            (expected.difference(&output.line).is_some(), !expected.agrees_on("key", &output.line))
        });
        nearest.map(|(index, _)| index)
    }
}
