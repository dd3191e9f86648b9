//! `weir sql`. Queries run in this process, on what the server lets the caller read.

mod backlog;
mod rows;
mod running;

use std::collections::BTreeMap;
use std::io::{IsTerminal, Read, Write};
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

use self::rows::Rows;
use super::formats::Schemas;
use super::remote::Remote;
use super::signals::Interrupts;
use super::{check, terminal};
use crate::api::Client;
use crate::api::hosted::apps::PlanReport;
use crate::api::hosted::{Declarations, RemoteTopics};

const HELP: &str =
    "A statement ends in `;`. Try SHOW STREAMS; Ctrl-C stops a query, and Ctrl-D the shell.";

/// Enough to be told that it is too much.
const MAX_INPUT_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct Sql {
    /// Run these statements, and end [default: those of stdin, or else a shell]
    #[arg(short, long, value_name = "SQL")]
    execute: Option<String>,
    /// Know only this application's streams and tables
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// Print each row as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    schemas: Schemas,
}

struct Shell {
    options: Sql,
    client: Client,
    registry: SchemaRegistry,
    session: Session,
    /// The texts of deployed schemas, by the paths that the session knows them by.
    files: BTreeMap<String, String>,
    interrupts: Interrupts,
}

impl Sql {
    pub fn run(mut self) -> Result<()> {
        let (client, given) = (self.remote.client()?, self.execute.take());
        let (registry, interrupts) = (self.schemas.or_of(Some(&client))?, Interrupts::watch()?);
        let mut shell = Shell {
            options: self,
            client,
            registry,
            session: Session::default(),
            files: BTreeMap::new(),
            interrupts,
        };
        match given {
            Some(text) => shell.execute(&text).map(drop),
            None if std::io::stdin().is_terminal() => shell.converse(),
            None => {
                let (mut text, stdin) = (String::new(), std::io::stdin().take(MAX_INPUT_BYTES));
                let mut stdin =
                    encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(stdin);
                stdin.read_to_string(&mut text).context("cannot read stdin")?;
                shell.execute(&text).map(drop)
            }
        }
    }
}

impl Shell {
    fn converse(&mut self) -> Result<()> {
        self.refresh()?;
        let (mut editor, mut text) = (DefaultEditor::new()?, String::new());
        let history = super::remote::state_folder().map(|folder| folder.join("sql-history"));
        // There may be none yet, or nowhere to keep one.
        history.iter().for_each(|path| _ = editor.load_history(path));
        terminal::say(HELP);
        loop {
            match editor.readline(if text.is_empty() { "weir> " } else { "   -> " }) {
                Ok(line)
                    if text.is_empty()
                        && ["exit", "quit"].contains(&&*line.trim().to_lowercase()) =>
                {
                    return Ok(());
                }
                Ok(line) if text.is_empty() && line.trim().eq_ignore_ascii_case("help") => {
                    terminal::say(HELP)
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
                    let _ = path.parent().map(std::fs::create_dir_all);
                    let _ = editor.append_history(path);
                }
                match self.execute(&text) {
                    Ok(true) => {}
                    Ok(false) => return Ok(()),
                    Err(error) => terminal::fail(format_args!("{error:#}")),
                }
            }
        }
    }

    /// Learns what the server's applications have now.
    fn refresh(&mut self) -> Result<()> {
        let all: Vec<Declarations> = self.client.get(&["catalog"], ())?;
        self.session.relations.retain(|relation| relation.app.is_none());
        for Declarations { app, relations, files } in
            all.into_iter().filter(|it| self.options.app.as_ref().is_none_or(|app| *app == it.app))
        {
            let folder = format!("deployed:{app}/");
            self.files
                .extend(files.into_iter().map(|(path, text)| (format!("{folder}{path}"), text)));
            self.session
                .relations
                .extend(relations.into_iter().map(|relation| relation.deployed(&app, &folder)));
        }
        Ok(())
    }

    fn read(&self, file: &str) -> Result<String> {
        self.files.get(file).cloned().map_or_else(|| read_text(Path::new(file)), Ok)
    }

    /// Stops at the first statement that fails. Returns false if one says to exit.
    fn execute(&mut self, text: &str) -> Result<bool> {
        let text = &with_line_feeds(text);
        let mut statements = Session::tokenize(text)?;
        self.refresh()?;
        loop {
            let read = &mut |file: &str| read_text(Path::new(file));
            let mut around = SchemaAccess {
                registry: &self.registry,
                read,
                check_subject: &|_| Ok(()),
                outage: None,
            };
            match self.session.execute_next(text, &mut statements, &mut around)? {
                None => return Ok(true),
                Some(Reply::Exit) => return Ok(false),
                Some(reply) => self.reply(reply)?,
            }
        }
    }

    fn reply(&self, reply: Reply) -> Result<()> {
        let (json, mut out) = (self.options.json, std::io::stdout());
        match reply {
            Reply::Done(news) => terminal::say(news),
            Reply::Rows(header, rows) => Rows::list(&header, rows, json)?,
            Reply::Description(relation, ..) if json => {
                writeln!(out, "{}", serde_json::to_string(&relation)?)?
            }
            Reply::Description(relation, header, rows) => {
                let (key, value) = (&relation.key_format, &relation.value_format);
                writeln!(
                    out,
                    "{} {}, on topic {}, with {key} keys and {value} values\n",
                    relation.noun(),
                    relation.name,
                    relation.topic
                )?;
                Rows::list(&header, rows, json)?;
                writeln!(
                    out,
                    "\n{};",
                    relation
                        .statement
                        .replace(|it: char| it.is_control() && !it.is_ascii_whitespace(), " ")
                )?;
            }
            Reply::Topics => {
                let topics = RemoteTopics::new(self.client.clone()).topics()?.into_iter();
                Rows::list(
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
                running::run(
                    &query,
                    &self.load(manifest)?,
                    &self.client,
                    &self.interrupts.begin(),
                    json,
                )?;
            }
            Reply::Exit => {}
        }
        Ok(())
    }

    fn load(&self, mut manifest: Manifest) -> Result<Application> {
        manifest.load_schemas(|file| self.read(file))?;
        let sandbox = check::sandbox()?;
        Application::new(manifest, &self.registry, &Arc::default(), |file, limits| {
            sandbox.load(Path::new(file), limits).map(Arc::new)
        })
    }
}
