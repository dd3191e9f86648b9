use serde::{Deserialize, Serialize};
use weir_sdk::{Context, Record, Result};

weir_sdk::export! { "total" => total }

#[derive(Deserialize)]
struct Purchase {
    amount: i64,
}

#[derive(Serialize)]
struct Spending {
    total: i64,
}

/// Adds a purchase to its user's total, and emits that.
fn total(record: Record, cx: &Context) -> Result {
    let user = record.key().ok_or("the purchase has no user")?;
    let purchase: Purchase = record.json()?;
    let totals = cx.store::<i64>("totals")?;
    let total = totals.get(user)?.unwrap_or(0) + purchase.amount;
    totals.put(user, &total)?;
    cx.emit(record.with_json(&Spending { total })?);
    Ok(())
}
