//! Has the present build write the fixtures of a new format. `scripts/fixtures` runs this.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use weir_model::record::Record;
use weir_state::changelog::replay;

use super::site::{Site, declare};
use super::{APPS, Fixtures, STALLED_APPS, Tokens, dump, ledger};
use crate::kafka::rig::OwnBroker;
use crate::support::{User, repo};

/// The guests of the stalled applications fail on some of the input under this limit.
const LOW_LIMIT: u32 = 500;

/// The kinds of changelog key in `runtime/state/keys.rs`.
const KINDS_OF_STATE: std::ops::RangeInclusive<u8> = 1..=20;

#[test]
#[ignore = "writes into the checkout; run it through scripts/fixtures"]
fn write_the_fixtures() {
    let folder = std::env::var("WEIR_FIXTURES").expect("WEIR_FIXTURES names no folder");
    let fixtures: &Fixtures = Box::leak(Fixtures::new(folder.leak()).into());
    // RocksDB writes the host's name into each of its tables.
    assert_eq!(fs::read_to_string("/proc/sys/kernel/hostname").unwrap(), "localhost\n");
    for folder in ["embedded", "kafka", "capsules"] {
        fs::create_dir(fixtures.path(folder))
            .expect("a release's fixtures are never written again");
    }

    let site = Site::embedded(fixtures);
    serve(&site, "embedded");
    pack(&site, "embedded/serve.tar.gz");

    let site = Site::embedded(fixtures);
    run(&site);
    let capsules = files(&site.data_dir().join("capsules/default.reminders"));
    fs::copy(&capsules[0], fixtures.path("capsules/kept.json")).unwrap();
    pack(&site, "embedded/run.tar.gz");

    let broker = OwnBroker::new();
    serve(&Site::on_kafka(fixtures), "kafka");
    check_dump(&dump::save(&fixtures.path("kafka/serve.jsonl.gz")));
    drop(broker);

    let _broker = OwnBroker::new();
    run(&Site::on_kafka(fixtures));
    check_dump(&dump::save(&fixtures.path("kafka/run.jsonl.gz")));

    for file in ["apps", "capsules"].iter().flat_map(|folder| files(&fixtures.path(folder))) {
        assert_no_local_path(&file.display().to_string(), &fs::read(&file).unwrap());
    }
}

/// Plays a server's life up to the upgrade, and keeps its tokens in the folder `log`.
fn serve(site: &Site, log: &str) {
    site.create_topics();
    site.feed("before");
    let server = site.serve();
    let tokens = Tokens {
        deploy: server.tenant("acme", "").token,
        admin: server.user("acme", "admin").token,
        read_only: server.user("acme", "read-only").token,
        revoked: server.user("acme", "deploy").token,
        stranger: server.tenant("globex", "--max-partitions 2").token,
    };
    site.user(&server, &tokens.admin).weir(&format!("token revoke {}", tokens.revoked)).ok();
    let json = serde_json::to_string_pretty(&tokens).unwrap() + "\n";
    fs::write(site.fixtures.path(&format!("{log}/tokens.json")), json).unwrap();

    let user = site.user(&server, &tokens.deploy);
    for app in APPS {
        if STALLED_APPS.contains(&app) {
            deploy_stalled(&user, app);
        } else {
            user.weir(&format!("deploy {}", declare(&site.scratch, app, None))).ok();
            user.settle(app);
        }
    }
    let status = user.status("regroup");
    let inputs = status["tasks"].as_array().unwrap().iter().map(|task| &task["inputs"][0]);
    let mut repartitions =
        inputs.filter(|it| it["topic"].as_str().unwrap().ends_with(".repartition"));
    assert!(repartitions.any(|it| it["offset"].as_i64() < it["end"].as_i64()), "{status}");

    ledger::before_upgrade(&user);
    if log == "embedded" {
        let path = site.fixtures.path("capsules/downloaded.json").display().to_string();
        user.start(&["capsules", ledger::APP, "latest", "--output", &path]).finish().ok();
    }
    server.process.signal(Signal::TERM);
    server.process.finish().ok();
}

/// Lets a version fail, and then deploys one that would not, paused.
fn deploy_stalled(user: &User, app: &str) {
    user.weir(&format!("deploy {} --paused", declare(&user.scratch, app, Some(LOW_LIMIT)))).ok();
    // Its status depends on whether the failure comes before the command returns.
    user.weir(&format!("resume {app}"));
    user.wait_until(app, "failed", "over the limit");
    user.weir(&format!("deploy {} --paused", declare(&user.scratch, app, None))).ok();
    user.wait_until(app, "paused", "");
}

/// Runs each application up to the upgrade, with `weir run`.
fn run(site: &Site) {
    site.create_topics();
    site.feed("before");
    for app in APPS {
        if STALLED_APPS.contains(&app) {
            let file = declare(&site.scratch, app, Some(LOW_LIMIT));
            site.start(&format!("run {file}")).finish().says(1, &["over the limit"]);
        } else {
            let file = declare(&site.scratch, app, None);
            site.start(&format!("run {file} --until-end")).finish().ok();
        }
    }
}

/// Archives the data folder, without machine code and the files in which RocksDB describes itself.
fn pack(site: &Site, archive: &str) {
    let _ = fs::remove_dir_all(site.data_dir().join("components"));
    for file in files(&site.data_dir()) {
        let name = file.file_name().unwrap().to_str().unwrap();
        if name.starts_with("LOG") || name.starts_with("OPTIONS") {
            fs::remove_file(file).unwrap();
        } else {
            assert_no_local_path(name, &fs::read(&file).unwrap());
        }
    }
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "-czf"]);
    tar.arg(site.fixtures.path(archive)).arg("weir-data").current_dir(site.scratch.path(""));
    assert!(tar.status().unwrap().success());
}

/// Checks that the changelogs end with every kind of state, and that no record has a local path.
fn check_dump(topics: &[dump::Topic]) {
    let mut kinds = BTreeSet::new();
    for (topic, partition) in
        topics.iter().flat_map(|it| it.partitions.iter().map(move |p| (it, p)))
    {
        for record in &partition.records {
            let headers = record.headers.iter().map(|(_, value)| value);
            for bytes in headers.chain([&record.key, &record.value]).flatten() {
                assert_no_local_path(&topic.name, &bytes.0);
            }
        }
        if topic.name.ends_with(".changelog") {
            let records = partition.records.iter().map(|record| {
                let [key, value] =
                    [&record.key, &record.value].map(|it| it.as_ref().map(|it| &it.0[..]));
                Record { key, value, ..Record::default() }
            });
            kinds.extend(replay(records).unwrap().keys().map(|key| key[1]));
        }
    }
    assert_eq!(kinds, KINDS_OF_STATE.collect());
}

#[track_caller]
fn assert_no_local_path(name: &str, bytes: &[u8]) {
    let folders = [repo("").into(), std::env::temp_dir(), std::env::home_dir().unwrap()];
    for folder in folders.map(|folder| folder.join("").display().to_string()) {
        assert_eq!(memchr::memmem::find(bytes, folder.as_bytes()), None, "{name} holds {folder}");
    }
}

/// Every file under a folder.
fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}
