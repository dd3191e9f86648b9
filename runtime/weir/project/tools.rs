//! Runs other programs, and installs the tools whose versions Weir pins.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use sha2::{Digest, Sha256};

/// A program that the user must have installed.
pub struct Prerequisite {
    pub program: &'static str,
    /// The argument that makes the program print its version.
    pub version_arg: &'static str,
    /// The name that messages use, such as "Node.js" for `node`.
    pub name: &'static str,
    /// The earliest major and minor version that works.
    pub min_version: (u32, u32),
    pub download_url: &'static str,
}

/// The folder that pinned tools are installed in.
pub struct ToolsFolder(PathBuf);

impl Prerequisite {
    /// Fails if the program is missing or too old, with an error that says how to get it.
    pub fn check(&self) -> Result<()> {
        let Self { program, name, min_version: (major, minor), download_url, .. } = self;
        let needed = format!("it needs {name} {major}.{minor} or later");
        let help = format!("install it with your package manager, or from {download_url}");
        let result = Command::new(program).arg(self.version_arg).stdin(Stdio::null()).output();
        let output = result.map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("{needed}, and `{program}` is not on the PATH; {help}"),
            _ => anyhow!("{needed}, and `{program}` cannot be run: {error}"),
        })?;
        let printed = String::from_utf8_lossy(if output.status.success() {
            &output.stdout
        } else {
            &output.stderr
        });
        ensure!(
            output.status.success() && version_in(&printed) >= Some(self.min_version),
            "{needed}, and `{program} {}` says {:?}; {help}",
            self.version_arg,
            printed.trim()
        );
        Ok(())
    }

    /// Returns a command that runs the program in a folder.
    pub fn command(&self, folder: &Path) -> Command {
        command_in(folder, self.program)
    }
}

/// Returns the first two numbers in a text, as a major and a minor version.
fn version_in(text: &str) -> Option<(u32, u32)> {
    let mut numbers =
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    numbers.next().zip(numbers.next())
}

impl ToolsFolder {
    /// Uses `WEIR_TOOLS_DIR`, which projects can share, or else `tools` in the project's `.weir/` folder.
    pub fn new(weir_folder: &Path) -> Result<Self> {
        match std::env::var_os("WEIR_TOOLS_DIR").filter(|folder| !folder.is_empty()) {
            Some(shared) => Ok(Self(std::path::absolute(shared)?)),
            None => Ok(Self(weir_folder.join("tools"))),
        }
    }

    /// Returns the folder of a tool. `pins` is a text that names the tool's exact versions. `install` is
    /// called to fill the folder, unless those versions are installed already.
    pub fn ensure_installed(
        &self,
        name: &str,
        pins: &str,
        install: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = self.0.join(format!("{name}-{}", hex::encode(&Sha256::digest(pins)[..4])));
        install_once(&folder, pins, || {
            tracing::info!("installing {name} in {}, once", folder.display());
            install(&folder)
        })
        .with_context(|| format!("cannot install {name}"))?;
        Ok(folder)
    }
}

/// Empties a folder and calls `install` to fill it, unless an install of the same `pins` finished there.
pub fn install_once(folder: &Path, pins: &str, install: impl FnOnce() -> Result<()>) -> Result<()> {
    let _lock = lock_folder(folder.parent().unwrap_or(folder))?;
    let receipt = folder.join(".installed");
    if fs::read_to_string(&receipt).is_ok_and(|installed| installed == pins) {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir(folder)?;
    install()?;
    Ok(fs::write(receipt, pins)?)
}

/// Waits for an exclusive lock on a folder, which is created if need be. Dropping the file unlocks it.
pub fn lock_folder(folder: &Path) -> Result<File> {
    let lock = || {
        fs::create_dir_all(folder)?;
        let file = File::create(folder.join(".lock"))?;
        file.lock()?;
        io::Result::Ok(file)
    };
    lock().with_context(|| format!("cannot write to {}", folder.display()))
}

/// Returns a command that runs a program in `folder`, with no stdin. If the program's name has a `/`, it is
/// a path from that folder.
pub fn command_in(folder: &Path, program: impl AsRef<Path>) -> Command {
    let program = program.as_ref();
    let is_path = program.parent().is_some_and(|parent| parent != "");
    let mut command = Command::new(if is_path { folder.join(program) } else { program.into() });
    command.current_dir(folder).stdin(Stdio::null());
    command
}

/// Runs a command, and fails if it fails. Everything that it prints goes to stderr.
pub fn run(command: &mut Command) -> Result<()> {
    capture(command.stdout(io::stderr())).map(drop)
}

/// Runs a command, and returns its stdout. Fails if the command fails.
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
        let printed = ["go version go1.26.8 linux/amd64", "v20.20.2", "Python 3.9.1", "none"];
        assert_eq!(printed.map(version_in), [Some((1, 26)), Some((20, 20)), Some((3, 9)), None]);
    }

    #[test]
    fn installs_again_only_after_a_failure_or_for_other_pins() {
        let scratch = tempfile::tempdir().unwrap();
        let mut installs = Vec::new();
        let folder = scratch.path().join("tool");
        for (pins, works) in [("1", false), ("1", true), ("1", true), ("2", true)] {
            let result = install_once(&folder, pins, || {
                installs.push(pins);
                File::create_new(folder.join("file"))?;
                ensure!(works, "the registry is down");
                Ok(())
            });
            assert_eq!(result.is_ok(), works);
        }
        assert_eq!(installs, ["1", "1", "2"]);
    }
}
