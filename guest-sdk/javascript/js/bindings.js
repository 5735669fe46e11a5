
;export function $bindings() { return { /* accessors */ } }
