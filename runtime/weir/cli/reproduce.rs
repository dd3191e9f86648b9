//! `weir capsules` and `weir reproduce`. A capsule is the recording of a guest's failure: its inputs, and
//! everything that it read from the host. Replaying a capsule needs no server, plan or state.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde_json::{Value, json};

use weir_engine::capsule::{Capsule, Label};
use weir_model::format::{RecordLocation, write_record};
use weir_model::types::Format;
use weir_sandbox::{Component, ReplayOutcome, digest, printable, read_wasm};

use super::app::user_sandbox;
use super::remote::RemoteFlags;
use super::usage::{UsageError, usage_error};
use super::{report, terminal};

/// The most that is read of a capsule's file. It fits the largest capsule, with the largest component that
/// a server includes.
const MAX_FILE_BYTES: u64 = 128 << 20;

/// The most warnings that one replay gives of state that the capsule lacks.
const MAX_MISSING_STATE_WARNINGS: usize = 10;

#[derive(Args)]
pub struct CapsulesCommand {
    /// The application's name
    name: String,
    /// Download this capsule, or the `latest` [default: list them]
    id: Option<String>,
    /// The file to save the capsule in [default: ID.capsule.json]
    #[arg(short, long, value_name = "FILE", requires = "id")]
    output: Option<PathBuf>,
    /// List the capsules as JSON on stdout
    #[arg(long, conflicts_with = "id")]
    json: bool,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Args)]
pub struct ReproduceCommand {
    /// A capsule, from `weir capsules` or a data folder's capsules/
    file: PathBuf,
    /// Try this component in place of the one that failed
    #[arg(long, value_name = "FILE")]
    component: Option<PathBuf>,
    /// Write a scenario for `weir test`. If the guest now passes, the scenario expects its outputs
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Report as JSON on stdout
    #[arg(long)]
    json: bool,
}

impl CapsulesCommand {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let list = || client.get::<Vec<Label>>(&["apps", &self.name, "capsules"], ());
        let id = match self.id {
            None => return report::print(&list()?, self.json, |labels| table(labels)),
            Some(id) if id == "latest" => {
                list()?.into_iter().next().context("no guest of it has failed")?.id
            }
            Some(id) => id,
        };
        let capsule: Capsule =
            client.with_long_timeout().get(&["apps", &self.name, "capsules", &id], ())?;
        // The id may become a file's name, so it must not hold a path.
        ensure!(
            id.chars().all(|c| c.is_ascii_hexdigit()),
            "the server's id of the capsule is strange"
        );
        let path = self.output.unwrap_or_else(|| format!("{id}.capsule.json").into());
        write_file(&path, serde_json::to_string_pretty(&capsule)? + "\n")?;
        Ok(writeln!(std::io::stdout(), "{}", path.display())?)
    }
}

fn table(labels: &[Label]) -> String {
    let rows = labels.iter().map(|label| {
        [
            label.id.clone(),
            report::format_time(label.at),
            label.version.to_string(),
            printable(&label.failure),
        ]
    });
    report::table(["ID", "AT", "VERSION", "FAILURE"], rows)
}

