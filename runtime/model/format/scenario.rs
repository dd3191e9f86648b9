//! Scenarios: records to feed an application, with moves of its clocks and expectations between.

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::expectation::Expectation;
use super::file::{FileKind, FileOptions, FileReader, Row};
use super::record_json::Parts;
use crate::diagnostic::{excerpt, nearest};
use crate::fields::time;
use crate::json;
use crate::record::Batch;
use crate::record::time::Millis;
use crate::types::Format;

const COMMANDS: [&str; 4] = ["watermark", "wall-clock", "expect", "replay"];

pub enum Line {
    /// Of one record.
    Input {
        topic: String,
        record: Batch,
        /// The partition that the line names.
        partition: Option<u32>,
        /// As in a file's row.
        is_exact: [bool; 2],
    },
    Watermark(Millis),
    WallClock(Millis),
    /// The JSON of a capsule's transcript.
    Replay(String),
    /// Fields of the next output, or none if there must be no output waiting.
    Expect(Option<Expectation>),
}

/// Reads a whole scenario, each line with its number. `topics` are those that it may write to.
pub fn read(path: &Path, topics: &[(&str, Format)]) -> Result<Vec<(u64, Line)>> {
    let options =
        FileOptions { records: false, format: Some(Format::Json), kind: Some(FileKind::Jsonl) };
    let (mut file, mut lines, mut parts) =
        (FileReader::open(path, options)?, Vec::new(), Parts::default());
    while let Some(row) = file.next()? {
        let text = str::from_utf8(row.record.value.unwrap_or(b"null"))?;
        let line = line(text, topics, &mut parts)
            .map_err(|error| anyhow!("{}, line {}: {error}", path.display(), row.line))?;
        lines.push((row.line, line));
    }
    Ok(lines)
}

fn line(text: &str, topics: &[(&str, Format)], parts: &mut Parts) -> Result<Line> {
    let mut members = Vec::new();
    json::for_each_member(text, |name, value| members.push((name, value)))
        .map_err(|_| anyhow!("{} is not a JSON object", excerpt(text)))?;
    if let Some((command, value)) = members.iter().find(|(name, _)| COMMANDS.contains(&&**name)) {
        ensure!(members.len() == 1, "`{command}` must have a line to itself");
        // Either may stand for the end of time, far past any date.
        let time = || {
            value.parse().ok().filter(|&time| time >= 0).map_or_else(|| time::from_json(value), Ok)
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
        let wrong = named.map_or("the record has no `topic`".into(), |named| {
            format!("nothing reads the topic {}", excerpt(&named))
        });
        bail!(
            "{wrong}; the application reads `{}`",
            Vec::from_iter(topics.iter().map(|(topic, _)| *topic)).join("`, `")
        );
    };
    parts.read_record(text, format)?;
    let Row { record, partition, is_exact, .. } = parts.row(0);
    Ok(Line::Input {
        topic: topic.to_owned(),
        record: Batch::from_iter([record]),
        partition,
        is_exact,
    })
}
