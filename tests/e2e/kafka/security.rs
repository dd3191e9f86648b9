//! TLS and SASL.

use serde_json::json;

use super::rig::{App, Message, broker};
use crate::support::Finished;

const MECHANISMS: [&str; 2] = ["PLAIN", "SCRAM-SHA-256"];

fn properties(mechanism: &str) -> Vec<String> {
    vec![
        "security.protocol=SASL_SSL".to_owned(),
        format!("sasl.mechanism={mechanism}"),
        format!("sasl.username={}", broker().user),
        format!("sasl.password={}", broker().password),
        format!("ssl.ca.location={}", broker().ca),
    ]
}

fn run_with_flags(app: &App, folder: &str, properties: &[String]) -> Finished {
    let mut arguments = vec!["run", "app.toml", "--until-end", "--log=debug", "--data-dir", folder];
    arguments.extend(["--brokers", &broker().secure]);
    arguments.extend(properties.iter().flat_map(|property| ["-X", property]));
    app.scratch.run(&arguments)
}

fn run_with_file(app: &App, folder: &str, properties: &[String]) -> Finished {
    let file = format!("bootstrap.servers={}\n{}\n", broker().secure, properties.join("\n"));
    app.scratch.write("client.properties", file);
    let run = ["run", "app.toml", "--until-end", "--log=debug", "--data-dir", folder];
    app.scratch.run(&[&run[..], &["--properties", "client.properties"]].concat())
}

/// The second run has to restore, so every kind of client logs in.
fn logs_in(run: fn(&App, &str, &[String]) -> Finished) {
    let app = App::probe(1);
    for mechanism in MECHANISMS {
        app.input.send([Message::script(json!([{"add": ["s", "n"]}]))]);
        let log = run(&app, mechanism, &properties(mechanism)).ok().stderr;
        assert!(!log.contains(&broker().password), "{log}");
    }
    assert_eq!(app.findings("add"), json!([1, 2]));
}

#[test]
fn logs_in_with_flags() {
    logs_in(run_with_flags);
}

#[test]
fn logs_in_with_a_properties_file() {
    logs_in(run_with_file);
}

#[test]
fn a_wrong_password_is_explained_and_not_shown() {
    let app = App::probe(1);
    for mechanism in MECHANISMS {
        let mut properties = properties(mechanism);
        properties.push("sasl.password=not-the-one".to_owned());
        let phrases = [&broker().secure, "Authentication failed", "check the security properties"];
        let log = run_with_flags(&app, "node", &properties).says(1, &phrases).stderr;
        assert!(!log.contains("not-the-one"), "{log}");
    }
}

#[test]
fn an_untrusted_certificate_is_explained() {
    let mut properties = properties("PLAIN");
    properties.retain(|property| !property.starts_with("ssl.ca.location"));
    run_with_flags(&App::probe(1), "node", &properties)
        .says(1, &[&broker().secure, "certificate verify failed", "ssl.ca.location"]);
}