/// Writes a file, and creates its folder if need be.
fn write_file(path: &Path, text: String) -> Result<()> {
    let write = || {
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        std::fs::write(path, text)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

impl ReproduceCommand {
    pub fn run(self) -> Result<()> {
        let capsule = read_capsule(&self.file)
            .with_context(|| format!("cannot read {}", self.file.display()))
            .map_err(usage_error)?;
        let replay = capsule.transcript.replay(&self.load_component(&capsule)?)?;
        let outputs = output_lines(&replay)?;
        let error = replay.error.as_ref().map(|error| format!("{error:#}"));
        let is_same_error = error.as_ref() == Some(&capsule.transcript.error);
        if let Some(path) = &self.save {
            let is_unrelated_file =
                std::fs::read(path).is_ok_and(|old| !old.starts_with(b"{\"replay\":"));
            ensure!(
                !is_unrelated_file,
                UsageError(format!("{} exists, and is not from --save", path.display()))
            );
            write_file(path, scenario(&capsule, if error.is_none() { &outputs } else { "" })?)?;
        }
        warn_of_missing_state(&replay);
        if self.json {
            let ReplayOutcome { lines, backtrace, writes, .. } = &replay;
            let outputs =
                outputs.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
            let report = json!({"error": error, "same": is_same_error, "backtrace": backtrace, "logs": lines, "outputs": outputs, "writes": writes});
            writeln!(std::io::stdout(), "{report}")?;
        } else {
            print_details(&capsule, &replay)?;
            std::io::stdout().write_all(outputs.as_bytes())?;
        }
        match error {
            Some(error) if is_same_error => bail!("it fails with the same error: {error}"),
            Some(error) => bail!("it fails with another error: {error}"),
            None => terminal::print_message("it passes"),
        }
        Ok(())
    }

    /// Loads the component that `--component` names, or else the one inside the capsule. Failing both, it
    /// loads the file that the capsule names, if the file's digest still matches.
    fn load_component(&self, capsule: &Capsule) -> Result<Component> {
        let wasm = match (&self.component, &capsule.wasm) {
            (Some(path), _) => read_wasm(path).map_err(usage_error)?,
            (None, Some(text)) => {
                BASE64_STANDARD.decode(text).context("the capsule's component is damaged")?
            }
            (None, None) => {
                let found = read_wasm(Path::new(&capsule.component))
                    .ok()
                    .filter(|wasm| digest(wasm) == capsule.digest);
                let path = printable(&capsule.component);
                let digest = printable(&capsule.digest);
                found.ok_or(UsageError(format!(
                    "the capsule does not hold {path}, whose SHA-256 is {digest}; name a file with --component"
                )))?
            }
        };
        user_sandbox()?.link("the component", &wasm, capsule.transcript.limits, &Default::default())
    }
}

fn read_capsule(path: &Path) -> Result<Capsule> {
    let file = std::fs::File::open(path)?.take(MAX_FILE_BYTES);
    let mut text = String::new();
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(file)
        .read_to_string(&mut text)?;
    Capsule::parse(&text)
}

/// Returns a line of JSON for each record that a replay emitted. The step's name stands in for the topic.
pub fn output_lines(replay: &ReplayOutcome) -> Result<String> {
    let mut text = Vec::new();
    for (topic, records) in &replay.outputs {
        let place = RecordLocation { topic, partition: 0, offset: None };
        for record in records.iter() {
            write_record(&mut text, place, record, Format::Json)?;
        }
    }
    Ok(String::from_utf8(text)?)
}

/// Warns of store entries that the guest read in the replay, and that the capsule did not record.
pub fn warn_of_missing_state(replay: &ReplayOutcome) {
    for (store, key) in replay.unknown.iter().take(MAX_MISSING_STATE_WARNINGS) {
        let key = String::from_utf8_lossy(key);
        tracing::warn!(
            "the guest read {key:?} of store {store:?}, which the capsule does not have; it was told that there is none"
        );
    }
}

/// Returns a scenario for `weir test` that replays the capsule, and expects each line of `outputs`.
fn scenario(capsule: &Capsule, outputs: &str) -> Result<String> {
    let mut text = format!("{}\n", json!({"replay": capsule.transcript}));
    for line in outputs.lines() {
        text += &format!("{{\"expect\":{line}}}\n");
    }
    Ok(text)
}

/// Prints the original failure to stderr, followed by the replay's log lines, writes and backtrace.
fn print_details(Capsule { label, .. }: &Capsule, replay: &ReplayOutcome) -> Result<()> {
    terminal::print_message(printable(&format!(
        "at {}, in {}: {}",
        report::format_time(label.at),
        label.app,
        label.failure
    )));
    for line in &replay.lines {
        terminal::print_message(format_args!("log: {line}"));
    }
    for entry in &replay.writes {
        terminal::print_message(format_args!(
            "wrote: {}",
            printable(&serde_json::to_string(entry)?)
        ));
    }
    if !replay.backtrace.is_empty() {
        terminal::print_message("backtrace:");
        for (number, name) in replay.backtrace.iter().enumerate() {
            terminal::print_message(format_args!("{number:>4}: {name}"));
        }
    }
    Ok(())
}
