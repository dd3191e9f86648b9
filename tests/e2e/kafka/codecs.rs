//! Compressed topics.

use super::rig::{App, Message, Writer};

fn reads_and_writes(codec: &str) {
    let app = App::probe(1);
    let values = Vec::from_iter((0..100).map(|n| format!("{n} {}", "squeeze ".repeat(50))));
    Writer::new(&[("compression.type", codec)]).send(&app.input, values.iter().map(Message::new));
    app.run_to_end("node", &["-X", &format!("compression.type={codec}")]).ok();
    assert_eq!(app.output.texts(), values);
    assert_eq!([app.input.first_batch().codec, app.output.first_batch().codec], [codec; 2]);
}

#[test]
fn gzip() {
    reads_and_writes("gzip");
}

#[test]
fn snappy() {
    reads_and_writes("snappy");
}

#[test]
fn lz4() {
    reads_and_writes("lz4");
}

#[test]
fn zstd() {
    reads_and_writes("zstd");
}
