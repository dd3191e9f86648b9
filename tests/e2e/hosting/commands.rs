//! An application's life on a server, from deploy to delete.

use rustix::process::Signal;
use serde_json::json;

use super::{add, counter, red, totals};
use crate::local::folder::{Folder, column, script};
use crate::support::{Api, Server, repo, wait_for};

#[test]
fn with_no_settings_local_commands_find_the_server_and_its_token() {
    let folder = Folder::new();
    let mut server = folder.spawn("serve --listen 127.0.0.1:0");
    let url = Api::of(&mut server, "").url;
    folder.write("lines.txt", "to be or not to be\n");
    // The folder is locked, and leads to the server.
    folder.weir("produce lines lines.txt").ok();
    let deployed = folder.weir(&format!("deploy {} --url {url}", repo("plugins/word-count"))).ok();
    assert_eq!(deployed.stdout, "word-count version 1 is running\n");
    let counts = folder.weir("consume word-counts --limit 6").ok().records();
    assert_eq!(column(&counts, "/value"), json!([1, 1, 1, 1, 2, 2]));
    let row = folder.weir(&format!("query word-count counts be --url {url}")).ok().records();
    assert_eq!(row[0]["value"], 2);
    folder
        .start_with(&[("WEIR_TOKEN", "")], &["apps", "--url", &url])
        .finish()
        .says(1, &["token is missing"]);
    server.signal(Signal::TERM);
    server.finish().ok();
    assert_eq!(folder.consume("word-counts").len(), 6);
}

#[test]
fn pause_and_state_outlast_a_restart() {
    let (server, user) = red("");
    user.produce("red-in", &[add("k")]);
    user.declare("app", &counter("plain"));
    assert_eq!(
        user.json("deploy app.toml --paused"),
        json!({"name": "app", "version": 1, "state": "paused"})
    );
    assert_eq!(user.status("app")["lag"], 1);
    user.weir("resume app").ok();
    assert_eq!(totals(&user), json!([1]));
    assert_eq!(user.weir("pause app").ok().stdout, "app is paused\n");
    user.produce("red-in", &[add("k")]);

    let server = server.restart(Signal::KILL);
    let user = user.at(&server);
    assert_eq!(user.wait_until("app", "paused", "")["lag"], 1);
    let listed =
        json!([{"tenant": "red", "name": "app", "version": 1, "state": "paused", "reason": null}]);
    assert_eq!(user.json("apps"), listed);
    user.weir("resume app").ok();
    assert_eq!(totals(&user), json!([1, 2]));
}

#[test]
fn a_deleted_application_leaves_nothing_to_its_successor() {
    let (server, user) = red("");
    user.produce("red-in", &[add("k"), add("k")]);
    user.deploy("app", &counter("plain")).ok();
    assert_eq!(totals(&user), json!([1, 2]));
    let is_there =
        || server.operator.weir("topic list").ok().stdout.contains("weir.red.app.a.changelog");
    assert!(is_there());
    user.weir("delete app").ok();
    user.weir("status app").says(1, &["there is no application \"app\""]);
    user.deploy("app", &counter("plain")).ok();
    assert_eq!(totals(&user), json!([1, 2, 1, 2]));
    wait_for("the old changelog to go", || (!is_there()).then_some(()));
    user.weir("delete app").ok();
    wait_for("all to go", || {
        (!server.operator.weir("topic list").stdout.contains("weir.red")).then_some(())
    });
    server.operator.weir("tenant delete red").ok();
    user.weir("apps").says(1, &["the token is missing or wrong"]);
}

#[test]
fn logs_are_the_tenants_own_and_can_be_followed() {
    let (server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    user.produce("red-in", &[script("k", 0, json!([{"log": "first\nforged"}]))]);
    let follower = user.spawn("logs app --follow");
    wait_for("the first line", || {
        follower.stdout().contains("INFO  a[0]: first\\nforged\n").then_some(())
    });
    user.produce("red-in", &[script("k", 0, json!([{"log": "second"}]))]);
    wait_for("the second line", || follower.stdout().contains("second").then_some(()));
    assert_eq!(follower.stdout().matches("first").count(), 1);
    assert!(follower.stdout().contains("weir: app is running tasks 0_0"));
    assert_eq!(user.json("logs app --tail 1")["message"], "second");
    assert!(!server.process.stderr().contains("second"));
}

#[test]
fn what_cannot_run_is_refused_and_changes_nothing() {
    let (_server, user) = red("");
    user.deploy("app", &counter("plain")).ok();
    user.deploy("app", &counter("plane"))
        .says(2, &["no processor named `plane`", "did you mean `plain`"]);
    user.deploy("app", &counter("plain").replace("red-in", "red-inn"))
        .says(1, &["there is no topic `red-inn`"]);
    // What wasmtime's own compiler writes is an ELF file.
    user.scratch.write("native.wasm", b"\x7fELF\x02\x01\x01");
    user.deploy("app", &format!("component = 'native.wasm'\n{}", counter("plain")))
        .says(2, &["not a WebAssembly component"]);
    let manifest = format!("name = 'app'\ncomponent = '/etc/hostname'\n{}", counter("plain"));
    for (components, why) in [
        (json!({}), "was not uploaded"),
        (json!({"/etc/hostname": "f0VMRgIBAQ=="}), "not a WebAssembly"),
    ] {
        let body = json!({"manifest": manifest, "components": components}).to_string();
        let (status, answer) = user.call("PUT", "/v1/apps/app", &body);
        assert!(status == 400 && answer.contains(why), "{status} {answer}");
    }
    assert_eq!(user.call("POST", "/v1/apps/app/reset", "{\"confirm\":").0, 400);
    assert_eq!(user.json("history app").as_array().unwrap().len(), 1);
}

#[test]
fn an_upload_past_the_limit_is_refused_before_it_is_sent() {
    use std::io::{Read, Write};

    let (_server, user) = red("");
    let mut socket = std::net::TcpStream::connect(user.url.trim_start_matches("http://")).unwrap();
    let token = &user.token;
    write!(socket, "PUT /v1/apps/app HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\ncontent-length: 999999999\r\n\r\n").unwrap();
    let mut answer = [0; 12];
    socket.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 413");
}

#[test]
fn records_cross_a_server_unchanged() {
    let server = Server::start(&[]);
    let (user, direct) = (&server.operator, Folder::new());
    let records = [
        json!({"key": "a", "value": {"n": 1}, "timestamp": 5, "headers": {"h": "é"}}),
        json!({"key_base64": "/w==", "value": null, "timestamp": 6}),
        json!({"key": "", "value_base64": "/gA=", "timestamp": 7}),
        json!({"value": "no key", "timestamp": 8, "partition": 2}),
    ];
    user.weir("topic create t --partitions 3").ok();
    direct.weir("topic create t --partitions 3").ok();
    user.produce("t", &records);
    direct.produce("t", &records);
    let sorted = |mut records: Vec<serde_json::Value>| {
        records.sort_by_key(|record| record["timestamp"].as_i64());
        records
    };
    assert_eq!(user.consume("t").len(), 4);
    assert_eq!(sorted(user.consume("t")), sorted(direct.consume("t")));

    let (status, answer) =
        user.call("POST", "/v1/topics/t/records", r#"[{"value":""},{"partition":3}]"#);
    assert!(status == 400 && answer.contains("record 1: there is no partition 3"), "{answer}");
    user.scratch.write("many.txt", "a line of some length\n".repeat(300_000));
    user.weir("produce t many.txt").ok();
    assert_eq!(user.weir("consume t --until-end").ok().stdout.lines().count(), 300_004);
}
