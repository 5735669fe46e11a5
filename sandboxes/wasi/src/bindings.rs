//! The bindings that wasmtime generates from the guests' WIT interfaces.

wasmtime::component::bindgen!({
    path: ["../../guest-sdk/protocol/wit", "../../guest-sdk/python/wit"],
    // Python's world has all that the other guests import.
    world: "toolcell:python/sandbox",
    imports: {
        "toolcell:guest/host.wait-any": async | trappable,
        "toolcell:python/modes.change": async | trappable,
        default: trappable,
    },
    exports: { default: async },
});
