//! The `weir` command. Results go to stdout; progress, warnings and logs go to stderr.

mod check;
mod connection;
mod consume;
mod files;
mod produce;
mod query;
mod remote;
mod run;
mod signals;
mod status;
mod terminal;
mod test;
mod topic;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::sandbox;
use crate::topology::Invalid;

/// Stream processing with sandboxed WebAssembly processors, on Kafka or on one machine.
#[derive(Parser)]
#[command(
    name = "weir",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 wrong usage or invalid application."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How much to log: off, error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "WEIR_LOG",
        value_name = "LEVEL",
        default_value = "info",
        display_order = 100
    )]
    log: LevelFilter,
    /// How to write log lines
    #[arg(
        long,
        global = true,
        env = "WEIR_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        display_order = 101
    )]
    log_format: terminal::LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Run an application on files, on the embedded log, or on Kafka
    Run(run::Run),
    /// Feed an application scenarios, and check what it writes
    Test(test::Test),
    /// Validate an application and draw its plan
    Check(check::Check),
    /// Show a running application's state, and each task's lag and clock
    Status(status::Status),
    /// Print a running application's committed state, one JSON object a line
    Query(query::Query),
    /// Create and list topics
    #[command(subcommand)]
    Topic(topic::Topic),
    /// Write a file's rows to a topic
    Produce(produce::Produce),
    /// Print a topic's committed records, one JSON object a line
    Consume(consume::Consume),
    #[command(name = sandbox::COMPILE_COMMAND, hide = true)]
    Compile,
}

/// A command line that parses but cannot be meant.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Runs the `weir` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    terminal::start_logging(cli.log, cli.log_format);
    let Err(error) = dispatch(cli.command) else { return ExitCode::SUCCESS };
    // Whoever read our output has seen enough, as `head` does.
    if error
        .root_cause()
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    terminal::fail(format_args!("{error:#}"));
    ExitCode::from(if error.is::<Invalid>() || error.is::<Usage>() { 2 } else { 1 })
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Run(command) => command.run(),
        Command::Test(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Query(command) => command.run(),
        Command::Topic(command) => command.run(),
        Command::Produce(command) => command.run(),
        Command::Consume(command) => command.run(),
        Command::Compile => sandbox::compile_in_this_process(),
    }
}

/// Bounds what a slip of the keyboard can make the log allocate.
fn partition_count() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=10_000)
}

fn topic_name(name: &str) -> Result<String> {
    crate::log::check_topic_name(name).map(|()| name.to_owned())
}

fn writable_topic(name: &str) -> Result<String> {
    crate::log::check_users_topic_name(name).map(|()| name.to_owned())
}
