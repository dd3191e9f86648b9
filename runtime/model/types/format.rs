//! What the values of a stream are inside an application, once a codec has decoded them. Values of the format
//! `json` may be held as binary rows, which stand for JSON.

use std::fmt;

/// What kind of values a stream holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// One JSON value
    #[default]
    Json,
    /// UTF-8 text
    Text,
    /// Any bytes
    Bytes,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Json => "json",
            Self::Text => "text",
            Self::Bytes => "bytes",
        })
    }
}
