//! A registry that is down or turns Weir away makes no record a bad one.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::json;

use super::{python_writes, registry};
use crate::kafka::rig::{App, Message, stop};

/// `weir:open sesame`, which the gate wants.
const AUTHORIZATION: &str = "Basic d2VpcjpvcGVuIHNlc2FtZQ==";

/// Stands before the registry, and answers with `status` until that is 200.
struct Gate {
    url: String,
    status: Arc<AtomicU16>,
}

impl Gate {
    fn new(status: u16) -> Self {
        let (address, path) = registry().trim_start_matches("http://").split_once('/').unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/{path}", listener.local_addr().unwrap());
        let status = Arc::new(AtomicU16::new(status));
        let shared = status.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let status = shared.load(Ordering::SeqCst);
                std::thread::spawn(move || answer(client, status, address));
            }
        });
        Self { url, status }
    }
}

fn answer(mut client: TcpStream, status: u16, registry: &str) -> io::Result<()> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        client.read_exact(&mut byte)?;
        head.extend(byte);
    }
    let status = if String::from_utf8_lossy(&head).contains(AUTHORIZATION) { status } else { 401 };
    if status != 200 {
        return write!(
            client,
            "HTTP/1.1 {status} No\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
        );
    }
    let mut server = TcpStream::connect(registry)?;
    server.write_all(&head)?;
    let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
    std::thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
    io::copy(&mut server, &mut client).map(drop)
}

fn addresses() -> App {
    let manifest = "on-error.dead-letter = '@dead'
        [source.in]\ntopic = '@in'\nformat = 'avro'
        [sink.out]\nfrom = 'in'\ntopic = '@out'";
    let app = App::declared(1, &[("out", 1), ("dead", 1)], manifest);
    let records = ["Osaka", "Lisbon"].map(|city| json!({"key": "k", "value": {"city": city}}));
    python_writes(&app.input, "--format avro --schema @address.avsc", &records);
    app
}

#[test]
fn records_wait_out_an_outage_in_order() {
    let (app, gate) = (addresses(), Gate::new(503));
    let variables =
        [("WEIR_SCHEMA_REGISTRY", &*gate.url), ("WEIR_SCHEMA_REGISTRY_AUTH", "weir:open sesame")];
    let mut node = app.scratch.start_with(&variables, &App::arguments("data", &[]));
    node.wait_to_say("the schema registry answered 503");
    // As from a proxy that has lost its way, and not the registry's own word.
    gate.status.store(404, Ordering::SeqCst);
    node.wait_to_say("the schema registry answered 404");
    assert_eq!(app.input.committed(&app.group()), [0]);
    gate.status.store(200, Ordering::SeqCst);
    app.output.wait_for(2);
    let log = stop(node).stderr;
    assert!(!log.contains("sesame"), "{log}");
    assert_eq!(app.output.texts(), [r#"{"city":"Osaka"}"#, r#"{"city":"Lisbon"}"#]);
    assert_eq!(app.topic("dead").texts(), [""; 0]);
}

#[test]
fn wrong_credentials_hold_records_back_and_a_second_address_is_tried() {
    let (app, gate, broken) = (addresses(), Gate::new(200), Gate::new(500));
    let mut node = app.start("data", &["--schema-registry", &gate.url]);
    node.wait_to_say("check the operator's credentials");
    stop(node);
    let urls = [broken.url, gate.url].map(|url| url.replace("//", "//weir:open%20sesame@"));
    app.run_to_end("data", &["--schema-registry", &urls.join(",")]).says(0, &["failed 0"]);
    assert_eq!(app.output.texts().len(), 2);
}

#[test]
fn a_record_that_no_schema_explains_is_a_dead_letter_as_it_was() {
    let app = addresses();
    let good = app.input.read().remove(0).value.unwrap();
    let bad = [b"\0\x7f\xff\xff\xf0?".to_vec(), b"{}".to_vec(), good[..good.len() - 1].to_vec()];
    app.input.send(bad.iter().map(|it| Message { value: Some(it.clone()), ..Message::new("") }));
    app.run_to_end("data", &["--schema-registry", registry()]).says(0, &["failed 3"]);
    let letters = app.topic("dead").read();
    assert_eq!(Vec::from_iter(letters.iter().map(|it| it.value.clone().unwrap())), bad);
    for (letter, why) in
        letters.iter().zip(["has no schema 2147483632", "the id of a schema", "the value"])
    {
        assert!(letter.header("weir-error").contains(why), "{}", letter.header("weir-error"));
    }
    assert_eq!(app.output.texts().len(), 2);
}
