//! `weir produce`: writes a file's rows to a topic.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use parking_lot::Mutex;

use weir_engine::node::{TopicWriter, describe_existing};
use weir_log::{TopicInfo, TopicPurpose, Topics, describe_or_create};
use weir_model::codec::{Encoding, TopicCodec};
use weir_model::fields::{Extractor, FieldPath, TimeUnit};
use weir_model::format::FileRecord;
use weir_model::record::Record;
use weir_model::record::time::{self, Millis};
use weir_model::types::Format;

use super::connection::TopicAccessFlags;
use super::files::{FileFlags, file_name};
use super::formats::{FormatFlags, SchemaRegistryFlags};
use super::terminal;
use super::usage::{parse_writable_topic, partition_count_parser};

/// How often buffered records are sent, so that records from a slow pipe do not wait for a full buffer.
const SEND_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct ProduceCommand {
    /// The topic to write to. It is created if it does not exist
    #[arg(value_parser = parse_writable_topic)]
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
    /// The unit of a number in the --time field [default: ms]
    #[arg(long, value_name = "UNIT", requires = "time")]
    time_unit: Option<TimeUnit>,
    /// The format of the topic's values [default: as the file has them]
    #[arg(long)]
    format: Option<Encoding>,
    #[command(flatten)]
    formats: FormatFlags,
    #[command(flatten)]
    reading: FileFlags,
    /// Partitions of the topic, if it has to be created [default: 1]
    #[arg(long, value_name = "N", value_parser = partition_count_parser())]
    partitions: Option<u32>,
    /// Report as JSON on stdout
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: TopicAccessFlags,
    #[command(flatten)]
    schemas: SchemaRegistryFlags,
}

impl ProduceCommand {
    pub fn run(self) -> Result<()> {
        let access = self.connection.open()?;
        let log = &*access.log;
        let registry = self.schemas.registry_or_server(access.server.as_ref())?;
        let coding = self.formats.coding(&self.topic, self.format.unwrap_or_default())?;
        let codec = TopicCodec::open(&coding, true, &registry)?;
        let bar = terminal::progress_counter("wrote", self.file == Path::new("-"));
        let mut oldest = time::now();
        if self.file.is_file() {
            // A file is checked in full before anything is written, so that the user can correct it and
            // produce it again without duplicates.
            let existing_topic = log.describe(&self.topic)?;
            let mut rows = 0;
            self.for_each_record(&codec, |record, _| {
                rows += 1;
                if record.timestamp != 0 {
                    oldest = oldest.min(record.timestamp);
                }
                if let Some(info) = &existing_topic {
                    info.check(&self.topic, &record, time::now())?;
                    info.check_age(&self.topic, record.timestamp, (time::now(), false))?;
                }
                Ok(())
            })
            .context("nothing was written")?;
            terminal::set_total(&bar, rows);
        } else if self.file != Path::new("-") {
            std::fs::metadata(&self.file)
                .with_context(|| format!("cannot read {}", self.file.display()))?;
        }
        let info = self.ensure_topic(log, oldest)?;

        let writer = Mutex::new(TopicWriter::new(log, &self.topic, &info)?);
        let result = std::thread::scope(|scope| {
            // The channel carries nothing. Its sender is dropped when reading ends, which stops the thread.
            let (_sender, finished) = channel::<()>();
            let (writer, bar) = (&writer, &bar);
            // If a send fails on this thread, the next `write` or the final `send` returns the error.
            scope.spawn(move || {
                while finished.recv_timeout(SEND_INTERVAL) == Err(RecvTimeoutError::Timeout)
                    && writer.lock().send().is_ok()
                {
                    bar.set_position(writer.lock().rows);
                }
            });
            self.for_each_record(&codec, |record, partition| {
                writer.lock().write(record, partition).map(drop)
            })
        });
        let mut writer = writer.into_inner();
        writer.send()?;
        let rows = writer.rows;
        result.with_context(|| format!("only the first {rows} record(s) were written"))?;
        drop(bar);
        if self.json {
            writeln!(
                std::io::stdout(),
                "{}",
                serde_json::json!({"topic": self.topic, "written": rows})
            )?;
        } else {
            terminal::print_message(format_args!("wrote {rows} record(s) to {}", self.topic));
        }
        Ok(())
    }

    /// Creates the topic unless it exists. A new topic keeps its records forever if its retention would soon
    /// delete a record with the timestamp `oldest`.
    fn ensure_topic(&self, log: &dyn Topics, oldest: Millis) -> Result<TopicInfo> {
        let (mut info, created) = describe_or_create(
            log,
            &self.topic,
            self.partitions.unwrap_or(1),
            TopicPurpose::Records,
        )?;
        if created {
            terminal::print_message(format_args!(
                "topic {} created with {} partition(s)",
                self.topic, info.partitions
            ));
            if let Err(too_old) = info.check_age(&self.topic, oldest, (time::now(), false)) {
                log.keep_forever(&self.topic).context(too_old)?;
                terminal::print_message(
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
        Ok(info)
    }

    /// Reads the file, and calls `visit` with each encoded record and the partition that its row names.
    fn for_each_record(
        &self,
        codec: &TopicCodec,
        mut visit: impl FnMut(Record<'_>, Option<u32>) -> Result<()>,
    ) -> Result<()> {
        let key_field = self.key.as_deref().map(FieldPath::named);
        let time_field = self.time.as_deref().map(FieldPath::named);
        let has_fields = key_field.is_some() || time_field.is_some();
        let format = if self.format.is_some() {
            Some(codec.file_format())
        } else if has_fields {
            Some(Format::Json)
        } else {
            None
        };
        let mut reader = self.reading.open(&self.file, format)?;
        let extractor = Extractor::new(key_field, time_field).with_time_unit(self.time_unit);
        let mut key = Vec::new();
        let mut buffers = Default::default();
        while let Some(row @ FileRecord { record, line, partition, has_timestamp: timed, .. }) =
            reader.next()?
        {
            let record = if timed { record } else { Record { timestamp: time::now(), ..record } };
            let record = extractor.apply(record, &mut key);
            let visited = record.and_then(|record| {
                visit(codec.encode_input(FileRecord { record, ..row }, &mut buffers)?, partition)
            });
            visited.with_context(|| format!("{}:{line}", file_name(&self.file)))?;
        }
        Ok(())
    }
}
