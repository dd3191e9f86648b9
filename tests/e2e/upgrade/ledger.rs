//! The history of the application `ledger`: deploys, a reset, dead letters and redrives.
//!
//! The transfers of `ana` can fail only behind the repartition, and those of `bo` only before it,
//! so each key's results have one order.

use serde_json::{Value, json};

use super::site::declare;
use crate::support::User;

pub const APP: &str = "ledger";

/// 2026-01-05T09:00:00Z, where the files of input begin too.
const START_MS: i64 = 1_767_603_600_000;

/// Leaves eight dead letters: three from before the reset, three that are redriven, and two waiting.
pub fn before_upgrade(user: &User) {
    let transfers = [("ana", 10, 1), ("bo", 500, 2), ("ana", 20, 300), ("bo", 5000, 3)];
    user.produce("acme-transfers", &transfers.map(transfer));
    deploy(user, Some(100));
    user.weir("reset ledger --yes").ok();
    user.settle(APP);
    deploy(user, Some(1000));
    assert_eq!(redrive(user), [3, 3]);
    user.produce("acme-transfers", &[("ana", 30, 2000), ("bo", 40, 4)].map(transfer));
    user.settle(APP);
}

pub fn after_upgrade(user: &User) {
    user.produce("acme-transfers", &[("ana", 50, 5), ("bo", 2000, 6)].map(transfer));
    user.settle(APP);
    deploy(user, None);
    assert_eq!(redrive(user), [3, 0], "the two letters that waited go back, and the new one");
    assert_eq!(redrive(user), [0, 0]);
    let history = user.json("history ledger");
    let causes = Vec::from_iter(history.as_array().unwrap().iter().map(|it| &it["cause"]));
    assert_eq!(causes, ["deploy", "deploy", "reset", "deploy"]);
}

fn transfer((key, amount, fee): (&str, i64, i64)) -> Value {
    json!({"key": key, "value": {"amount": amount, "fee": fee}, "timestamp": START_MS + amount})
}

fn deploy(user: &User, limit: Option<u32>) {
    user.weir(&format!("deploy {}", declare(&user.scratch, APP, limit))).ok();
    user.settle(APP);
}

/// Returns how many letters were sent, and how many passed over.
fn redrive(user: &User) -> [u64; 2] {
    let report = user.json("redrive ledger");
    user.settle(APP);
    ["sent", "passed_over"].map(|count| report[count].as_u64().unwrap())
}
