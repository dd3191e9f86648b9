//! No tenant can see or touch what is another's, or Weir's own.

use serde_json::{Value, json};

use super::{add, counter, red, totals};
use crate::formats::registry;
use crate::local::folder::{column, script};
use crate::support::{Server, User};

/// Every name of the victim's has this in it.
const SECRET: &str = "hush";

/// A server where `hush` runs `hush-app`, and an admin of that tenant.
fn with_a_victim() -> (Server, User) {
    let server = Server::start(&["--schema-registry", registry()]);
    server.tenant(SECRET, "");
    let victim = server.user(SECRET, "admin");
    victim.produce(
        "hush-in",
        &[
            script("hush", 0, json!([{"add": ["s", "hush"]}, {"log": "hush"}, {"metric": "hush"}])),
            script("hush", 0, json!(["fail"])),
        ],
    );
    let manifest = counter("plain").replace("red-", "hush-") + "on-error.dead-letter = 'hush-dead'";
    (0..2).for_each(|_| drop(victim.deploy("hush-app", &manifest).ok()));
    victim.settle("hush-app");
    (server, victim)
}

/// Each operation of the document, aimed at the victim's things, with a body that would do.
fn operations(victim: &User) -> Vec<(String, String, String)> {
    let token = victim.get("/v1/tenants/hush/tokens")[0]["id"].as_str().unwrap().to_owned();
    let capsule =
        format!("capsules/{}", victim.json("capsules hush-app")[0]["id"].as_str().unwrap());
    let names = [
        ("capsules/{id}", &*capsule),
        ("{app}", "hush-app"),
        ("{store}", "s"),
        ("{topic}", "hush-in"),
        ("{tenant}", SECRET),
        ("{id}", &token),
    ];
    let mut all = vec![("GET".into(), "/openapi.json".into(), String::new())];
    for (route, item) in victim.get("/openapi.json")["paths"].as_object().unwrap() {
        for method in item.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let mut path =
                names.iter().fold(route.clone(), |path, (key, name)| path.replace(key, name));
            assert!(!path.contains('{'), "nothing is known for {path}");
            let body = match (&*method, route.rsplit('/').next().unwrap()) {
                ("PUT", "{app}" | "shadow") => {
                    json!({"manifest": "name = 'x'\nsource.in.topic = 'hush-in'\nsink.out = { from = 'in', topic = 'red-out' }"})
                }
                ("POST", "records") => json!([{"value": ""}]),
                ("POST", "reset") => json!({"confirm": true}),
                ("POST", "tenants") => json!({"name": SECRET}),
                ("GET", "records") => {
                    path += "?partition=0&offset=0";
                    Value::Null
                }
                ("GET", "tail") => {
                    path += "?topic=hush-dead";
                    Value::Null
                }
                ("GET", "schemas") => {
                    path += "?subject=hush-in-value";
                    Value::Null
                }
                _ => json!({}),
            };
            let body = if method == "GET" { String::new() } else { body.to_string() };
            all.push((method, path, body));
        }
    }
    assert!(all.len() > 25, "{all:?}");
    all
}

#[test]
fn every_route_turns_away_no_token_a_revoked_one_and_another_tenants() {
    let (server, victim) = with_a_victim();
    server.tenant("red", "");
    let (stranger, revoked, reader) = (
        server.user("red", "admin"),
        server.user(SECRET, "admin"),
        server.user(SECRET, "read-only"),
    );
    assert_eq!(revoked.json("apps")[0]["name"], "hush-app");
    victim.weir(&format!("token revoke {}", revoked.token)).ok();
    let nobody = User { token: String::new(), ..victim.clone() };
    let forged = User { token: format!("peer.hush.hush-app.{}", "0".repeat(64)), ..victim.clone() };
    let standing = || {
        let paths = [
            "/v1/apps",
            "/v1/apps/hush-app/history",
            "/v1/topics/hush-in",
            "/v1/tenants/hush/tokens",
        ];
        (paths.map(|path| victim.get(path)), victim.get("/v1/tenants/hush")["settings"].clone())
    };
    let (before, _shadow) = (standing(), victim.shadow("hush-app.toml"));

    for (method, path, body) in operations(&victim) {
        let (what, is_probe) =
            (format!("{method} {path}"), ["/healthz", "/readyz"].contains(&&*path));
        for outsider in [&nobody, &revoked, &forged] {
            let (status, answer) = outsider.call(&method, &path, &body);
            assert!(
                status == if is_probe { 200 } else { 401 } && !answer.contains(SECRET),
                "{what}: {status} {answer}"
            );
        }
        let (status, answer) = stranger.call(&method, &path, &body);
        if format!("{path}{body}").contains(SECRET) {
            assert!(status == 403 || status == 404, "{what}: {status} {answer}");
        } else {
            // Its own audit log has its own attempts.
            assert!(
                status == 200 && (path == "/v1/audit" || !answer.contains(SECRET)),
                "{what}: {status} {answer}"
            );
        }
        if method == "GET" {
            assert_eq!(
                victim.call(&method, &path, "").0,
                200,
                "{what} is not even there for its owner"
            );
        } else {
            assert_eq!(reader.call(&method, &path, &body).0, 403, "{what}");
        }
    }
    assert_eq!(standing(), before);
    let audit = stranger.get("/v1/audit?limit=1000");
    assert!(audit.as_array().unwrap().iter().all(|entry| entry["tenant"] == "red"), "{audit}");
    stranger.weir("status hush-app --tenant hush").says(1, &["only for tenant `red`"]);
    stranger.weir("apps --all").says(1, &["operator's token"]);
    assert_eq!(server.operator.json("status hush-app --tenant hush")["state"], "running");
}

