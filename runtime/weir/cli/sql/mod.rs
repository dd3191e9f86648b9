//! `weir sql`: a SQL shell for a server's streams and tables. Queries run in this process, on the topics and
//! stores that the server lets the caller read.
//!
//! This file reads statements and answers them. `execution` runs one query, `merge` reads its topics in
//! timestamp order, and `rows` prints its results.

mod execution;
mod merge;
mod rows;

use std::collections::BTreeMap;
use std::io::{IsTerminal, Read, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use weir_engine::node::{Application, read_text};
use weir_log::Topics;
use weir_model::codec::SchemaRegistry;
use weir_model::diagnostic::with_line_feeds;
use weir_plan::Manifest;
use weir_plan::sql::{Reply, SchemaAccess, Session, is_complete};

use self::rows::RowPrinter;
use super::app::user_sandbox;
use super::credentials::user_state_folder;
use super::formats::SchemaRegistryFlags;
use super::remote::RemoteFlags;
use super::signals::Interrupts;
use super::{check, terminal};
use crate::api::Client;
use crate::api::hosted::apps::PlanReport;
use crate::api::hosted::{Declarations, RemoteTopics};

const HELP: &str =
    "A statement ends in `;`. Try SHOW STREAMS; Ctrl-C stops a query, and Ctrl-D the shell.";

/// The most that is read from stdin. It is over the parser's limit, so the parser reports a longer input.
const MAX_INPUT_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct SqlCommand {
    /// Run these statements, and exit [default: read stdin, or open a shell on a terminal]
    #[arg(short, long, value_name = "SQL")]
    execute: Option<String>,
    /// Use only this application's streams and tables
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// Print each row as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
    #[command(flatten)]
    schemas: SchemaRegistryFlags,
}

struct Shell {
    options: SqlCommand,
    client: Client,
    registry: SchemaRegistry,
    session: Session,
    /// The texts of deployed schemas, by the paths that the session knows them by.
    files: BTreeMap<String, String>,
    interrupts: Interrupts,
}

impl SqlCommand {
    pub fn run(mut self) -> Result<()> {
        let client = self.remote.client()?;
        let statements = self.execute.take();
        let registry = self.schemas.registry_or_server(Some(&client))?;
        let interrupts = Interrupts::watch()?;
        let mut shell = Shell {
            options: self,
            client,
            registry,
            session: Session::default(),
            files: BTreeMap::new(),
            interrupts,
        };
        match statements {
            Some(text) => shell.execute(&text).map(drop),
            None if std::io::stdin().is_terminal() => shell.run_interactively(),
            None => {
                let mut text = String::new();
                let stdin = std::io::stdin().take(MAX_INPUT_BYTES);
                let mut stdin =
                    encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(stdin);
                stdin.read_to_string(&mut text).context("cannot read stdin")?;
                shell.execute(&text).map(drop)
            }
        }
    }
}

impl Shell {
    fn run_interactively(&mut self) -> Result<()> {
        self.refresh_catalog()?;
        let mut editor = DefaultEditor::new()?;
        // The lines of the statement that is being typed.
        let mut text = String::new();
        let history = user_state_folder().map(|folder| folder.join("sql-history"));
        if let Some(path) = &history {
            // Errors are ignored, since there may be no history yet, or nowhere to keep one.
            let _ = editor.load_history(path);
        }
        terminal::print_message(HELP);
        loop {
            match editor.readline(if text.is_empty() { "weir> " } else { "   -> " }) {
                Ok(line)
                    if text.is_empty()
                        && ["exit", "quit"].contains(&&*line.trim().to_lowercase()) =>
                {
                    return Ok(());
                }
                Ok(line) if text.is_empty() && line.trim().eq_ignore_ascii_case("help") => {
                    terminal::print_message(HELP)
                }
                Ok(line) => text += &format!("{line}\n"),
                Err(ReadlineError::Interrupted) => text.clear(),
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            if is_complete(&text) {
                let text = std::mem::take(&mut text);
                editor.add_history_entry(text.trim())?;
                if let Some(path) = &history {
                    if let Some(folder) = path.parent() {
                        let _ = std::fs::create_dir_all(folder);
                    }
                    let _ = editor.append_history(path);
                }
                match self.execute(&text) {
                    Ok(ControlFlow::Continue(())) => {}
                    Ok(ControlFlow::Break(())) => return Ok(()),
                    Err(error) => terminal::print_error(format_args!("{error:#}")),
                }
            }
        }
    }

    /// Replaces the session's deployed streams and tables with those that the server has now.
    fn refresh_catalog(&mut self) -> Result<()> {
        let all: Vec<Declarations> = self.client.get(&["catalog"], ())?;
        self.session.relations.retain(|relation| relation.app.is_none());
        for Declarations { app, relations, files } in all {
            if self.options.app.as_ref().is_some_and(|wanted| *wanted != app) {
                continue;
            }
            let folder = format!("deployed:{app}/");
            self.files
                .extend(files.into_iter().map(|(path, text)| (format!("{folder}{path}"), text)));
            self.session
                .relations
                .extend(relations.into_iter().map(|relation| relation.deployed(&app, &folder)));
        }
        Ok(())
    }

    /// Returns the text of a deployed schema, or else of a local file.
    fn read_schema(&self, file: &str) -> Result<String> {
        match self.files.get(file) {
            Some(text) => Ok(text.clone()),
            None => read_text(Path::new(file)),
        }
    }

    /// Runs statements until one fails. Returns `Break` if a statement says to exit.
    fn execute(&mut self, text: &str) -> Result<ControlFlow<()>> {
        let text = &with_line_feeds(text);
        let mut statements = Session::tokenize(text)?;
        self.refresh_catalog()?;
        loop {
            let read = &mut |file: &str| read_text(Path::new(file));
            let mut surroundings = SchemaAccess {
                registry: &self.registry,
                read,
                check_subject: &|_| Ok(()),
                outage: None,
            };
            let Some(reply) =
                self.session.execute_next(text, &mut statements, &mut surroundings)?
            else {
                return Ok(ControlFlow::Continue(()));
            };
            if self.handle_reply(reply)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
    }

    /// Does what the session's reply to a statement asks for. Returns `Break` if that is to exit.
    fn handle_reply(&self, reply: Reply) -> Result<ControlFlow<()>> {
        let json = self.options.json;
        let mut out = std::io::stdout();
        match reply {
            Reply::Done(text) => terminal::print_message(text),
            Reply::Rows(header, rows) => RowPrinter::print_table(&header, rows, json)?,
            Reply::Description(relation, ..) if json => {
                writeln!(out, "{}", serde_json::to_string(&relation)?)?
            }
            Reply::Description(relation, header, rows) => {
                let key = &relation.key_format;
                let value = &relation.value_format;
                writeln!(
                    out,
                    "{} {}, on topic {}, with {key} keys and {value} values\n",
                    relation.noun(),
                    relation.name,
                    relation.topic
                )?;
                RowPrinter::print_table(&header, rows, json)?;
                writeln!(
                    out,
                    "\n{};",
                    relation
                        .statement
                        .replace(|c: char| c.is_control() && !c.is_ascii_whitespace(), " ")
                )?;
            }
            Reply::Topics => {
                let topics = RemoteTopics::new(self.client.clone()).topics()?.into_iter();
                RowPrinter::print_table(
                    &["NAME", "PARTITIONS"],
                    topics.map(|(name, count)| vec![name, count.to_string()]).collect(),
                    json,
                )?;
            }
            Reply::Plan(manifest) => {
                check::print_plan(&PlanReport::of(&self.load(*manifest)?.plan), json)?
            }
            Reply::DeployedPlan(app) => {
                check::print_plan(&self.client.get(&["apps", &app, "plan"], ())?, json)?
            }
            Reply::Run(prepared) => {
                let (query, manifest) = *prepared;
                execution::run(
                    &query,
                    &self.load(manifest)?,
                    &self.client,
                    &self.interrupts.begin(),
                    json,
                )?;
            }
            Reply::Exit => return Ok(ControlFlow::Break(())),
        }
        Ok(ControlFlow::Continue(()))
    }

    fn load(&self, mut manifest: Manifest) -> Result<Application> {
        manifest.load_schemas(|file| self.read_schema(file))?;
        let sandbox = user_sandbox()?;
        Application::new(manifest, &self.registry, &Arc::default(), |file, limits| {
            sandbox.load(Path::new(file), limits).map(Arc::new)
        })
    }
}
