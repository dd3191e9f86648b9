//! The bytes of a file once it is unzipped, and the errors of reading them.

use std::io::{BufRead, BufReader, ErrorKind, Read};

use anyhow::{Result, anyhow, bail};

pub type Input = BufReader<Box<dyn Read + Send>>;

/// The next bytes of the input, which are empty only at its end. `line` is for the error message.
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

/// Checks that bytes are UTF-8. They begin at the given line and column, and their lines end in LF.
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
