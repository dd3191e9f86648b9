//! A scratch folder to run `weir` in, and ways to look at what it did.

mod api;
pub mod changelog;
mod peers;
mod server;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub use self::api::Api;
pub use self::peers::{peer, serve};
pub use self::server::{OPERATOR, Server, User};

/// Far longer than anything should take, so that a busy machine fails no test.
const PATIENCE: Duration = Duration::from_secs(180);

/// A path in the checkout, as an argument.
pub fn repo(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A file of the sample data beside the checkout. Says that the test is skipped if it is absent.
pub fn sample_data(name: &str) -> Option<String> {
    let path = repo(&format!("../shared/data/{name}"));
    if !Path::new(&path).exists() {
        // Past the harness's capture, which would hide it.
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("skipped: there is no {path}\n").as_bytes(),
        );
        return None;
    }
    Some(path)
}

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Polls until `condition` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = condition() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The working folder of the commands that it runs, so the default data folder is in it too.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Writes `app.toml` for an application of the probe guest; `rest` follows `component`.
    pub fn probe_app(&self, name: &str, rest: &str) {
        let component = repo("tests/guests/probe/probe.wasm");
        self.write("app.toml", format!("name = {name:?}\ncomponent = {component:?}\n{rest}"));
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        self.start_with(&[], arguments)
    }

    pub fn start_with(&self, variables: &[(&str, &str)], arguments: &[&str]) -> Running {
        self.spawn(Command::new(env!("CARGO_BIN_EXE_weir")), variables, arguments)
    }

    /// Has a shell run `prelude`, and then become `weir`.
    pub fn start_after(&self, prelude: &str, arguments: &[&str]) -> Running {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{prelude}; exec \"$@\""), "sh", env!("CARGO_BIN_EXE_weir")]);
        self.spawn(shell, &[], arguments)
    }

    fn spawn(
        &self,
        mut command: Command,
        variables: &[(&str, &str)],
        arguments: &[&str],
    ) -> Running {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = command
            .args(arguments)
            .current_dir(self.0.path())
            .env("WEIR_CACHE_DIR", env!("CARGO_TARGET_TMPDIR"))
            .env_remove("WEIR_LOG")
            .env_remove("WEIR_LOG_FORMAT")
            .env_remove("WEIR_URL")
            .env_remove("WEIR_TOKEN")
            .env_remove("WEIR_ADMIN_TOKEN")
            .env_remove("WEIR_TENANT")
            .env_remove("WEIR_CA")
            .env_remove("WEIR_TLS_PROXY")
            .env_remove("WEIR_SCHEMA_REGISTRY")
            .env_remove("WEIR_SCHEMA_REGISTRY_AUTH")
            .env("XDG_STATE_HOME", self.path("home"))
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .spawn()
            .unwrap();
        Running { child, stdout, stderr }
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finish()
    }
}

/// Killed when dropped.
pub struct Running {
    pub child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Waits until stderr satisfies `condition`, and fails if the process ends first.
    #[track_caller]
    pub fn wait_for_log(&mut self, what: &str, condition: impl Fn(&str) -> bool) {
        wait_for(what, || {
            let (ended, log) = (self.child.try_wait().unwrap(), self.stderr());
            assert!(condition(&log) || ended.is_none(), "it ended before {what}:\n{log}");
            condition(&log).then_some(())
        });
    }

    /// Waits until stderr has this phrase.
    #[track_caller]
    pub fn wait_to_say(&mut self, phrase: &str) {
        self.wait_for_log(&format!("{phrase:?}"), |log| log.contains(phrase));
    }

    #[track_caller]
    pub fn assert_alive(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "weir ended by itself");
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// A figure of `/proc/PID/status`, such as `VmRSS`.
    pub fn mebibytes(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let figure = status.split_once(&format!("{name}:")).unwrap().1.split_whitespace().next();
        figure.unwrap().parse::<u64>().unwrap() >> 10
    }

    /// Closes stdin and waits for the end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.wait()
    }

    /// As [`Self::finish`], but the log is still shown if the test fails later.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        self.child.stdin.take();
        let status = wait_for("weir to end", || self.child.try_wait().unwrap());
        let finished = Finished { status, stdout: self.stdout(), stderr: self.stderr() };
        assert!(!finished.stderr.contains("thread '"), "the host panicked:\n{}", finished.stderr);
        finished
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("weir's log:\n{}", self.stderr());
        }
    }
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.says(0, &[])
    }

    /// Checks the exit status, and that stderr has each phrase.
    #[track_caller]
    pub fn says(self, status: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.status.code(), Some(status), "{}", self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} in:\n{}", self.stderr);
        }
        self
    }

    /// Stdout's JSON lines.
    pub fn records(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
