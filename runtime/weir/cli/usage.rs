//! Usage errors, and the value parsers that several commands share.

use anyhow::{Context, Result};
use clap::builder::RangedI64ValueParser;

/// Bounds what a typing error can make the log allocate.
const MAX_PARTITIONS: i64 = 10_000;

/// A command line that parses, but asks for something invalid. The process exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Turns any error into a usage error with the same message and causes.
pub fn usage_error(error: anyhow::Error) -> UsageError {
    UsageError(format!("{error:#}"))
}

pub fn partition_count_parser() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=MAX_PARTITIONS)
}

pub fn parse_topic(name: &str) -> Result<String> {
    weir_log::check_topic_name(name)?;
    Ok(name.to_owned())
}

/// Parses the name of a topic that a user may create or write to, which excludes internal topics.
pub fn parse_writable_topic(name: &str) -> Result<String> {
    weir_log::check_users_topic_name(name)?;
    Ok(name.to_owned())
}

pub fn parse_property(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}
