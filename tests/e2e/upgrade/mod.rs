//! Upgrading from each released format: `tests/fixtures` holds what the release left behind.
//!
//! A test opens a fixture with the present build and feeds it more input. Every sink and every
//! store must then equal those of one unbroken run of the present build on all the input.

mod dump;
mod fixtures;
mod generate;
mod ledger;
mod results;
mod site;

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};

use self::fixtures::{APPS, Fixtures, STALLED_APPS, Tokens};
use self::results::Results;
use self::site::Site;
use crate::kafka::rig::OwnBroker;
use crate::support::{Scratch, Server, User, changelog};

static FORMAT_1: Fixtures = Fixtures::new("format-1");

#[test]
fn a_server_goes_on_from_its_data_folder() {
    let site = Site::embedded(&FORMAT_1);
    site.unpack("embedded/serve.tar.gz");
    go_on_serving(&site, &FORMAT_1.tokens("embedded"));
}

#[test]
fn a_server_restores_its_state_from_the_embedded_log() {
    let site = Site::embedded(&FORMAT_1);
    site.unpack("embedded/serve.tar.gz");
    std::fs::remove_dir_all(site.data_dir().join("state")).unwrap();
    go_on_serving(&site, &FORMAT_1.tokens("embedded"));
}

#[test]
fn a_server_goes_on_from_kafka() {
    let _broker = OwnBroker::new();
    dump::load(&FORMAT_1.path("kafka/serve.jsonl.gz"));
    go_on_serving(&Site::on_kafka(&FORMAT_1), &FORMAT_1.tokens("kafka"));
}

#[test]
fn a_run_goes_on_from_its_data_folder() {
    let site = Site::embedded(&FORMAT_1);
    site.unpack("embedded/run.tar.gz");
    go_on_running(&site);
}

#[test]
fn a_converted_changelog_restores_the_state_and_keeps_no_old_record() {
    let site = Site::embedded(&FORMAT_1);
    site.unpack("embedded/run.tar.gz");
    let topics = site.start("topic list").finish().ok().stdout;
    let changelogs = topics.split_whitespace().filter(|word| word.ends_with(".changelog"));
    let commands = Vec::from_iter(changelogs.map(|topic| format!("consume {topic}")));
    assert!(live_records_of_format_1(site.run_all(&commands)) > 0);

    for app in APPS {
        let (node, user) = site.run(app);
        Results::default().query(&user, &[app]);
        node.signal(Signal::TERM);
        node.finish().ok();
    }
    assert_eq!(live_records_of_format_1(site.run_all(&commands)), 0);
    std::fs::remove_dir_all(site.data_dir().join("state")).unwrap();
    go_on_running(&site);
}

/// Counts the records that compaction would keep, and whose keys begin with the byte 1.
fn live_records_of_format_1(changelogs: Vec<Vec<Value>>) -> usize {
    let mut is_live = BTreeMap::new();
    for (topic, records) in changelogs.iter().enumerate() {
        for record in records {
            let [key, value] = ["key", "value"].map(|part| changelog::bytes(record, part));
            is_live.insert((key.unwrap(), topic, record["partition"].as_u64()), value.is_some());
        }
    }
    is_live.iter().filter(|((key, ..), is_live)| key[0] == 1 && **is_live).count()
}

#[test]
fn a_run_goes_on_from_kafka() {
    let _broker = OwnBroker::new();
    dump::load(&FORMAT_1.path("kafka/run.jsonl.gz"));
    go_on_running(&Site::on_kafka(&FORMAT_1));
}

#[test]
fn a_capsule_fails_as_it_did() {
    let (scratch, path) = (Scratch::new(), |file| FORMAT_1.path(file).display().to_string());
    scratch
        .run(&["reproduce", &path("capsules/downloaded.json")])
        .says(1, &["the fee is over the limit, at guest.c:", "the same error"]);
    scratch
        .run(&["reproduce", &path("capsules/kept.json"), "--component", &path("apps/rust.wasm")])
        .says(1, &["700 is over the limit of 500", "the same error"]);
}

fn go_on_serving(site: &Site, tokens: &Tokens) {
    // With the server stopped, so that its tasks find all topics' records there at once.
    site.feed("after");
    let server = site.serve();
    let user = site.user(&server, &tokens.deploy);
    for app in STALLED_APPS {
        user.wait_until(app, "paused", "");
        user.weir(&format!("resume {app}")).ok();
    }
    ledger::after_upgrade(&user);
    let mut results = Results::default();
    results.query(&user, &APPS);
    results.query(&user, &[ledger::APP]);
    assert_tokens_hold(site, &server, tokens);

    server.process.signal(Signal::TERM);
    server.process.finish().ok();
    results.consume(site);
    results.assert_equal(site.fixtures.unbroken());
}

fn go_on_running(site: &Site) {
    site.feed("after");
    let mut results = Results::default();
    for app in APPS {
        let (node, user) = site.run(app);
        results.query(&user, &[app]);
        node.signal(Signal::TERM);
        node.finish().ok();
    }
    results.consume(site);
    results.assert_equal(&site.fixtures.unbroken().without(ledger::APP));
}

/// Each token has the role that it had, and each tenant its topics and quotas.
fn assert_tokens_hold(site: &Site, server: &Server, tokens: &Tokens) {
    let [admin, deploy, read_only, revoked, stranger] =
        [&tokens.admin, &tokens.deploy, &tokens.read_only, &tokens.revoked, &tokens.stranger]
            .map(|token| site.user(server, token));
    let status = |user: &User, method, path| user.call(method, path, "{}").0;

    assert_eq!(status(&revoked, "GET", "/v1/apps"), 401);
    assert_eq!(status(&read_only, "GET", "/v1/apps/shop/stores/totals"), 200);
    assert_eq!(status(&read_only, "POST", "/v1/apps/shop/pause"), 403);
    assert_eq!(status(&deploy, "GET", "/v1/tenants/acme/tokens"), 403);
    assert_eq!(admin.get("/v1/tenants/acme/tokens").as_array().unwrap().len(), 3);
    assert_eq!(status(&deploy, "PUT", "/v1/topics/globex-mine"), 403);

    assert_eq!(status(&stranger, "GET", "/v1/apps/shop"), 404);
    assert_eq!(status(&stranger, "GET", "/v1/topics/acme-orders"), 403);
    stranger.weir("topic create globex-wide --partitions 3").says(1, &["quota"]);
    stranger.produce("globex-notes", &[json!({"value": "within the quota"})]);
}
