//! Damage to the embedded log never passes for the end of it.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Scratch, Server};

fn files(scratch: &Scratch, extension: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(scratch.path("weir-data/log")).unwrap().map(|file| file.unwrap().path());
    all.filter(|path| {
        path.extension().is_some_and(|it| it == extension) && path.metadata().unwrap().len() > 0
    })
    .collect()
}

/// Has a server acknowledge 500 records in five writes, and ends it with a signal.
fn written(signal: Signal) -> std::sync::Arc<Scratch> {
    let server = Server::start(&[]);
    for write in 0..5 {
        server
            .operator
            .produce("in", &Vec::from_iter((0..100).map(|n| json!({"value": write * 100 + n}))));
    }
    server.process.signal(signal);
    server.process.finish();
    server.operator.scratch
}

#[test]
fn a_flipped_bit_stops_a_reader_after_a_clean_stop_or_a_crash() {
    for signal in [Signal::TERM, Signal::KILL] {
        let scratch = written(signal);
        let holders = [files(&scratch, "log"), files(&scratch, "sst")].concat();
        let file = holders.iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap();
        let (whole, mut bytes) = (fs::read(file).unwrap(), fs::read(file).unwrap());
        bytes[whole.len() / 3] ^= 1;
        fs::write(file, bytes).unwrap();
        scratch.run(&["consume", "in"]).says(1, &["damaged"]);
        fs::write(file, whole).unwrap();
        assert_eq!(scratch.run(&["consume", "in"]).ok().records().len(), 500);
    }
}

#[test]
fn a_torn_last_write_is_dropped_alone() {
    let scratch = written(Signal::KILL);
    let [file] = &files(&scratch, "log")[..] else {
        panic!("there is not just one write-ahead file")
    };
    let whole = fs::read(file).unwrap();
    fs::write(file, &whole[..whole.len() - 10]).unwrap();
    assert_eq!(scratch.run(&["consume", "in"]).ok().records().len(), 400);
}
