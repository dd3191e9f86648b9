//! Code generated from `wit/`.

wasmtime::component::bindgen!({
    path: "wit",
    world: "functions",
    imports: { default: trappable },
});
