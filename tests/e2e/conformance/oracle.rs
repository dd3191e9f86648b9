//! The one Kafka Streams process that all tests share.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde::Deserialize;

use super::case::{Case, Output};
use crate::support::repo;

#[derive(Deserialize)]
pub struct Answer {
    pub outputs: Vec<Output>,
    /// The inputs that Kafka Streams counted as dropped, if only from one window or store.
    pub dropped: Vec<usize>,
}

pub fn ask(case: &Case) -> Answer {
    // It exits when its stdin closes, which is when this process ends, however it does.
    static ORACLE: LazyLock<Mutex<Child>> = LazyLock::new(|| {
        let mut peer = Command::new(repo("scripts/peer"));
        peer.arg("oracle.Oracle").stdin(Stdio::piped()).stdout(Stdio::piped());
        Mutex::new(peer.spawn().unwrap())
    });
    let question = serde_json::to_string(case).unwrap();
    let mut oracle = ORACLE.lock().unwrap_or_else(PoisonError::into_inner);
    let mut answer = String::new();
    writeln!(oracle.stdin.as_mut().unwrap(), "{question}")
        .and_then(|()| BufReader::new(oracle.stdout.as_mut().unwrap()).read_line(&mut answer))
        .expect("`scripts/peer oracle.Oracle` is not running");
    serde_json::from_str(&answer)
        .unwrap_or_else(|_| panic!("the oracle answered {answer:?} to {question}"))
}
