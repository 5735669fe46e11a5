//! Keeps Python's state for each thread that calls tools. Python would otherwise make and free one
//! each time a foreign thread calls it, which costs more than the call.

#![allow(unsafe_code)]

use std::cell::OnceCell;

use pyo3::{Python, ffi};

struct Kept(ffi::PyGILState_STATE);

thread_local! {
    static KEPT: OnceCell<Kept> = const { OnceCell::new() };
}

/// Keeps this thread's state until the thread ends.
pub fn keep(_attached: Python<'_>) {
    // SAFETY: the thread is attached, so this only adds to the count of its state's users.
    KEPT.with(|kept| _ = kept.get_or_init(|| Kept(unsafe { ffi::PyGILState_Ensure() })));
}

impl Drop for Kept {
    fn drop(&mut self) {
        // SAFETY: this thread is the one that took the count, and is attached as it was then.
        Python::try_attach(|_| unsafe { ffi::PyGILState_Release(self.0) });
    }
}
