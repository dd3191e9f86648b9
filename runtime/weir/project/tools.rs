//! Running other programs, and installing pinned ones.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use sha2::{Digest, Sha256};

/// A program that has to be on the machine.
pub struct Prerequisite {
    pub program: &'static str,
    /// What makes it print its version.
    pub asking: &'static str,
    pub name: &'static str,
    /// The earliest major and minor version that will do.
    pub least: (u32, u32),
    pub from: &'static str,
}

/// The folder that pinned tools are installed in.
pub struct Tools(PathBuf);

impl Prerequisite {
    /// Says how to get it, if it is missing or too old.
    pub fn check(&self) -> Result<()> {
        let Self { program, name, least: (major, minor), from, .. } = self;
        let needed = format!("it needs {name} {major}.{minor} or later");
        let cure = format!("install it with your package manager, or from {from}");
        let asked = Command::new(program).arg(self.asking).stdin(Stdio::null()).output();
        let output = asked.map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("{needed}, and `{program}` is not on the PATH; {cure}"),
            _ => anyhow!("{needed}, and `{program}` cannot be run: {error}"),
        })?;
        let said = String::from_utf8_lossy(if output.status.success() {
            &output.stdout
        } else {
            &output.stderr
        });
        ensure!(
            output.status.success() && version_in(&said) >= Some(self.least),
            "{needed}, and `{program} {}` says {:?}; {cure}",
            self.asking,
            said.trim()
        );
        Ok(())
    }

    pub fn command(&self, folder: &Path) -> Command {
        program_in(folder, self.program)
    }
}

fn version_in(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
    numbers.next().zip(numbers.next())
}

impl Tools {
    /// `own` is the project's `.weir`.
    pub fn new(own: &Path) -> Result<Self> {
        let shared = std::env::var_os("WEIR_TOOLS_DIR").filter(|folder| !folder.is_empty());
        Ok(Self(shared.map_or_else(|| Ok(own.join("tools")), std::path::absolute)?))
    }

    /// Returns the folder of some tools, which `install` fills if these `pins` are new to it.
    pub fn provide(
        &self,
        name: &str,
        pins: &str,
        install: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = self.0.join(format!("{name}-{}", hex::encode(&Sha256::digest(pins)[..4])));
        provide(&folder, pins, || {
            tracing::info!("installing {name} in {}, once", folder.display());
            install(&folder)
        })
        .with_context(|| format!("cannot install {name}"))?;
        Ok(folder)
    }
}

/// Empties a folder and has `install` fill it, unless that was last done, to the end, for these `pins`.
pub fn provide(folder: &Path, pins: &str, install: impl FnOnce() -> Result<()>) -> Result<()> {
    let (_alone, note) = (lock(folder.parent().unwrap_or(folder))?, folder.join(".installed"));
    if fs::read_to_string(&note).is_ok_and(|installed| installed == pins) {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir(folder)?;
    install()?;
    Ok(fs::write(note, pins)?)
}

/// Waits until no other process holds a folder, which is created if need be.
pub fn lock(folder: &Path) -> Result<File> {
    let lock = || {
        fs::create_dir_all(folder)?;
        let file = File::create(folder.join(".lock"))?;
        file.lock().map(|()| file)
    };
    lock().with_context(|| format!("cannot write to {}", folder.display()))
}

/// A program with a `/` in its name is looked for from `folder`, where it then runs.
pub fn program_in(folder: &Path, program: impl AsRef<Path>) -> Command {
    let program = program.as_ref();
    let is_path = program.parent().is_some_and(|parent| parent != "");
    let mut command = Command::new(if is_path { folder.join(program) } else { program.into() });
    command.current_dir(folder).stdin(Stdio::null());
    command
}

/// All that it prints goes to stderr.
pub fn run(command: &mut Command) -> Result<()> {
    capture(command.stdout(io::stderr())).map(drop)
}

/// Returns its stdout.
pub fn capture(command: &mut Command) -> Result<String> {
    let program =
        Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    tracing::debug!("running {command:?}");
    let output = command.stderr(io::stderr()).output();
    let output = output.with_context(|| format!("cannot run `{program}`"))?;
    ensure!(output.status.success(), "`{program}` failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_toolchains_version() {
        let said = ["go version go1.26.8 linux/amd64", "v20.20.2", "Python 3.9.1", "none"];
        assert_eq!(said.map(version_in), [Some((1, 26)), Some((20, 20)), Some((3, 9)), None]);
    }

    #[test]
    fn installs_again_only_after_a_failure_or_for_other_pins() {
        let (scratch, mut installs) = (tempfile::tempdir().unwrap(), Vec::new());
        let folder = scratch.path().join("tool");
        for (pins, works) in [("1", false), ("1", true), ("1", true), ("2", true)] {
            let provided = provide(&folder, pins, || {
                installs.push(pins);
                File::create_new(folder.join("file"))?;
                ensure!(works, "the registry is down");
                Ok(())
            });
            assert_eq!(provided.is_ok(), works);
        }
        assert_eq!(installs, ["1", "1", "2"]);
    }
}
