//! Seeing inside a running application: shadows, capsules, what it says of itself, and the console.

mod activity;
mod capsules;
mod closing_times;
mod lag;
mod reasons;
mod shadow;

use std::sync::LazyLock;

use serde_json::json;

use crate::local::folder::Folder;
use crate::support::{User, repo};

/// `wallet.py`, from `red-in` to `red-out`.
const WALLET: &str = "name = 'wallet'
    component = 'wallet.wasm'
    on-error.dead-letter = 'red-dead'
    source.in = { topic = 'red-in', format = 'text' }
    step.share = { from = 'in', process = 'share', stores = ['balances'] }
    sink.out = { from = 'share', topic = 'red-out', format = 'json' }\n";

/// Builds it, with a change to its code.
fn build_wallet(old: &str, new: &str) -> Vec<u8> {
    let (folder, code) =
        (Folder::new(), std::fs::read_to_string(repo("tests/e2e/inside/wallet.py")).unwrap());
    folder.write("wallet.py", code.replace(old, new));
    folder.write("app.toml", format!("{WALLET}build.'wallet.wasm' = 'wallet.py'"));
    folder.weir("build").ok();
    std::fs::read(folder.path("wallet.wasm")).unwrap()
}

fn deploy_wallet(user: &User) {
    static WASM: LazyLock<Vec<u8>> = LazyLock::new(|| build_wallet("", ""));
    user.scratch.write("wallet.wasm", &*WASM);
    user.scratch.write("app.toml", WALLET);
    user.weir("deploy").ok();
}

fn produce_text(user: &User, topic: &str, records: &[(&str, &str)]) {
    let lines =
        records.iter().map(|(key, value)| format!("{}\n", json!({"key": key, "value": value})));
    user.scratch.write("text.jsonl", String::from_iter(lines));
    user.weir(&format!("produce {topic} text.jsonl --records --format text")).ok();
}
