//! Makes CPython notice deep recursion in C.
//!
//! CPython measures its depth by the stack pointer. In WebAssembly that pointer moves only for
//! variables whose address is taken, and return addresses are on the engine's own stack. So `repr`
//! of a deeply nested list, or freeing a long linked list, would overflow the engine's stack
//! unnoticed. The functions that check their depth therefore move the pointer around each call.

use anyhow::Result;

use crate::program::Program;
use crate::symbols::Function;

/// This is how far the pointer moves. With a stack of 8 MiB it allows about as many levels as
/// native CPython does, and keeps the engine's stack well below its own limit.
pub const PADDING_BYTES: i32 = 96;

const DEPTH_CHECKS: [&str; 2] = ["_Py_CheckRecursiveCall", "Py_EnterRecursiveCall"];

/// Whether a function checks its depth, and so has to move the stack pointer.
pub fn needs_padding(program: &Program<'_>, function: Function) -> Result<bool> {
    Ok(match program.name_of(function) {
        // This one has a large frame of its own, and makes the calls that matter most for speed.
        Some("_PyEval_EvalFrameDefault") => false,
        // This one defers the work when the stack is nearly full, and raises no error.
        Some("_Py_Dealloc") => true,
        _ => (program.callees(function)?.into_iter())
            .any(|callee| program.name_of(callee).is_some_and(|name| DEPTH_CHECKS.contains(&name))),
    })
}
