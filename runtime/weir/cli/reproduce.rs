//! `weir capsules` and `weir reproduce`.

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

use super::remote::Remote;
use super::{Usage, check, report, terminal, usage};

/// A capsule at its largest, with the largest component that a server puts in one.
const MAX_FILE_BYTES: u64 = 128 << 20;

#[derive(Args)]
pub struct Capsules {
    /// The application's name
    name: String,
    /// Download this capsule, or the `latest` [default: list them]
    id: Option<String>,
    /// Where to put it [default: ID.capsule.json]
    #[arg(short, long, value_name = "FILE", requires = "id")]
    output: Option<PathBuf>,
    /// List them as JSON on stdout
    #[arg(long, conflicts_with = "id")]
    json: bool,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Reproduce {
    /// A capsule, from `weir capsules` or a data folder's capsules/
    file: PathBuf,
    /// Try this component in place of the one that failed
    #[arg(long, value_name = "FILE")]
    component: Option<PathBuf>,
    /// Write a scenario for `weir test`. If the guest passes now, it expects these outputs
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Report as JSON on stdout
    #[arg(long)]
    json: bool,
}

impl Capsules {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let list = || client.get::<Vec<Label>>(&["apps", &self.name, "capsules"], ());
        let id = match self.id {
            None => return report::print(&list()?, self.json, |all| table(all)),
            Some(id) if id == "latest" => {
                list()?.into_iter().next().context("no guest of it has failed")?.id
            }
            Some(id) => id,
        };
        let capsule: Capsule =
            client.with_long_timeout().get(&["apps", &self.name, "capsules", &id], ())?;
        ensure!(
            id.chars().all(|it| it.is_ascii_hexdigit()),
            "the server's id of the capsule is strange"
        );
        let path = self.output.unwrap_or_else(|| format!("{id}.capsule.json").into());
        write(&path, serde_json::to_string_pretty(&capsule)? + "\n")?;
        Ok(writeln!(std::io::stdout(), "{}", path.display())?)
    }
}

fn table(all: &[Label]) -> String {
    let rows = all.iter().map(|it| {
        [it.id.clone(), report::moment(it.at), it.version.to_string(), printable(&it.failure)]
    });
    report::table(["ID", "AT", "VERSION", "FAILURE"], rows)
}

fn write(path: &Path, text: String) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    folder
        .and_then(|()| std::fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

impl Reproduce {
    pub fn run(self) -> Result<()> {
        let capsule = read(&self.file)
            .with_context(|| format!("cannot read {}", self.file.display()))
            .map_err(usage)?;
        let replay = capsule.transcript.replay(&self.component(&capsule)?)?;
        let (outputs, error) =
            (outputs(&replay)?, replay.error.as_ref().map(|error| format!("{error:#}")));
        let is_same = error.as_ref() == Some(&capsule.transcript.error);
        if let Some(path) = &self.save {
            let is_other = std::fs::read(path).is_ok_and(|old| !old.starts_with(b"{\"replay\":"));
            ensure!(!is_other, Usage(format!("{} exists, and is not from --save", path.display())));
            write(path, scenario(&capsule, if error.is_none() { &outputs } else { "" })?)?;
        }
        warn_of_unknown(&replay);
        if self.json {
            let ReplayOutcome { lines, backtrace, writes, .. } = &replay;
            let outputs =
                outputs.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
            let report = json!({"error": error, "same": is_same, "backtrace": backtrace, "logs": lines, "outputs": outputs, "writes": writes});
            writeln!(std::io::stdout(), "{report}")?;
        } else {
            tell(&capsule, &replay)?;
            std::io::stdout().write_all(outputs.as_bytes())?;
        }
        match error {
            Some(error) if is_same => bail!("it fails with the same error: {error}"),
            Some(error) => bail!("it fails with another error: {error}"),
            None => terminal::say("it passes"),
        }
        Ok(())
    }

    fn component(&self, capsule: &Capsule) -> Result<Component> {
        let wasm = match (&self.component, &capsule.wasm) {
            (Some(path), _) => read_wasm(path).map_err(usage)?,
            (None, Some(text)) => {
                BASE64_STANDARD.decode(text).context("the capsule's component is damaged")?
            }
            (None, None) => {
                let found = read_wasm(Path::new(&capsule.component))
                    .ok()
                    .filter(|it| digest(it) == capsule.digest);
                let (path, digest) = (printable(&capsule.component), printable(&capsule.digest));
                found.ok_or(Usage(format!("the capsule does not hold {path}, whose SHA-256 is {digest}; name a file with --component")))?
            }
        };
        check::sandbox()?.link(
            "the component",
            &wasm,
            capsule.transcript.limits,
            &Default::default(),
        )
    }
}

fn read(path: &Path) -> Result<Capsule> {
    let (mut text, file) = (String::new(), std::fs::File::open(path)?.take(MAX_FILE_BYTES));
    encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .build(file)
        .read_to_string(&mut text)?;
    Capsule::parse(&text)
}

/// A line for each, with its step's name for a topic.
pub fn outputs(replay: &ReplayOutcome) -> Result<String> {
    let mut text = Vec::new();
    for (topic, records) in &replay.outputs {
        let place = RecordLocation { topic, partition: 0, offset: None };
        records
            .iter()
            .try_for_each(|record| write_record(&mut text, place, record, Format::Json))?;
    }
    Ok(String::from_utf8(text)?)
}

pub fn warn_of_unknown(replay: &ReplayOutcome) {
    for (store, key) in replay.unknown.iter().take(10) {
        let key = String::from_utf8_lossy(key);
        tracing::warn!(
            "the guest read {key:?} of store {store:?}, which the capsule does not have; it was told that there is none"
        );
    }
}

fn scenario(capsule: &Capsule, outputs: &str) -> Result<String> {
    let mut text = format!("{}\n", json!({"replay": capsule.transcript}));
    for line in outputs.lines() {
        text += &format!("{{\"expect\":{line}}}\n");
    }
    Ok(text)
}

fn tell(Capsule { label, .. }: &Capsule, replay: &ReplayOutcome) -> Result<()> {
    terminal::say(printable(&format!(
        "at {}, in {}: {}",
        report::moment(label.at),
        label.app,
        label.failure
    )));
    replay.lines.iter().for_each(|line| terminal::say(format_args!("log: {line}")));
    for entry in &replay.writes {
        terminal::say(format_args!("wrote: {}", printable(&serde_json::to_string(entry)?)));
    }
    if !replay.backtrace.is_empty() {
        terminal::say("backtrace:");
        replay
            .backtrace
            .iter()
            .enumerate()
            .for_each(|(number, name)| terminal::say(format_args!("{number:>4}: {name}")));
    }
    Ok(())
}
