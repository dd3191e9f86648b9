//! The programs in `tests/peers`, which share no code with Weir.

use std::io::{BufRead, BufReader, Seek, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::repo;

/// Starts a Java server, and returns the line that says where it is. It exits when its stdin closes,
/// which is when this process ends, however it does.
pub fn serve(class: &str, flags: &[&str]) -> Option<(String, Child)> {
    let mut child = Command::new(repo("scripts/peer"))
        .args([class, "--until-stdin-closes"])
        .args(flags)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .ok()?;
    Some((BufReader::new(child.stdout.take()?).lines().next()?.ok()?, child))
}

/// Runs a script of `scripts/` to its end, and returns its JSON lines. `line` is split at spaces.
#[track_caller]
pub fn peer(line: &str, input: impl IntoIterator<Item = impl ToString>) -> Vec<Value> {
    let mut stdin = tempfile::tempfile().unwrap();
    input.into_iter().for_each(|line| writeln!(stdin, "{}", line.to_string()).unwrap());
    stdin.rewind().unwrap();
    let mut words = line.split_whitespace();
    let mut command = Command::new(repo(&format!("scripts/{}", words.next().unwrap())));
    let output = command.args(words).current_dir(repo("")).stdin(stdin).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}
