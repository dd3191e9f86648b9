//! Cuts input into numbered lines of bounded length. LF, CRLF and CR each end a line.

use std::io::{BufRead, ErrorKind};

use anyhow::{Result, anyhow, bail, ensure};

use super::Input;

/// One line, without its end.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub bytes: &'a [u8],
    pub number: u64,
}

impl<'a> Line<'a> {
    pub fn text(self) -> Result<&'a str> {
        utf8(self.bytes, self.number, 1)
    }
}

pub struct Lines {
    input: Input,
    max_bytes: usize,
    bytes: Vec<u8>,
    number: u64,
    /// The last line ended in CR. Waiting there for an LF would hold up a pipe.
    after_cr: bool,
}

impl Lines {
    pub fn new(input: Input, max_bytes: usize) -> Self {
        Self { input, max_bytes, bytes: Vec::new(), number: 0, after_cr: false }
    }

    pub fn next(&mut self) -> Result<Option<Line<'_>>> {
        Ok(self.advance()?.then_some(Line { bytes: &self.bytes, number: self.number }))
    }

    /// The next line that holds more than white space.
    pub fn next_filled(&mut self) -> Result<Option<Line<'_>>> {
        while self.advance()? {
            if !self.bytes.trim_ascii().is_empty() {
                return Ok(Some(Line { bytes: &self.bytes, number: self.number }));
            }
        }
        Ok(None)
    }

    fn advance(&mut self) -> Result<bool> {
        self.bytes.clear();
        self.number += 1;
        loop {
            let chunk = fill(&mut self.input, self.number)?;
            if chunk.is_empty() {
                return Ok(!self.bytes.is_empty());
            }
            if std::mem::take(&mut self.after_cr) && chunk.starts_with(b"\n") {
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            let length = end.unwrap_or(chunk.len());
            ensure!(
                self.bytes.len() + length <= self.max_bytes,
                "line {}: the line is over the limit of {} MiB; put each record on its own line, \
                 or name the file .json if it is one JSON array",
                self.number,
                self.max_bytes >> 20
            );
            self.bytes.extend_from_slice(&chunk[..length]);
            self.after_cr = chunk.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}

/// The next bytes of the input, which are empty only at its end. `line` is for the message.
pub fn fill(input: &mut Input, line: u64) -> Result<&[u8]> {
    while let Err(error) = input.fill_buf() {
        match error.kind() {
            ErrorKind::Interrupted => {}
            ErrorKind::InvalidInput | ErrorKind::InvalidData | ErrorKind::UnexpectedEof => bail!(
                "line {line}: cannot unzip it: {error}; fetch the file again, or drop .gz from \
                 its name if it is not zipped"
            ),
            _ => bail!("line {line}: cannot read it: {error}"),
        }
    }
    Ok(input.buffer())
}

/// Checks bytes that begin at the given line and column and whose lines end in LF.
pub fn utf8(bytes: &[u8], line: u64, column: usize) -> Result<&str> {
    str::from_utf8(bytes).map_err(|error| {
        let valid = &bytes[..error.valid_up_to()];
        let line = line + memchr::memchr_iter(b'\n', valid).count() as u64;
        let column =
            memchr::memrchr(b'\n', valid).map_or(column + valid.len(), |at| valid.len() - at);
        anyhow!(
            "line {line}, column {column}: the byte {:#04x} is not UTF-8; save the file as UTF-8 \
             text (in Excel, as \"CSV UTF-8\"), or convert it with iconv",
            bytes[valid.len()]
        )
    })
}
