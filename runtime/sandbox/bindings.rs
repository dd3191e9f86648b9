//! Code generated from `wit/`.

wasmtime::component::bindgen!({
    path: "wit",
    world: "processors",
    imports: { default: trappable },
});
