//! `weir produce`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use parking_lot::Mutex;

use weir_engine::node::{TopicWriter, describe_existing};
use weir_log::{TopicPurpose, describe_or_create};
use weir_model::codec::{Encoding, TopicCodec};
use weir_model::fields::{Extractor, FieldPath, TimeUnit};
use weir_model::format::{FileKind, FileOptions, FileReader, FileRecord};
use weir_model::record::{Record, time};
use weir_model::types::Format;

use super::connection::Reach;
use super::formats::{Formats, Schemas};
use super::terminal;

const SEND_EVERY: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Produce {
    /// It is created if it does not exist
    #[arg(value_parser = super::writable_topic)]
    topic: String,
    /// .csv, .tsv, .jsonl, .json or lines of text; also .gz, or - for stdin
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The field that holds each record's key [default: no key]
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// The field that holds each record's time [default: now]
    #[arg(long, value_name = "FIELD")]
    time: Option<String>,
    /// What a number in that field counts [default: ms]
    #[arg(long, value_name = "UNIT", requires = "time")]
    time_unit: Option<TimeUnit>,
    /// The format of the topic's values [default: as the file has them]
    #[arg(long)]
    format: Option<Encoding>,
    #[command(flatten)]
    formats: Formats,
    #[command(flatten)]
    reading: Reading,
    /// Partitions of the topic, if it has to be created [default: 1]
    #[arg(long, value_name = "N", value_parser = super::partition_count())]
    partitions: Option<u32>,
    /// Report as JSON on stdout
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Reach,
    #[command(flatten)]
    schemas: Schemas,
}

/// How to read input files.
#[derive(Args)]
pub struct Reading {
    /// Read JSON lines as whole records, with key, value, timestamp and headers
    #[arg(long)]
    records: bool,
    /// What kind of file it is, whatever its name says
    #[arg(long)]
    kind: Option<FileKind>,
}

impl Reading {
    pub fn open(&self, path: &Path, format: Option<Format>) -> Result<FileReader> {
        FileReader::open(path, FileOptions { records: self.records, format, kind: self.kind })
    }
}

pub fn file_name(path: &Path) -> String {
    if path == "-" { "stdin".to_owned() } else { path.display().to_string() }
}

impl Produce {
    pub fn run(self) -> Result<()> {
        let connected = self.connection.open()?;
        let (log, registry) = (&*connected.log, self.schemas.or_of(connected.server.as_ref())?);
        let coding = self.formats.coding(&self.topic, self.format.unwrap_or_default())?;
        let codec = TopicCodec::open(&coding, true, &registry)?;
        // A file is read once for faults, so that a corrected one can be produced with no repeats.
        let bar = terminal::counter("wrote", self.file == Path::new("-"));
        let mut oldest = time::now();
        if self.file.is_file() {
            let (known, mut rows) = (log.describe(&self.topic)?, 0);
            self.each_record(&codec, |record, _| {
                rows += 1;
                oldest =
                    oldest.min(Some(record.timestamp).filter(|&time| time != 0).unwrap_or(oldest));
                known.iter().try_for_each(|info| {
                    info.check(&self.topic, &record, time::now())?;
                    Ok(info.check_age(&self.topic, record.timestamp, (time::now(), false))?)
                })
            })
            .context("nothing was written")?;
            terminal::set_total(&bar, rows);
        } else if self.file != Path::new("-") {
            std::fs::metadata(&self.file)
                .with_context(|| format!("cannot read {}", self.file.display()))?;
        }
        let (mut info, created) = describe_or_create(
            log,
            &self.topic,
            self.partitions.unwrap_or(1),
            TopicPurpose::Records,
        )?;
        if created {
            terminal::say(format_args!(
                "topic {} created with {} partition(s)",
                self.topic, info.partitions
            ));
            if let Err(too_old) = info.check_age(&self.topic, oldest, (time::now(), false)) {
                log.keep_forever(&self.topic).context(too_old)?;
                terminal::say(
                    "its retention.ms is -1, since Kafka would soon delete records this old",
                );
                info = describe_existing(log, &self.topic)?;
            }
        } else if self.partitions.is_some_and(|wanted| wanted != info.partitions) {
            tracing::warn!(
                "topic {} already exists, and keeps its {} partition(s)",
                self.topic,
                info.partitions
            );
        }

        let writer = Mutex::new(TopicWriter::new(log, &self.topic, &info)?);
        let read = std::thread::scope(|scope| {
            let (_reading, finished) = channel::<()>();
            let writer = &writer;
            // An error here comes back from the next `write`, or from the last `send`.
            scope.spawn(move || {
                while finished.recv_timeout(SEND_EVERY) == Err(RecvTimeoutError::Timeout)
                    && writer.lock().send().is_ok()
                {}
            });
            self.each_record(&codec, |record, partition| {
                writer.lock().write(record, partition).map(|_| bar.inc(1))
            })
        });
        let mut writer = writer.into_inner();
        writer.send()?;
        let rows = writer.rows;
        read.with_context(|| format!("only the first {rows} record(s) were written"))?;
        drop(bar);
        if self.json {
            writeln!(
                std::io::stdout(),
                "{}",
                serde_json::json!({"topic": self.topic, "written": rows})
            )?;
        } else {
            terminal::say(format_args!("wrote {rows} record(s) to {}", self.topic));
        }
        Ok(())
    }

    fn each_record(
        &self,
        codec: &TopicCodec,
        mut take: impl FnMut(Record<'_>, Option<u32>) -> Result<()>,
    ) -> Result<()> {
        let (key, time) =
            (self.key.as_deref().map(FieldPath::named), self.time.as_deref().map(FieldPath::named));
        let has_fields = key.is_some() || time.is_some();
        let format = self.format.map(|_| codec.file_format());
        let mut reader =
            self.reading.open(&self.file, format.or(has_fields.then_some(Format::Json)))?;
        let (extractor, mut key, mut buffers) = (
            Extractor::new(key, time).with_time_unit(self.time_unit),
            Vec::new(),
            Default::default(),
        );
        while let Some(row @ FileRecord { record, line, partition, has_timestamp: timed, .. }) =
            reader.next()?
        {
            let record = if timed { record } else { Record { timestamp: time::now(), ..record } };
            let record = extractor.apply(record, &mut key);
            let taken = record.and_then(|record| {
                take(codec.encode_input(FileRecord { record, ..row }, &mut buffers)?, partition)
            });
            taken.with_context(|| format!("{}:{line}", file_name(&self.file)))?;
        }
        Ok(())
    }
}
