//! The guest of `tests/sdks/conformance`. Each other SDK has one that does the same, to the byte.

mod commands;
mod functions;
mod records;

weir_sdk::export! {
    "describe" => records::describe,
    "reshape" => records::reshape,
    "obey" => commands::obey { on_timer: commands::ring },
    "count" => functions::count,
    "count-v2" => functions::count_v2 { state_version: 2, migrate: functions::to_v2 },
    aggregator "concat" => functions::Concat,
    aggregator "dot-product" => functions::DotProduct,
    scalar "same" => functions::same,
    scalar "greet" => functions::greet,
}
