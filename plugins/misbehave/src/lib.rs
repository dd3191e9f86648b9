//! Fails on command, in each way that the sandbox contains.
//!
//! Every command first writes state and emits a record. The totals that come out still run 1, 2,
//! 3 with no gap, which shows that a command that fails leaves nothing behind.

use std::hint::black_box;

use weir_sdk::{Context, Record, Result, bail};

weir_sdk::export! { "misbehave" => misbehave }

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn misbehave(record: Record, cx: &Context) -> Result {
    let counter = cx.store::<u64>("counter")?;
    let total = counter.get("total")?.unwrap_or(0) + 1;
    counter.put("total", &total)?;
    cx.emit(record.with_json(&total)?);

    // `black_box` keeps the compiler from removing work that has no use.
    match record.text()?.unwrap_or_default() {
        "ok" => {}
        "loop" => loop {
            black_box(());
        },
        "grow" => loop {
            black_box(vec![1_u8; MIB].leak());
        },
        "recurse" => recurse(),
        "panic" => panic!("told to panic"),
        "error" => bail!("told to fail"),
        "flood" => loop {
            cx.emit(record.with_value(&[b'1'; KIB]));
        },
        "huge" => cx.emit(record.with_value(&vec![b'1'; 32 * MIB])),
        unknown => bail!(
            "unknown command {unknown:?}: \
             expected ok, loop, grow, recurse, panic, error, flood or huge"
        ),
    }
    Ok(())
}

#[expect(unconditional_recursion)]
fn recurse() {
    recurse();
    // Work after the call keeps it from becoming a loop.
    black_box(());
}
