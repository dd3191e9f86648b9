//! Code generated from `wit/`.

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "functions",
    imports: { default: trappable },
});

/// How a transcript spells an aggregator's operations.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(remote = "exports::weir::guest::aggregator::Operation", rename_all = "lowercase")]
pub enum Spelled {
    Add,
    Retract,
    Merge,
    Finish,
}
