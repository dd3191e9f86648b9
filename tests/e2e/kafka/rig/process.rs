//! The Java process of a broker or a controller.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{repo, wait_for};

/// Killed when dropped. It also exits when its stdin closes, as it does however the tests end.
pub struct Process {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Process {
    /// Runs `scripts/peer` with these arguments, and does not wait for it to be ready.
    pub fn start(arguments: &[impl AsRef<str>]) -> Self {
        let mut child = Command::new(repo("scripts/peer"))
            .args(arguments.iter().map(AsRef::as_ref))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The next line of JSON that it prints, or none if it has ended. The first says it is ready.
    pub fn read(&mut self) -> Option<Value> {
        let line = (&mut self.stdout).lines().next()?.ok()?;
        serde_json::from_str(&line).ok()
    }

    pub fn ask(&mut self, request: &Value) -> Option<Value> {
        writeln!(self.child.stdin.as_ref()?, "{request}").ok()?;
        self.read()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stop(&mut self, signal: Signal) {
        self.signal(signal);
        wait_for("the broker to end", || self.child.try_wait().unwrap());
    }

    /// Does nothing if it has ended.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
