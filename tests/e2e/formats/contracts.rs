//! What Confluent's registry has and Apicurio lacks: ids in headers, contexts, rules and soft deletes. A stand-in
//! gives fixed answers here, in the forms of Confluent's API.

use std::io::{BufRead as _, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};
use serde_json::{Value, json};

use crate::hosting::tls::certify;
use crate::local::folder::{Folder, column};
use crate::support::Finished;

const GUID: &str = "07070707-0707-0707-0707-070707070707";

pub struct StandIn {
    pub url: String,
    /// When each request came.
    requests: Arc<Mutex<Vec<Instant>>>,
}

impl StandIn {
    /// Answers each of these paths with its document. It turns the first `busy` requests away for two seconds.
    pub fn new(busy: usize, documents: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = this.requests.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut requests = requests.lock().unwrap();
                requests.push(Instant::now());
                answer(client, &documents, requests.len() <= busy);
            }
        });
        this
    }

    fn run(&self, manifest: &str, records: &[Value]) -> (Folder, Finished) {
        let folder = Folder::new();
        folder.write("app.toml", format!("name = 'a'\n{manifest}"));
        folder.write("n.avsc", record("n")["schema"].as_str().unwrap());
        folder.write_records("in", records);
        folder.weir("produce in in.jsonl --records --format bytes").ok();
        let finished = folder.weir(&format!("run . --until-end --schema-registry {}", self.url));
        (folder, finished)
    }
}

fn answer(mut client: impl Read + Write, documents: &Value, is_busy: bool) {
    let head = Vec::from_iter(
        BufReader::new(&mut client)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty()),
    );
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let (status, body) = match documents.get(path) {
        _ if is_busy => ("429 Busy\r\nretry-after: 2", json!({})),
        Some(document) => ("200 OK", document.clone()),
        None => ("404 Not Found", json!({"error_code": 40403})),
    };
    let body = body.to_string();
    let _ = write!(
        client,
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
}

/// The document of a record with one `int`.
fn record(field: &str) -> Value {
    json!({"id": 1, "schema": json!({"type": "record", "name": "R", "fields": [{"name": field, "type": "int"}]}).to_string()})
}

fn bytes(value: &[u8]) -> Value {
    json!({"value_base64": BASE64_STANDARD.encode(value)})
}

const TO_JSON: &str =
    "source.in = { topic = 'in', format = 'avro' }\nsink.out = { from = 'in', topic = 'out' }";

#[test]
fn an_id_in_a_header_is_read_and_not_passed_on() {
    let registry = StandIn::new(0, json!({format!("/schemas/guids/{GUID}"): record("n")}));
    let mut input = bytes(&[14]);
    input["headers"] =
        json!({"__value_schema_id": format!("\u{1}{}", "\u{7}".repeat(16)), "trace": "t"});
    let (folder, finished) = registry.run(TO_JSON, &[input]);
    finished.ok();
    let out = &folder.consume("out")[0];
    assert_eq!((&out["value"], &out["headers"]), (&json!({"n": 7}), &json!({"trace": "t"})));
}

#[test]
fn an_id_counts_in_its_subjects_context_and_a_reference_may_be_soft_deleted() {
    let outer =
        json!({"type": "record", "name": "O", "fields": [{"name": "r", "type": "R"}]}).to_string();
    let references = json!([{"name": "R", "subject": "r", "version": 1}]);
    let registry = StandIn::new(
        0,
        json!({
            "/schemas/ids/1": record("wrong"),
            "/schemas/ids/1?subject=in-value": {"subject": ":.eu:in-value", "schema": outer, "references": references},
            "/subjects/r/versions/1": record("wrong"),
            "/subjects/%3A.eu%3Ar/versions/1?deleted=true": record("n"),
        }),
    );
    let (folder, finished) = registry.run(TO_JSON, &[bytes(&[0, 0, 0, 0, 1, 14])]);
    finished.ok();
    assert_eq!(column(&folder.consume("out"), "/value"), json!([{"r": {"n": 7}}]));
}

#[test]
fn a_subject_with_rules_is_neither_written_nor_read() {
    let with_rule = |mode| {
        let mut document = record("n");
        document["ruleSet"] =
            json!({"domainRules": [{"name": "hide", "type": "ENCRYPT", "mode": mode}]});
        document
    };
    let refusal = ["the rule \"hide\" (ENCRYPT)"];
    for (mode, schema) in [("WRITEREAD", ""), ("WRITE", ""), ("WRITEREAD", ", schema = 'n.avsc'")] {
        let registry =
            StandIn::new(0, json!({"/subjects/out-value/versions/latest": with_rule(mode)}));
        let manifest = format!(
            "source.in.topic = 'in'\nsink.out = {{ from = 'in', topic = 'out', format = 'avro'{schema} }}"
        );
        registry.run(&manifest, &[bytes(br#"{"n":7}"#)]).1.says(1, &refusal);
    }
    let read = |mode| {
        let registry = StandIn::new(0, json!({"/schemas/ids/1?subject=in-value": with_rule(mode)}));
        registry.run(&format!("on-error = 'skip'\n{TO_JSON}"), &[bytes(&[0, 0, 0, 0, 1, 14])]).1
    };
    read("WRITEREAD").says(1, &refusal);
    read("WRITE").ok();
}

#[test]
fn a_registry_that_asks_for_a_pause_gets_one() {
    let registry =
        StandIn::new(1, json!({"/schemas/ids/1?subject=in-value": {"schema": "\"bytes\""}}));
    let (folder, finished) = registry.run(TO_JSON, &[bytes(b"\0\0\0\0\x01raw")]);
    finished.ok();
    // Confluent's serializers write `bytes` with no length.
    assert_eq!(folder.consume("out")[0]["value"], "cmF3");
    let requests = registry.requests.lock().unwrap();
    assert!(requests[1] - requests[0] >= Duration::from_secs(2));
}

#[test]
fn a_registry_that_asks_for_a_client_certificate_gets_one() {
    let folder = Folder::new();
    ["server", "client"].into_iter().for_each(|name| certify(&folder, name).unwrap());
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    tls.set_certificate_chain_file(folder.path("server.pem")).unwrap();
    tls.set_private_key_file(folder.path("server.key"), SslFiletype::PEM).unwrap();
    tls.set_ca_file(folder.path("client.pem")).unwrap();
    tls.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    let (tls, listener) = (tls.build(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("https://{}", listener.local_addr().unwrap());
    let documents = json!({"/schemas/ids/1?subject=in-value": record("n")});
    std::thread::spawn(move || {
        for client in listener.incoming().flatten().filter_map(|client| tls.accept(client).ok()) {
            answer(client, &documents, false);
        }
    });

    folder.write("app.toml", format!("name = 'a'\n{TO_JSON}"));
    folder.write_records("in", &[bytes(b"\0\0\0\0\x01\x0e")]);
    folder.weir("produce in in.jsonl --records --format bytes").ok();
    let run = ["run", ".", "--until-end", "--schema-registry", &url];
    let authority = ("WEIR_SCHEMA_REGISTRY_CA", "server.pem");
    folder.start_with(&[authority], &run).wait_to_say("certificate required");
    let identity =
        [("WEIR_SCHEMA_REGISTRY_CERT", "client.pem"), ("WEIR_SCHEMA_REGISTRY_KEY", "client.key")];
    folder.start_with(&[authority, identity[0], identity[1]], &run).finish().ok();
    assert_eq!(column(&folder.consume("out"), "/value"), json!([{"n": 7}]));
}
