//! Loads the files of a bounded run into a throwaway log, and remembers each row's line.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use weir_engine::node::{Application, TopicWriter};
use weir_engine::task::RecordLocator;
use weir_log::{Log, TopicPartition, TopicPurpose, describe_or_create};
use weir_model::codec::TopicCodec;

use super::produce::{Reading, file_name};
use super::{Usage, terminal};

/// One `--input`.
#[derive(Clone)]
pub struct Input {
    topic: String,
    path: PathBuf,
}

impl Input {
    pub fn parse(text: &str) -> Result<Self> {
        let (topic, path) = text
            .split_once('=')
            .filter(|(_, path)| !path.is_empty())
            .context("write it as TOPIC=FILE, and put APP before --input")?;
        Ok(Self { topic: topic.to_owned(), path: path.into() })
    }
}

/// The rows of one partition, as runs whose lines are evenly spaced: usually one for each file.
#[derive(Clone, Default)]
struct Lines {
    runs: Vec<Run>,
    rows: u64,
}

#[derive(Clone)]
struct Run {
    file: Arc<str>,
    first_row: u64,
    first_line: u64,
    spacing: u64,
}

impl Lines {
    fn push(&mut self, file: &Arc<str>, line: u64) {
        match self.runs.last_mut().filter(|run| Arc::ptr_eq(&run.file, file)) {
            Some(run) if run.first_row + 1 == self.rows => run.spacing = line - run.first_line,
            Some(run) if run.line(self.rows) == line => {}
            _ => self.runs.push(Run {
                file: file.clone(),
                first_row: self.rows,
                first_line: line,
                spacing: 0,
            }),
        }
        self.rows += 1;
    }

    fn find(&self, row: u64) -> Option<String> {
        let run = self.runs[..self.runs.partition_point(|run| run.first_row <= row)].last()?;
        Some(format!("{}:{}", run.file, run.line(row)))
    }
}

impl Run {
    fn line(&self, row: u64) -> u64 {
        self.first_line + (row - self.first_row) * self.spacing
    }
}

pub fn load(
    log: &dyn Log,
    Application { plan, registry, .. }: &Application,
    inputs: &[Input],
    partitions: u32,
    reading: &Reading,
) -> Result<RecordLocator> {
    let topics = Vec::from_iter(plan.read_topics().map(|(input, _)| input.topic.as_str()));
    if let Some(stray) = inputs.iter().find(|input| !topics.contains(&input.topic.as_str())) {
        bail!(Usage(format!(
            "--input names the topic `{}`, but the application reads `{}`",
            stray.topic,
            topics.join("`, `")
        )));
    }
    let bar = terminal::counter("loaded", inputs.iter().any(|input| input.path == Path::new("-")));
    let mut lines = HashMap::new();
    for (input, source) in plan.read_topics() {
        let (topic, name) = (input.topic.as_str(), format!("{} `{}`", input.noun(), input.name));
        let (info, _) = describe_or_create(log, topic, partitions, TopicPurpose::Records)?;
        let (mut writer, mut dealt) =
            (TopicWriter::new(log, topic, &info)?, vec![Lines::default(); partitions as usize]);
        let (codec, mut buffers) =
            (TopicCodec::open(&source.coding, true, registry)?, Default::default());
        let mut files = inputs.iter().filter(|input| input.topic == topic).peekable();
        if files.peek().is_none() {
            tracing::warn!("topic {topic} is empty, since there is no --input {topic}=FILE");
        }
        for input in files {
            let (mut reader, file) = (
                reading.open(&input.path, Some(codec.file_format()))?,
                Arc::from(file_name(&input.path)),
            );
            while let Some(row) = reader.next()? {
                if let Some(step) =
                    source.timestamps_needed_by.as_ref().filter(|_| !row.has_timestamp)
                {
                    bail!(Usage(format!(
                        "step `{step}` goes by event time, but the row at {file}:{} has none; give {name} a \
         `time` (in SQL, a TIMESTAMP), or use --records with a `timestamp` in each",
                        row.line
                    )));
                }
                let partition = codec
                    .encode_input(row, &mut buffers)
                    .and_then(|record| writer.write(record, row.partition))
                    .with_context(|| format!("{file}:{}", row.line))?;
                dealt[partition as usize].push(&file, row.line);
                bar.inc(1);
            }
        }
        writer.send()?;
        lines.extend((0..).map(|partition| TopicPartition::new(topic, partition)).zip(dealt));
    }
    for topic in plan.written_topics().keys() {
        log.create(topic, partitions, TopicPurpose::Records)?;
    }
    Ok(Arc::new(move |partition, offset| lines.get(partition)?.find(offset.try_into().ok()?)))
}
