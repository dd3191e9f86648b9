//! The benchmark's user logic: all for which Kafka Streams runs a lambda in `tests/peers`.

mod auctions;
mod leaders;
mod shop;

use weir_sdk::{Context, Record, Result};

weir_sdk::export! {
    "tax" => shop::tax,
    "enrich" => shop::enrich,
    "paid" => shop::paid,
    aggregator "spend" => shop::Spend,
    "in-euros" => auctions::in_euros,
    "selected" => auctions::selected,
    "in-category" => auctions::in_category,
    "in-states" => auctions::in_states,
    scalar "seller-of" => auctions::seller_of,
    "local" => auctions::local,
    "name" => auctions::name,
    "by-seller" => auctions::by_seller,
    "new-seller" => auctions::new_seller,
    aggregator "highest" => leaders::Highest,
    "count-by-window" => leaders::count_by_window,
    "leaders-by-window" => leaders::leaders_by_window,
    aggregator "overall" => leaders::Leaders,
    "stir" => stir,
}

/// Only computes, for some 30 µs.
fn stir(record: Record, cx: &Context) -> Result {
    let round =
        |state: u64, round| (state ^ state >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) ^ round;
    cx.emit(record.with_json(&(0..15_000).fold(record.json()?, round))?);
    Ok(())
}
