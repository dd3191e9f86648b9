//! Code generated from `wit/`.

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "functions",
    imports: { default: trappable },
});

/// Serialises an aggregator's operations in a transcript, since the generated type has no serde support.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(remote = "exports::weir::guest::aggregator::Operation", rename_all = "lowercase")]
pub enum OperationDef {
    Add,
    Retract,
    Merge,
    Finish,
}
