//! Scenarios: records to feed an application, between which stand expectations of its output, and advances of the
//! watermark or the wall clock.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::expectation::Expectation;
use super::file::{FileKind, FileOptions, FileReader};
use super::record_json::RecordBuffer;
use crate::diagnostic::{excerpt, nearest};
use crate::fields::time;
use crate::json;
use crate::record::time::Millis;
use crate::record::{Batch, FileRecord};
use crate::types::Format;

const COMMANDS: [&str; 4] = ["watermark", "wall-clock", "expect", "replay"];

/// One line of a scenario.
pub enum Line {
    /// A record to write to a topic.
    Input {
        topic: String,
        /// A batch of one record.
        record: Batch,
        /// The partition that the line names.
        partition: Option<u32>,
        /// Whether the key, and the value, were given in base64.
        is_base64: [bool; 2],
    },
    /// Advances the watermark to this time.
    Watermark(Millis),
    /// Advances the wall clock to this time.
    WallClock(Millis),
    /// The transcript of a capsule, as JSON. A capsule records a guest's failed call so that it can be run again.
    Replay(String),
    /// Fields of the next output, or none if there must be no output waiting.
    Expect(Option<Expectation>),
}

/// Reads a whole scenario, each line with its number. `topics` are the topics that its records may go to.
pub fn read(path: &Path, topics: &[(&str, Format)]) -> Result<Vec<(u64, Line)>> {
    let options =
        FileOptions { records: false, format: Some(Format::Json), kind: Some(FileKind::Jsonl) };
    let mut file = FileReader::open(path, options)?;
    let mut lines = Vec::new();
    let mut buffer = RecordBuffer::default();
    while let Some(row) = file.next()? {
        let text = str::from_utf8(row.record.value.unwrap_or(b"null"))?;
        let line = parse_line(text, topics, &mut buffer)
            .map_err(|error| anyhow!("{}, line {}: {error}", path.display(), row.line))?;
        lines.push((row.line, line));
    }
    Ok(lines)
}

fn parse_line(text: &str, topics: &[(&str, Format)], buffer: &mut RecordBuffer) -> Result<Line> {
    let members =
        json::members_of_wrapper(text, || anyhow!("{} is not a JSON object", excerpt(text)))?;
    if let Some((command, value)) = members.iter().find(|(name, _)| COMMANDS.contains(&&**name)) {
        ensure!(members.len() == 1, "`{command}` must have a line to itself");
        // An integer is taken as it is, since it may stand for the end of time, far past any date.
        let time = || match value.parse::<Millis>() {
            Ok(millis) if millis >= 0 => Ok(millis),
            _ => time::from_json(value),
        };
        return Ok(match &**command {
            "watermark" => Line::Watermark(time()?),
            "replay" => Line::Replay((*value).into()),
            "wall-clock" => Line::WallClock(time()?),
            _ if *value == "null" => Line::Expect(None),
            _ => Line::Expect(Some(Expectation::parse(value)?)),
        });
    }
    if let [(only, _)] = &members[..]
        && let Some(command) = nearest(only, COMMANDS)
    {
        bail!("a scenario has no {}; did you mean `{command}`?", excerpt(only));
    }
    let named = members
        .iter()
        .find(|(name, _)| name == "topic")
        .map(|(_, topic)| json::text(topic))
        .transpose()?;
    let found = topics
        .iter()
        .find(|(topic, _)| named.as_ref().map_or(topics.len() == 1, |named| named == topic));
    let Some(&(topic, format)) = found else {
        let cause = named.map_or("the record has no `topic`".into(), |named| {
            format!("nothing reads the topic {}", excerpt(&named))
        });
        bail!(
            "{cause}; the application reads `{}`",
            Vec::from_iter(topics.iter().map(|(topic, _)| *topic)).join("`, `")
        );
    };
    buffer.read_record(text, format)?;
    let FileRecord { record, partition, is_base64: is_exact, .. } = buffer.file_record(0);
    Ok(Line::Input {
        topic: topic.to_owned(),
        record: Batch::from_iter([record]),
        partition,
        is_base64: is_exact,
    })
}
