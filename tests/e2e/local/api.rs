//! The HTTP API of one node, and the commands that ask it.

use serde_json::{Value, json};

use super::folder::{Folder, column, record, script};
use crate::support::{Api, Running, wait_for};

const MANIFEST: &str = "
source.in.topic = 'in'
table.shops.topic = 'shops'
on-error = 'skip'
step.a = { from = 'in', process = 'probe', stores = ['s'] }
sink.out = { from = 'a', topic = 'out' }

[source.sales]
topic = 'sales'

[step.totals]
from = 'sales'
window = { tumbling = '10s', grace = '20s' }
aggregate = { n = 'count(*)' }

[step.named]
from = 'sales'
join = { with = 'shops', type = 'left' }
";

/// A key that would break out of a URL that it was pasted into.
const ODD_KEY: &str = "é/../?a=1&b=%20#";

/// A node at rest, with something in each kind of store, a late record and a failed one.
fn serving() -> (Folder, Running, Api) {
    let folder = Folder::probe(MANIFEST);
    let writes = json!([{"put": ["s", "k", "text"]}, {"put": ["s", ODD_KEY, "odd"]}, {"metric": "seen"}, "forward"]);
    folder.produce("in", &[script("k", 1, writes), script("k", 2, json!(["panic"]))]);
    let shops = (0..2500).map(|n| record(&format!("shop-{n:04}"), 0, json!({ "n": n })));
    folder.produce("shops", &Vec::from_iter(shops));
    let sales = [("a", 41), ("b", 42), ("a", 43), ("a", 55), ("a", 61), ("a", 1)];
    folder.produce("sales", &sales.map(|(key, second)| record(key, second * 1000, json!({}))));
    let mut node = folder.spawn("run . --listen 0");
    let api = Api::of(&mut node, "app");
    api.settled("", 2);
    (folder, node, api)
}

#[test]
fn rows_are_read_by_key_range_and_window() {
    let (_folder, _node, api) = serving();
    let rows = |store, query| api.pages(store, query).concat();
    assert_eq!(
        rows("shops", "key=shop-0007"),
        [json!({"key": "shop-0007", "value": {"n": 7}, "timestamp": 0, "partition": 0})]
    );
    let pages = api.pages("shops", "from=shop-0010&to=shop-0014&limit=2");
    let pages = Vec::from_iter(pages.iter().map(|page| column(page, "/value/n")));
    assert_eq!(pages, [json!([10, 11]), json!([12, 13]), json!([14])]);
    assert_eq!(api.get("/stores/shops")["rows"].as_array().unwrap().len(), 100);

    let windows = |query| {
        let brief = |row: Value| json!([row["key"], row["window_start"], row["value"]["n"]]);
        Value::from_iter(rows("totals", query).into_iter().map(brief))
    };
    assert_eq!(
        windows("limit=1"),
        json!([["a", 40_000, 2], ["a", 50_000, 1], ["a", 60_000, 1], ["b", 40_000, 1]])
    );
    assert_eq!(windows("key=a&window-from=40001&window-to=50000"), json!([["a", 50_000, 1]]));

    assert_eq!(column(&rows("a.s", "key=k"), "/value"), json!(["text"]));
    assert_eq!(
        column(&rows("s", "key=aw%3D%3D&base64=true"), "/value_base64"),
        json!(["dGV4dA=="])
    );
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let (_folder, _node, api) = serving();
    for (path, status, cause) in [
        ("/v1/apps/app/activity", 404, "needs `weir serve`"),
        ("/v1/apps/other", 404, "it runs `app`"),
        ("/v1/apps/app?local=maybe", 400, "local"),
        ("/v1/apps/app/stores/shop", 404, "did you mean `shops`?"),
        ("/v1/apps/app/stores/%FF", 400, "UTF-8"),
        ("/v1/apps/app/stores/shops?keys=a", 400, "unknown field `keys`"),
        ("/v1/apps/app/stores/shops?key=a&to=b", 400, "not both"),
        ("/v1/apps/app/stores/shops?from=9&to=10", 400, "byte order"),
        ("/v1/apps/app/stores/shops?limit=0", 400, "from 1 to 10000"),
        ("/v1/apps/app/stores/shops?limit=10001", 400, "from 1 to 10000"),
        ("/v1/apps/app/stores/shops?limit=-1", 400, "limit"),
        ("/v1/apps/app/stores/shops?page=AP8", 400, "not the `next` of a page"),
        ("/v1/apps/app/stores/shops?window-from=0", 400, "has no windows"),
        ("/v1/apps/app/stores/shops?partitions=1", 400, "has 1 partition"),
        ("/v1/apps/app/stores/shops?key=!&base64=true", 400, "not base64"),
    ] {
        let (given, body) = api.call(path, &[]);
        let error = serde_json::from_str::<Value>(&body).unwrap()["error"].take();
        assert!(
            given == status && error.as_str().unwrap().contains(cause),
            "{path}: {given} {body}"
        );
    }
    let widest = format!("window-from={}&window-to={}", i64::MIN, i64::MAX);
    assert_eq!(api.pages("totals", &widest).concat().len(), 4);
}

