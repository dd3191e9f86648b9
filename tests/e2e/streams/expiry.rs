//! Expiry of one key deletes nothing of another that begins the same, nor what was just refreshed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{app, app_of};
use crate::local::folder::{Folder, column, script};

const KEYS: [&[u8]; 10] =
    [b"key", b"key2", b"", b"ke", b"key\0", b"key\0\0", b"key\xff", b"key\0\xff", b"\0", b"\xff"];

const EXPIRED: [&[u8]; 3] = [b"key", b"", b"key\xff"];

fn keyed(key: &[u8], timestamp: i64, value: Value) -> Value {
    json!({"key_base64": STANDARD.encode(key), "timestamp": timestamp, "value": value})
}

/// Writes one key at 0 and the rest at 95. Then, in one run, moves the clock to 140 and renews
/// `renewed`, which was also written at 0. Returns with the local state gone.
fn expire(folder: &Folder, expired: &[u8], value: Value) {
    let old = [expired, b"renewed"].map(|key| keyed(key, 0, value.clone()));
    let rest = KEYS.iter().filter(|&&key| key != expired).map(|key| keyed(key, 95, value.clone()));
    folder.advance(&Vec::from_iter(old.into_iter().chain(rest)));
    folder.advance(&[keyed(b"clock", 140, value.clone()), keyed(b"renewed", 140, value.clone())]);
    std::fs::remove_dir_all(folder.path("weir-data/state")).unwrap();
}

/// Once for each of [`EXPIRED`]: expires it, then checks what a record of each key brings out at
/// `pointer`. `renewed` comes last.
#[track_caller]
fn assert_survivors(folder: impl Fn() -> Folder, pointer: &str, gone: Value, kept: Value) {
    for expired in EXPIRED {
        let folder = folder();
        expire(&folder, expired, json!({"v": "old"}));
        let keys = KEYS.into_iter().chain([&b"renewed"[..]]);
        let asks = keys.clone().map(|key| keyed(key, 141, json!({"v": "new"})));
        let expected = keys.map(|key| if key == expired { gone.clone() } else { kept.clone() });
        let out = folder.advance(&Vec::from_iter(asks));
        assert_eq!(column(&out, pointer), Value::from_iter(expected), "{expired:?}");
    }
}

const COLLECT: &str = "aggregate = { all = 'collect(v)' }";

#[test]
fn a_closing_window_spares_other_keys() {
    let folder = || app_of(&format!("window = {{ tumbling = '80ms', grace = '40ms' }}, {COLLECT}"));
    assert_survivors(folder, "/value/all", json!(["new"]), json!(["old", "new"]));
}

#[test]
fn a_closing_session_spares_other_keys() {
    let folder = || app_of(&format!("window = {{ session = '100ms' }}, {COLLECT}"));
    assert_survivors(folder, "/value/all", json!(["new"]), json!(["old", "new"]));
}

#[test]
fn an_expiring_group_spares_other_keys() {
    let folder = || app_of(&format!("ttl = '100ms', {COLLECT}"));
    assert_survivors(folder, "/value/all", json!(["new"]), json!(["old", "new"]));
}

#[test]
fn an_expiring_join_record_spares_other_keys() {
    for expired in EXPIRED {
        let folder = app(r#"source.in.topic = 'in'
            step.old = { from = 'in', filter = "v = 'old'" }
            step.new = { from = 'in', filter = "v = 'new'" }
            step.a = { from = 'new', join = { with = 'old', before = '100ms', after = '0ms' } }"#);
        expire(&folder, expired, json!({"v": "old"}));
        let keys = KEYS.into_iter().chain([&b"renewed"[..]]);
        let asks = keys.map(|key| keyed(key, 141, json!({"v": "new"})));
        let out = folder.advance(&Vec::from_iter(asks));
        assert_eq!(column(&out, "/value/old/v"), json!(vec!["old"; KEYS.len()]), "{expired:?}");
    }
}

#[test]
fn an_expiring_row_spares_other_keys() {
    let folder = || {
        app(r#"source.in.topic = 'in'
               step.rows = { from = 'in', filter = "v = 'old'" }
               step.old = { from = 'rows', as = 'table', ttl = '100ms' }
               step.new = { from = 'in', filter = "v = 'new'" }
               step.a = { from = 'new', join = { with = 'old', type = 'left' } }"#)
    };
    assert_survivors(folder, "/value/old", Value::Null, json!({"v": "old"}));
}

#[test]
fn an_expiring_store_entry_spares_other_keys() {
    for expired in EXPIRED {
        let folder = app_of("process = 'probe', stores = { timers = { ttl = '100ms' } }");
        // This operation writes under the record's own key, whatever its bytes.
        expire(&folder, expired, json!({"a": [{"on-timer": 1}]}));
        let mut kept = Vec::from_iter(KEYS.into_iter().filter(|&key| key != expired));
        kept.extend([&b"clock"[..], b"renewed"]);
        kept.sort();
        let kept = kept.into_iter().map(|key| json!([String::from_utf8_lossy(key), "1"]));
        let out = folder.advance(&[script("k", 141, json!([{"prefix": ["timers", ""]}]))]);
        assert_eq!(out[0]["value"]["report"]["prefix"], Value::from_iter(kept), "{expired:?}");
    }
}
