//! Emits each record unchanged, which measures the cost of crossing the sandbox.

use weir_sdk::{Context, Record, Result};

weir_sdk::export! { "pass-through" => pass_through }

fn pass_through(record: Record, cx: &Context) -> Result {
    cx.emit(record);
    Ok(())
}