#[test]
fn a_manifest_can_name_only_the_tenants_topics_and_groups() {
    let (server, _victim) = with_a_victim();
    let user = server.tenant("red", "");
    user.weir("topic create red-in").ok();
    let sink = "\nsink.y = { from = 'x', topic = 'red-out' }";
    let windowed = "step.w = { from = 'in', window.tumbling = '1s', aggregate.n = 'count(*)'";
    for (more, why) in [
        (format!("source.x.topic = 'hush-in'{sink}"), "may not read topic `hush-in`"),
        (format!("source.x.topic = 'hush-nothing'{sink}"), "may not read topic `hush-nothing`"),
        ("table.x = { topic = 'hush-in', global = true }".into(), "may not read"),
        (
            format!(
                "step.x = {{ from = 'in', process = 'plain', stores.t.seed = 'hush-in' }}{sink}"
            ),
            "may not read",
        ),
        ("sink.x = { from = 'in', topic = 'hush-in' }".into(), "may not write"),
        ("on-error.dead-letter = 'hush-in'".into(), "may not write"),
        ("step.a.on-error.dead-letter = 'hush-in'".into(), "may not write"),
        (format!("{windowed}, late = 'hush-in' }}"), "may not write"),
        ("source.in.start.group = 'weir.hush.hush-app'".into(), "is not one of tenant `red`"),
    ] {
        user.deploy("app", &(counter("plain") + &more)).says(1, &[why]);
    }
    let typo = user.deploy("app", &counter("plain").replace("red-in", "red-ush-in"));
    assert!(!typo.stderr.contains(SECRET), "{}", typo.stderr);

    // Not even with a pattern that matches everything.
    server.operator.weir("tenant update red --read * --write *").ok();
    for topic in [
        "weir.control",
        "weir.hush.hush-app.a.changelog",
        "weir_hush_x_tasks",
        "__consumer_offsets",
    ] {
        assert!(!user.deploy("app", &counter("plain").replace("red-in", topic)).status.success());
        assert!(!user.deploy("app", &counter("plain").replace("red-out", topic)).status.success());
        user.weir(&format!("consume {topic}")).says(1, &["is kept for"]);
        assert_eq!(user.call("POST", &format!("/v1/topics/{topic}/records"), "[]").0, 403);
    }
    assert!(!user.weir("topic list").ok().stdout.contains("weir"));
    assert_eq!(user.json("apps"), json!([]));
}

#[test]
fn two_tenants_may_use_one_name_and_a_right_that_is_withdrawn_stops_its_use() {
    let (server, user) = red("");
    let other = server.tenant("blue", "");
    other.produce("blue-in", &[add("k"), add("k")]);
    other.deploy("app", &counter("plain").replace("red-", "blue-")).ok();
    user.deploy("app", &counter("plain")).ok();
    server.operator.weir("tenant update red --read red-out").ok();
    user.wait_until("app", "paused", "may not read topic `red-in`");
    user.produce("red-in", &[add("k")]);
    assert_eq!(user.consume("red-out").len(), 0);
    server.operator.weir("tenant update red --read red-*").ok();
    assert_eq!(totals(&user), json!([1]));
    assert_eq!(other.json("query app s k")["value"], 2);
}

#[test]
fn tokens_are_kept_hashed_and_changes_are_audited() {
    let (server, user) = red("");
    let reader = server.user("red", "read-only");
    user.deploy("app", &counter("plain")).ok();
    reader.weir("status app").ok();
    reader.weir("pause app").says(1, &["read-only"]);
    user.weir("token create").says(1, &["role `admin`"]);
    server
        .user("red", "admin")
        .weir("tenant update red --max-apps 999")
        .says(1, &["operator's token"]);

    let ids = column(server.operator.json("token list --tenant red").as_array().unwrap(), "/id");
    let audit = server.operator.json("audit");
    let has = |by: &Value, method: &str, path: &str, status: u16| {
        let wanted = json!([by, method, path, status]);
        audit
            .as_array()
            .unwrap()
            .iter()
            .any(|it| json!([it["by"], it["method"], it["path"], it["status"]]) == wanted)
    };
    assert!(has(&json!("operator"), "POST", "/v1/tenants", 200), "{audit}");
    assert!(
        has(&ids[0], "PUT", "/v1/apps/app", 200) && has(&ids[1], "POST", "/v1/apps/app/pause", 403),
        "{audit}"
    );
    assert_eq!(user.json("history app")[0]["by"], ids[0]);
    let control = server.operator.weir("consume weir.control --until-end").ok().stdout;
    assert!(control.contains(ids[0].as_str().unwrap()));
    for text in [control, audit.to_string(), server.process.stderr()] {
        assert!(!text.contains(&user.token));
    }
}
