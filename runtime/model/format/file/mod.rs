//! Input files, read a record at a time in bounded memory.
//!
//! A file is unzipped and turned into UTF-8, which gives its `input`. The input is then cut up by `lines`
//! (text and JSON lines), `values` (a JSON file) or `table` (CSV and TSV). Their errors all begin with the line,
//! and [`FileReader`] puts the file's name in front.

mod input;
mod lines;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use self::input::Input;
use self::lines::Lines;
use self::table::Table;
use self::values::JsonValues;
use super::record_json::RecordBuffer;
use crate::diagnostic::excerpt;
use crate::json;
use crate::record::{FileRecord, MAX_RECORD_BYTES};
use crate::types::Format;

/// The longest text of a whole record. Escapes can make a record six times its size.
const MAX_WHOLE_RECORD_TEXT_BYTES: usize = 8 * MAX_RECORD_BYTES;

const READ_BUFFER_BYTES: usize = 64 << 10;

/// How a file is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum FileKind {
    /// A header, then rows of cells between commas or semicolons
    Csv,
    /// A header, then rows of cells between tabs
    Tsv,
    /// One JSON value a line
    #[value(alias = "ndjson")]
    Jsonl,
    /// A JSON array of values, or values one after another
    Json,
    /// One value a line, as it is
    Text,
}

/// What the caller knows about a file.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileOptions {
    /// Whether each JSON value is a whole record, as `write_record` prints it.
    pub records: bool,
    /// The format that the values are to have.
    pub format: Option<Format>,
    /// Overrides the file's extension.
    pub kind: Option<FileKind>,
}

/// Reads the records of a file or of standard input.
pub struct FileReader {
    name: String,
    parser: FileParser,
}

/// Cuts a file into records, in the way that its kind calls for.
enum FileParser {
    Text {
        lines: Lines,
        /// Whether a line need not be UTF-8.
        any_bytes: bool,
    },
    JsonLines {
        lines: Lines,
        decoder: JsonDecoder,
        /// Whether only the format, and not the file's kind, says that lines are JSON. This decides an error's help.
        may_be_text: bool,
    },
    Json {
        values: JsonValues,
        decoder: JsonDecoder,
    },
    Table(Box<Table>),
}

impl FileReader {
    /// Opens a file, or standard input for `-`. Nothing is read yet.
    pub fn open(path: &Path, options: FileOptions) -> Result<Self> {
        let (name, mut bytes): (String, Box<dyn Read + Send>) = if path == Path::new("-") {
            ("standard input".into(), Box::new(io::stdin()))
        } else {
            let name = path.display().to_string();
            ensure!(!path.is_dir(), "{name} is a folder; name a file in it");
            let file = File::open(path).map_err(|error| anyhow!("cannot open {name}: {error}"))?;
            (name, Box::new(file))
        };
        let mut extension = path.extension();
        if extension.is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            bytes = Box::new(MultiGzDecoder::new(bytes));
            extension = path.file_stem().and_then(|stem| Path::new(stem).extension());
        }
        let kind = options.kind.or_else(|| FileKind::from_str(extension?.to_str()?, true).ok());
        ensure!(
            !(options.records && matches!(kind, Some(FileKind::Csv | FileKind::Tsv))),
            "{name} is a table, but whole records are JSON; leave out --records"
        );
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let input: Input = BufReader::with_capacity(READ_BUFFER_BYTES, Box::new(text));
        Ok(Self { name, parser: FileParser::new(input, kind.unwrap_or(FileKind::Text), options) })
    }

    /// The next record, or `None` at the end. Do not read on after an error.
    #[allow(clippy::should_implement_trait, reason = "a row borrows from the reader")]
    pub fn next(&mut self) -> Result<Option<FileRecord<'_>>> {
        self.parser.next().map_err(|error| anyhow!("{}, {error:#}", self.name))
    }
}

impl FileParser {
    fn new(input: Input, kind: FileKind, options: FileOptions) -> Self {
        let FileOptions { records, format, .. } = options;
        let limit = if records { MAX_WHOLE_RECORD_TEXT_BYTES } else { MAX_RECORD_BYTES };
        let decoder = JsonDecoder {
            records,
            format: format.unwrap_or_default(),
            buffer: RecordBuffer::default(),
        };
        match kind {
            FileKind::Csv => Self::Table(Box::new(Table::new(Lines::new(input, limit), b','))),
            FileKind::Tsv => Self::Table(Box::new(Table::new(Lines::new(input, limit), b'\t'))),
            FileKind::Json => Self::Json { values: JsonValues::new(input, limit), decoder },
            FileKind::Text if !records && format != Some(Format::Json) => {
                let any_bytes = format == Some(Format::Bytes);
                Self::Text { lines: Lines::new(input, limit), any_bytes }
            }
            FileKind::Text | FileKind::Jsonl => {
                let may_be_text = kind == FileKind::Text && !records;
                Self::JsonLines { lines: Lines::new(input, limit), decoder, may_be_text }
            }
        }
    }

    fn next(&mut self) -> Result<Option<FileRecord<'_>>> {
        match self {
            Self::Text { lines, any_bytes } => {
                let Some(line) = lines.next_non_blank()? else { return Ok(None) };
                if !*any_bytes {
                    line.text()?;
                }
                Ok(Some(FileRecord::from_value(line.bytes, line.number)))
            }
            Self::JsonLines { lines, decoder, may_be_text } => {
                let Some(line) = lines.next_non_blank()? else { return Ok(None) };
                let text = line.text()?;
                json::check_syntax(text).map_err(|error| {
                    let number = line.number;
                    let column = error.column();
                    let shown = excerpt(text);
                    let cause = json::describe_error(&error);
                    let help = if *may_be_text {
                        "for lines of text set `format = \"text\"`, and name a table .csv or .tsv"
                    } else {
                        "write one value a line, or name the file .json if values span lines"
                    };
                    anyhow!("line {number}, column {column}: {shown} is not JSON: {cause}; {help}")
                })?;
                decoder.decode(text.trim_ascii(), line.number).map(Some)
            }
            Self::Json { values, decoder } => {
                let Some((value, line)) = values.next()? else { return Ok(None) };
                decoder.decode(value, line).map(Some)
            }
            Self::Table(table) => table.next(),
        }
    }
}

/// Turns the JSON values of a file into records.
struct JsonDecoder {
    /// Whether each JSON value is a whole record, and not only a record's value.
    records: bool,
    format: Format,
    buffer: RecordBuffer,
}

impl JsonDecoder {
    fn decode(&mut self, json: &str, line: u64) -> Result<FileRecord<'_>> {
        let read = if self.records {
            self.buffer.read_record(json, self.format)
        } else {
            self.buffer.read_value(json, self.format)
        };
        read.map_err(|error| anyhow!("line {line}: {error}"))?;
        Ok(self.buffer.file_record(line))
    }
}