#[test]
fn status_and_query_print_what_the_node_has() {
    let (folder, node, api) = serving();
    let ask = |line: &str| folder.weir(&format!("{line} --url {}", api.url));
    let status = ask("status app").ok().stdout;
    let words = Vec::from_iter(status.split_whitespace()).join(" ");
    for phrase in
        ["app is running, with a lag of 0", "late 1, failed 1", "running 0 1970-01-01T00:01:01Z"]
    {
        assert!(words.contains(phrase), "no {phrase:?} in:\n{status}");
    }
    let stores = ask("status app --json").ok().records().remove(0)["stores"].take();
    assert_eq!(stores, api.get("")["stores"]);

    assert_eq!(
        column(&ask("query app shops").ok().records(), "/value/n"),
        Value::from_iter(0..2500)
    );
    assert_eq!(ask("query app shops --limit 1200").ok().records().len(), 1200);
    assert_eq!(
        column(&ask(&format!("query app s {ODD_KEY}")).ok().records(), "/value"),
        json!(["odd"])
    );
    let windows = ask("query app totals a --window-from 1970-01-01T00:01:00Z").ok().records();
    assert_eq!(column(&windows, "/window_end"), json!([70_000]));

    ask("query app shops absent").says(1, &["has no row for the key \"absent\""]);
    ask("query app shops --from b --to a").says(2, &["ends before it starts"]);
    ask("status ../../metrics").says(1, &["has no application \"../../metrics\""]);
    drop(node);
    ask("status app").says(1, &["no answer from", "weir run --listen"]);
}

#[test]
fn metrics_agree_with_what_happened() {
    let (_folder, _node, api) = serving();
    let read = api.get("")["counts"]["read"].as_f64().unwrap();
    assert!(read >= 8.0);
    for (name, label, value) in [
        ("weir_records_read_total", "app=\"app\"", read),
        ("weir_records_written_total", "", 1.0),
        ("weir_records_late_total", "", 1.0),
        ("weir_records_failed_total", "", 1.0),
        ("weir_commits_failed_total", "", 0.0),
        ("weir_lag_records", "topic=\"sales\"", 0.0),
        ("weir_state", "state=\"running\"", 1.0),
        ("weir_state", "", 1.0),
        ("weir_guest_counter_total", "name=\"seen\"", 1.0),
    ] {
        assert_eq!(api.metric(name, label), value, "{name} {label}");
    }
    for name in [
        "weir_clock_seconds",
        "weir_commit_seconds_sum",
        "weir_end_to_end_latency_seconds_count",
        "weir_guest_cpu_seconds_total",
    ] {
        assert!(api.metric(name, "") > 0.0, "{name}");
    }
}

#[test]
fn with_a_token_every_route_but_the_probes_demands_it() {
    let folder = Folder::probe(
        "source.in.topic = 'in'\nstep.a = { from = 'in', process = 'probe', stores = ['s'] }",
    );
    folder.produce("in", &[script("k", 1, json!([{"put": ["s", "k", "v"]}]))]);
    let with_token = |line: &[&str]| folder.start_after("export WEIR_TOKEN=secret", line);
    let mut node = with_token(&["run", ".", "--listen", "0"]);
    let api = Api::of(&mut node, "app");
    wait_for("readiness", || (api.call("/readyz", &[]) == (200, "running\n".into())).then_some(()));

    let right = [("authorization", "Bearer secret")];
    let document: Value = serde_json::from_str(&api.call("/openapi.json", &right).1).unwrap();
    let routes = document["paths"].as_object().unwrap();
    assert_eq!(routes.len(), 6);
    for route in routes.keys().map(String::as_str).chain(["/openapi.json"]) {
        let path = route.replace("{app}", "app").replace("{store}", "s");
        let refusal = if ["/healthz", "/readyz"].contains(&route) { 200 } else { 401 };
        assert_eq!(api.call(&path, &right).0, 200, "{path}");
        assert_eq!(api.call(&path, &[]).0, refusal, "{path}");
        for wrong in ["Bearer secre", "Bearer secrets", "Bearer ", "Basic secret", "secret"] {
            assert_eq!(api.call(&path, &[("authorization", wrong)]).0, refusal, "{path} {wrong}");
        }
    }
    let status = ["status", "app", "--url", &api.url];
    folder.run(&status).says(1, &["set WEIR_TOKEN"]);
    assert!(with_token(&status).finish().ok().stdout.contains("app is running"));
    assert!(!node.stderr().contains("secret"));
}

#[test]
fn with_no_token_it_keeps_to_loopback() {
    let (folder, _node, api) = serving();
    assert!(api.url.starts_with("http://127.0.0.1:"));
    for (host, status) in [("localhost:1", 200), ("[::1]", 200), ("localhost.example", 403)] {
        assert_eq!(api.call("/v1/apps", &[("host", host)]).0, status, "{host}");
    }
    let listen = |flags: &str| folder.weir(&format!("run . --data-dir other --listen {flags}"));
    listen("0.0.0.0:0").says(2, &["needs a token"]);
    listen("0 --advertise node.example:7700").says(2, &["needs a token"]);
    listen("70000").says(2, &["HOST:PORT"]);
    listen(api.url.trim_start_matches("http://")).says(1, &["cannot listen on", "in use"]);
}
