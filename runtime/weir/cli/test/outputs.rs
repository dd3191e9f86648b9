//! What a scenario has brought out, and checking that against its `expect` lines.

use std::collections::{HashSet, VecDeque};
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use weir_engine::node::Application;
use weir_log::Output;
use weir_model::format::{Expectation, RecordLocation};
use weir_sandbox::Transcript;

use crate::cli::formats::Screen;
use crate::cli::reproduce;

pub struct Outputs {
    screen: Screen,
    /// The output records that no `expect` has matched yet.
    waiting: VecDeque<Waiting>,
    /// With several partitions, only the outputs of one key in one topic have an order.
    is_ordered_by_key: bool,
    pub checked: usize,
}

struct Waiting {
    topic: Arc<str>,
    partition: u32,
    key: Option<Vec<u8>>,
    /// The record as a line of JSON.
    line: String,
}

impl Outputs {
    pub fn new(application: &Application, partitions: u32) -> Result<Self> {
        let topics = application.plan.written_topics().into_values();
        Ok(Self {
            screen: Screen::new(topics, &application.registry)?,
            waiting: VecDeque::new(),
            is_ordered_by_key: partitions > 1,
            checked: 0,
        })
    }

    pub fn unchecked(&self) -> usize {
        self.waiting.len()
    }

    pub fn add(&mut self, written: &[Output]) -> Result<()> {
        for Output { to, records } in written {
            for record in records.iter() {
                let (topic, partition, mut line) = (to.topic.clone(), to.partition, Vec::new());
                self.screen.print(
                    &mut line,
                    RecordLocation { topic: &topic, partition, offset: None },
                    record,
                )?;
                let (key, line) = (record.key.map(Vec::from), String::from_utf8(line)?);
                self.waiting.push_back(Waiting { topic, partition, key, line });
            }
        }
        Ok(())
    }

    /// Gives a capsule's calls to the application's guest, with its present config and limits.
    pub fn replay(&mut self, application: &Application, transcript: &str) -> Result<()> {
        let mut transcript: Transcript = serde_json::from_str(transcript)
            .context("`replay` takes what `weir reproduce --save` wrote")?;
        let (step, mut guests) = (transcript.config.step.clone(), application.plan.guests());
        let found = guests.find(|(name, _, functions)| {
            *name == step && functions.contains(&&*transcript.function)
        });
        let (_, guest, _) =
            found.with_context(|| format!("no step {step:?} calls {:?}", transcript.function))?;
        (transcript.config, transcript.limits) = ((*guest.config).clone(), guest.limits);
        let replay = transcript.replay(&application.components[&guest.component])?;
        reproduce::warn_of_unknown(&replay);
        for ((topic, _), line) in
            replay.outputs.iter().zip(reproduce::outputs(&replay)?.split_inclusive('\n'))
        {
            let (topic, line) = (topic.as_str().into(), line.into());
            self.waiting.push_back(Waiting { topic, partition: 0, key: None, line });
        }
        replay.error.map_or(Ok(()), |error| Err(error.context(format!("step `{step}` failed"))))
    }

    pub fn print(&mut self, number: Option<u64>) -> Result<()> {
        let mut text = Vec::new();
        for Waiting { line, .. } in self.waiting.drain(..) {
            text.push(b'{');
            number.map_or(Ok(()), |number| write!(text, "\"line\":{number},"))?;
            text.extend(&line.as_bytes()[1..]);
        }
        Ok(std::io::stdout().write_all(&text)?)
    }

    /// With no expectation, no output may be waiting.
    pub fn check(&mut self, expected: Option<&Expectation>) -> Result<()> {
        match (expected, self.waiting.front()) {
            (None, None) => {}
            (None, Some(first)) => {
                bail!("no output was expected, but there is one:\n  {}", first.line.trim_end())
            }
            (Some(expected), _) => {
                let Some(next) = self.next(expected).and_then(|it| self.waiting.remove(it)) else {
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

    /// The index of the output that an expectation is about. Topics have no order among them, so one
    /// that is named is looked for. With several partitions, any key's first output may be next.
    fn next(&self, expected: &Expectation) -> Option<usize> {
        let all = self.waiting.iter().enumerate();
        let mut of_topic = all.filter(|(_, it)| expected.agrees_on("topic", &it.line));
        if !self.is_ordered_by_key {
            return of_topic.next().map(|(index, _)| index);
        }
        let mut seen = HashSet::new();
        let firsts = of_topic.filter(|&(_, it)| seen.insert((&it.topic, it.partition, &it.key)));
        // Where none matches, one with the expected key makes the most useful message.
        let nearest = firsts.min_by_key(|(_, it)| {
            (expected.difference(&it.line).is_some(), !expected.agrees_on("key", &it.line))
        });
        nearest.map(|(index, _)| index)
    }
}
