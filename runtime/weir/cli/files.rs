//! Reads input files. Loads the files of `weir run --input` into a throwaway log, and remembers each row's
//! line, so that an error can name it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Args;

use weir_engine::node::{Application, TopicWriter};
use weir_engine::task::RecordLocator;
use weir_log::{Log, TopicPartition, TopicPurpose, describe_or_create};
use weir_model::codec::TopicCodec;
use weir_model::format::{FileKind, FileOptions, FileReader};
use weir_model::types::Format;

use super::terminal;
use super::usage::UsageError;

/// Moving the progress counter reads the clock, so it is not done for each row.
const ROWS_PER_TICK: u64 = 100;

/// The flags that say how to read input files.
#[derive(Args)]
pub struct FileFlags {
    /// Read JSON lines as whole records, with key, value, timestamp and headers
    #[arg(long)]
    records: bool,
    /// The kind of file [default: as its name says]
    #[arg(long)]
    kind: Option<FileKind>,
}

impl FileFlags {
    pub fn open(&self, path: &Path, format: Option<Format>) -> Result<FileReader> {
        FileReader::open(path, FileOptions { records: self.records, format, kind: self.kind })
    }
}

/// Returns the name by which messages refer to an input file.
pub fn file_name(path: &Path) -> String {
    if path == "-" { "stdin".to_owned() } else { path.display().to_string() }
}

/// One `--input TOPIC=FILE`.
#[derive(Clone)]
pub struct InputFile {
    topic: String,
    path: PathBuf,
}

impl InputFile {
    pub fn parse(text: &str) -> Result<Self> {
        let (topic, path) = text
            .split_once('=')
            .filter(|(_, path)| !path.is_empty())
            .context("write it as TOPIC=FILE, and put APP before --input")?;
        Ok(Self { topic: topic.to_owned(), path: path.into() })
    }
}

/// Maps the rows of one partition to their files and lines. Rows go to partitions round-robin, so one run
/// of evenly spaced lines usually covers a whole file.
#[derive(Clone, Default)]
struct LineIndex {
    runs: Vec<LineRun>,
    rows: u64,
}

/// Consecutive rows of a partition that come from evenly spaced lines of one file.
#[derive(Clone)]
struct LineRun {
    file: Arc<str>,
    first_row: u64,
    first_line: u64,
    /// The number of lines from one row to the next. The run's second row sets it.
    spacing: u64,
}

impl LineIndex {
    /// Notes where the partition's next row came from.
    fn push(&mut self, file: &Arc<str>, line: u64) {
        match self.runs.last_mut().filter(|run| Arc::ptr_eq(&run.file, file)) {
            Some(run) if run.first_row + 1 == self.rows => run.spacing = line - run.first_line,
            Some(run) if run.line(self.rows) == line => {}
            _ => self.runs.push(LineRun {
                file: file.clone(),
                first_row: self.rows,
                first_line: line,
                spacing: 0,
            }),
        }
        self.rows += 1;
    }

    /// Returns a row's origin as `FILE:LINE`.
    fn find(&self, row: u64) -> Option<String> {
        let run = self.runs[..self.runs.partition_point(|run| run.first_row <= row)].last()?;
        Some(format!("{}:{}", run.file, run.line(row)))
    }
}

impl LineRun {
    fn line(&self, row: u64) -> u64 {
        self.first_line + (row - self.first_row) * self.spacing
    }
}

/// Creates an application's topics, and writes the input files to them. Returns a function that gives the
/// file and line of the record at an offset.
pub fn load(
    log: &dyn Log,
    Application { plan, registry, .. }: &Application,
    inputs: &[InputFile],
    partitions: u32,
    file_flags: &FileFlags,
) -> Result<RecordLocator> {
    let topics = Vec::from_iter(plan.read_topics().map(|(input, _)| input.topic.as_str()));
    if let Some(unread) = inputs.iter().find(|input| !topics.contains(&input.topic.as_str())) {
        bail!(UsageError(format!(
            "--input names the topic `{}`, but the application reads `{}`",
            unread.topic,
            topics.join("`, `")
        )));
    }
    let bar = terminal::progress_counter(
        "loaded",
        inputs.iter().any(|input| input.path == Path::new("-")),
    );
    let mut lines = HashMap::new();
    for (input, source) in plan.read_topics() {
        let topic = input.topic.as_str();
        let name = format!("{} `{}`", input.noun(), input.name);
        let (info, _) = describe_or_create(log, topic, partitions, TopicPurpose::Records)?;
        let mut writer = TopicWriter::new(log, topic, &info)?;
        let mut indexes = vec![LineIndex::default(); partitions as usize];
        let codec = TopicCodec::open(&source.coding, true, registry)?;
        let mut buffers = Default::default();
        let mut files = inputs.iter().filter(|input| input.topic == topic).peekable();
        if files.peek().is_none() {
            tracing::warn!("topic {topic} is empty, since there is no --input {topic}=FILE");
        }
        for input in files {
            let mut reader = file_flags.open(&input.path, Some(codec.file_format()))?;
            let file = Arc::from(file_name(&input.path));
            while let Some(row) = reader.next()? {
                if !row.has_timestamp
                    && let Some(step) = &source.timestamps_needed_by
                {
                    bail!(UsageError(format!(
                        "step `{step}` goes by event time, but the row at {file}:{} has none; give {name} a \
                         `time` (in SQL, a TIMESTAMP), or use --records with a `timestamp` in each",
                        row.line
                    )));
                }
                let partition = codec
                    .encode_input(row, &mut buffers)
                    .and_then(|record| writer.write(record, row.partition))
                    .with_context(|| format!("{file}:{}", row.line))?;
                indexes[partition as usize].push(&file, row.line);
                if writer.rows.is_multiple_of(ROWS_PER_TICK) {
                    bar.inc(ROWS_PER_TICK);
                }
            }
        }
        writer.send()?;
        lines.extend((0..).map(|partition| TopicPartition::new(topic, partition)).zip(indexes));
    }
    for topic in plan.written_topics().keys() {
        log.create(topic, partitions, TopicPurpose::Records)?;
    }
    Ok(Arc::new(move |partition, offset| lines.get(partition)?.find(offset.try_into().ok()?)))
}
