//! The `weir` command. Results go to stdout; progress, warnings and logs go to stderr.

mod check;
mod connection;
mod consume;
mod deploy;
mod dev;
mod files;
mod formats;
mod late;
mod logs;
mod manage;
mod produce;
mod project;
mod query;
mod remote;
mod report;
mod reproduce;
mod reset;
mod run;
mod serve;
mod shadow;
mod signals;
mod sizing;
mod sql;
mod status;
mod tail;
mod tenant;
mod terminal;
mod test;
mod tls;
mod token;
mod topic;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use axum::http::StatusCode;
use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use weir_plan::Invalid;

use self::terminal::GuestLines;
use crate::api::ApiError;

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
    /// Write a small project that builds and passes its test
    New(project::New),
    /// Build an application's components from their sources
    Build(project::Build),
    /// Run an application, and on each save rebuild and reload it with its state kept
    Dev(dev::Dev),
    /// Run an application on files, on the embedded log, or on Kafka
    Run(run::Run),
    /// Feed an application scenarios, and check what it writes
    Test(test::Test),
    /// Validate an application and draw its plan
    Check(check::Check),
    /// Host many tenants' applications, on the embedded log or on Kafka
    Serve(serve::Serve),
    /// Deploy an application to a server, or reload it with its state kept
    Deploy(deploy::Deploy),
    /// Run a candidate beside the live version, commit nothing, and fail if they differ
    Shadow(shadow::Shadow),
    /// List a server's applications
    Apps(manage::Apps),
    /// Show a running application's state, and each task's lag and clock
    Status(status::Status),
    /// Print a running application's committed state, one JSON object a line
    Query(query::Query),
    /// Query a server's streams and tables in SQL
    Sql(sql::Sql),
    /// Print a deployed application's log
    Logs(logs::Logs),
    /// List the failures of an application's guests, or download one's capsule
    Capsules(reproduce::Capsules),
    /// Run a guest again on the capsule of a failure
    Reproduce(reproduce::Reproduce),
    /// List a deployed application's versions
    History(manage::Named),
    /// Have a deployed application commit, and then read nothing
    Pause(manage::Named),
    /// Undo a pause, or try a failed application again now
    Resume(manage::Named),
    /// Go back to an earlier version, on the state as it is now
    Rollback(deploy::Rollback),
    /// Have a deployed application read its sources again, from an offset or a time
    Reset(reset::Reset),
    /// Send a deployed application's dead letters back to where they failed
    Redrive(manage::Named),
    /// Print the late records that an application has kept, one JSON object a line
    Late(late::Late),
    /// Stop a deployed application and delete its state
    Delete(manage::Delete),
    /// Create, change and list a server's tenants
    #[command(subcommand)]
    Tenant(tenant::Tenant),
    /// Create, list and revoke a tenant's tokens
    #[command(subcommand)]
    Token(token::Token),
    /// Print who has asked a server to change what
    Audit(logs::Audit),
    /// Create and list topics
    #[command(subcommand)]
    Topic(topic::Topic),
    /// Write a file's rows to a topic
    Produce(produce::Produce),
    /// Print a topic's committed records, one JSON object a line
    Consume(consume::Consume),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = weir_sandbox::COMPILE_COMMAND, hide = true)]
    Compile,
}

/// A command line that parses but cannot be meant.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Runs the `weir` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let guests = match cli.command {
        Command::Serve(_) => GuestLines::Kept,
        Command::Dev(_) => GuestLines::ShownAndKept,
        _ => GuestLines::Shown,
    };
    terminal::start_logging(cli.log, cli.log_format, guests);
    let Err(error) = dispatch(cli.command) else { return ExitCode::SUCCESS };
    // Whoever read our output has seen enough, as `head` does.
    if error
        .root_cause()
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let status = error.downcast_ref::<ApiError>().map(|refusal| refusal.status);
    let advice = match status {
        // OpenSSL's words. Its error has no type that says so.
        Some(StatusCode::BAD_GATEWAY) if format!("{error:#}").contains("certificate verify") => {
            "; if a private authority signed its certificate, name that authority's file by WEIR_CA"
        }
        Some(StatusCode::BAD_GATEWAY) => {
            "; start `weir serve` or `weir run --listen`, and name it by --url or WEIR_URL, with https if it has TLS"
        }
        _ => "",
    };
    terminal::fail(format_args!("{error:#}{advice}"));
    let is_misuse =
        error.is::<Invalid>() || error.is::<Usage>() || status == Some(StatusCode::BAD_REQUEST);
    ExitCode::from(if is_misuse { 2 } else { 1 })
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::New(command) => command.run(),
        Command::Build(command) => command.run(),
        Command::Dev(command) => command.run(),
        Command::Run(command) => command.run(),
        Command::Test(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Serve(command) => command.run(),
        Command::Deploy(command) => command.run(),
        Command::Shadow(command) => command.run(),
        Command::Capsules(command) => command.run(),
        Command::Reproduce(command) => command.run(),
        Command::Apps(command) => command.run(),
        Command::Status(command) => command.run(),
        Command::Logs(command) => command.run(),
        Command::History(app) => app.history(),
        Command::Pause(app) => app.set_paused(true),
        Command::Resume(app) => app.set_paused(false),
        Command::Rollback(command) => command.run(),
        Command::Reset(command) => command.run(),
        Command::Redrive(app) => app.redrive(),
        Command::Late(command) => command.run(),
        Command::Delete(command) => command.run(),
        Command::Tenant(command) => command.run(),
        Command::Token(command) => command.run(),
        Command::Audit(command) => command.run(),
        Command::Query(command) => command.run(),
        Command::Sql(command) => command.run(),
        Command::Topic(command) => command.run(),
        Command::Produce(command) => command.run(),
        Command::Consume(command) => command.run(),
        Command::Completions { shell } => print_completions(shell),
        Command::Compile => weir_sandbox::compile_in_this_process(),
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // In memory, since the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

fn usage(error: anyhow::Error) -> Usage {
    Usage(format!("{error:#}"))
}

/// Bounds what a slip of the keyboard can make the log allocate.
fn partition_count() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=10_000)
}

fn topic_name(name: &str) -> Result<String> {
    weir_log::check_topic_name(name).map(|()| name.to_owned())
}

fn writable_topic(name: &str) -> Result<String> {
    weir_log::check_users_topic_name(name).map(|()| name.to_owned())
}
