//! The `weir` command. Results go to stdout; progress, warnings and logs go to stderr.
//!
//! This file parses the command line, runs the command, and chooses the exit status. The doc comments on
//! clap's fields and variants are the text of `--help`.
//!
//! Most commands are in the file of their own name. These files hold further commands:
//!
//! | File | Commands |
//! |---|---|
//! | `project` | `new`, `build` |
//! | `deploy` | `rollback` |
//! | `manage` | `apps`, `history`, `pause`, `resume`, `redrive`, `delete` |
//! | `logs` | `audit` |
//! | `reproduce` | `capsules` |
//!
//! The other files hold what several commands share:
//!
//! | File | Holds |
//! |---|---|
//! | `app`, `connection`, `remote` | The flags that choose an application, a log, and a server |
//! | `formats`, `sizing`, `tls` | The flags for formats and schemas, a node's resources, and TLS |
//! | `files` | The flags for input files, and loading the files of `weir run --input` |
//! | `credentials` | Finding tokens and certificate authorities |
//! | `usage` | Usage errors and value parsers |
//! | `report`, `printer`, `tail` | Printing to stdout: results, records, and a topic's new records |
//! | `terminal` | Printing to stderr: logs, messages and progress bars |
//! | `signals` | Handling SIGINT and SIGTERM |

mod app;
mod check;
mod connection;
mod consume;
mod credentials;
mod deploy;
mod dev;
mod files;
mod formats;
mod late;
mod logs;
mod manage;
mod printer;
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
mod usage;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use axum::http::StatusCode;
use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use weir_plan::Invalid;

use self::terminal::GuestLogs;
use self::usage::UsageError;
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
    New(project::NewCommand),
    /// Build an application's components from their sources
    Build(project::BuildCommand),
    /// Run an application, and rebuild and reload it on each save, keeping its state
    Dev(dev::DevCommand),
    /// Run an application on files, on the embedded log, or on Kafka
    Run(run::RunCommand),
    /// Run an application on test scenarios, and check its output
    Test(test::TestCommand),
    /// Validate an application and draw its plan
    Check(check::CheckCommand),
    /// Host many tenants' applications, on the embedded log or on Kafka
    Serve(serve::ServeCommand),
    /// Deploy an application to a server, or reload it and keep its state
    Deploy(deploy::DeployCommand),
    /// Run a candidate beside the live version, commit nothing, and fail if they differ
    Shadow(shadow::ShadowCommand),
    /// List a server's applications
    Apps(manage::AppsCommand),
    /// Show a running application's state, and each task's lag and watermark
    Status(status::StatusCommand),
    /// Print a running application's committed state, one JSON object a line
    Query(query::QueryCommand),
    /// Query a server's streams and tables in SQL
    Sql(sql::SqlCommand),
    /// Print a deployed application's log
    Logs(logs::LogsCommand),
    /// List the failures of an application's guests, or download the capsule that records one
    Capsules(reproduce::CapsulesCommand),
    /// Run a guest again on the capsule of a failure
    Reproduce(reproduce::ReproduceCommand),
    /// List a deployed application's versions
    History(manage::NamedApp),
    /// Make a deployed application commit and stop reading
    Pause(manage::NamedApp),
    /// Resume a paused application, or retry a failed one now
    Resume(manage::NamedApp),
    /// Go back to an earlier version, and keep the current state
    Rollback(deploy::RollbackCommand),
    /// Make a deployed application read its sources again, from an offset or a time
    Reset(reset::ResetCommand),
    /// Send a deployed application's dead letters back to where they failed
    Redrive(manage::NamedApp),
    /// Print the late records that an application has kept, one JSON object a line
    Late(late::LateCommand),
    /// Stop a deployed application and delete its state
    Delete(manage::DeleteCommand),
    /// Create, change and list a server's tenants
    #[command(subcommand)]
    Tenant(tenant::TenantCommand),
    /// Create, list and revoke a tenant's tokens
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Print a server's audit log of requests for changes
    Audit(logs::AuditCommand),
    /// Create and list topics
    #[command(subcommand)]
    Topic(topic::TopicCommand),
    /// Write a file's rows to a topic
    Produce(produce::ProduceCommand),
    /// Print a topic's committed records, one JSON object a line
    Consume(consume::ConsumeCommand),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = weir_sandbox::COMPILE_COMMAND, hide = true)]
    Compile,
}

/// The exit status of a command that failed.
const EXIT_FAILURE: u8 = 1;

/// The exit status for wrong usage or an invalid application.
const EXIT_MISUSE: u8 = 2;

/// Runs the `weir` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let guest_logs = match cli.command {
        Command::Serve(_) => GuestLogs::Buffer,
        Command::Dev(_) => GuestLogs::StderrAndBuffer,
        _ => GuestLogs::Stderr,
    };
    terminal::start_logging(cli.log, cli.log_format, guest_logs);
    let Err(error) = dispatch(cli.command) else { return ExitCode::SUCCESS };
    // A broken pipe is no failure: the program that reads stdout has seen enough, as `head` does.
    if error
        .root_cause()
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let status = error.downcast_ref::<ApiError>().map(|refusal| refusal.status);
    let help = match status {
        // The error has no type for a failed verification, so this looks for OpenSSL's wording.
        Some(StatusCode::BAD_GATEWAY) if format!("{error:#}").contains("certificate verify") => {
            "; if a private authority signed its certificate, name that authority's file by WEIR_CA"
        }
        Some(StatusCode::BAD_GATEWAY) => {
            "; start `weir serve` or `weir run --listen`, and name it by --url or WEIR_URL, with https if it has TLS"
        }
        _ => "",
    };
    terminal::print_error(format_args!("{error:#}{help}"));
    let is_misuse = error.is::<Invalid>()
        || error.is::<UsageError>()
        || status == Some(StatusCode::BAD_REQUEST);
    ExitCode::from(if is_misuse { EXIT_MISUSE } else { EXIT_FAILURE })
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
    // The script is generated in memory, because the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
