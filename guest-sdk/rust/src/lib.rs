//! Calls the host's tools from a WASI program, for `wasm32-wasip1` or `wasm32-wasip2`.
//!
//! ```no_run
//! #[derive(serde::Deserialize)]
//! struct File {
//!     content: String,
//! }
//!
//! let file: File = toolcell_guest::call("read_file", &serde_json::json!({"path": "a.txt"}))?;
//! # Ok::<(), toolcell_guest::Error>(())
//! ```

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::bindings::toolcell::guest::host;

mod bindings {
    wit_bindgen::generate!({
        inline: "package toolcell:client; world client { import toolcell:guest/host@1.0.0; }",
        path: "../protocol/wit",
        generate_all,
    });
}

// The host ends a guest that passes either.
const MAX_IN_FLIGHT: usize = 128;
const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// A call failed or was refused.
#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct Error {
    /// The host's, such as `denied` or `not_found`; or `invalid_result` for one of another type.
    pub kind: String,
    pub message: String,
    #[serde(default)]
    pub details: serde_json::Map<String, serde_json::Value>,
}

impl Error {
    fn new(kind: &str, message: impl ToString) -> Self {
        Self { kind: kind.into(), message: message.to_string(), details: Default::default() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[derive(Serialize)]
enum Request<'a, A> {
    Call { name: &'a str, arguments: &'a A },
}

#[derive(Deserialize)]
enum Reply<R> {
    Call(Result<R, Error>),
}

#[derive(Default)]
struct Calls {
    last_id: u32,
    in_flight: HashSet<u32>,
    replies: HashMap<u32, String>,
}

thread_local! {
    static CALLS: RefCell<Calls> = RefCell::default();
}

impl Calls {
    fn receive(&mut self) {
        if let Some((id, reply)) = host::wait_any(None) {
            self.in_flight.remove(&id);
            self.replies.insert(id, reply);
        }
    }
}

/// A call that has been started. Dropping it cancels it.
#[must_use]
pub struct Pending<R> {
    id: u32,
    result: PhantomData<*const R>,
}

/// Calls a tool by its exact name.
pub fn call<R: DeserializeOwned>(tool: &str, arguments: &impl Serialize) -> Result<R, Error> {
    start(tool, arguments)?.wait()
}

/// Like [`call`], without waiting. Calls that have been started overlap on the host.
pub fn start<R: DeserializeOwned>(
    tool: &str,
    arguments: &impl Serialize,
) -> Result<Pending<R>, Error> {
    let request = serde_json::to_vec(&Request::Call { name: tool, arguments })
        .map_err(|error| Error::new("invalid_arguments", error))?;
    if request.len() > MAX_MESSAGE_BYTES {
        return Err(Error::new(
            "too_large",
            format!("the arguments pass the limit of {MAX_MESSAGE_BYTES} bytes"),
        ));
    }
    CALLS.with_borrow_mut(|calls| {
        while calls.in_flight.len() >= MAX_IN_FLIGHT {
            calls.receive();
        }
        calls.last_id = calls.last_id.wrapping_add(1);
        calls.in_flight.insert(calls.last_id);
        host::start_call(calls.last_id, &request);
        Ok(Pending { id: calls.last_id, result: PhantomData })
    })
}

impl<R: DeserializeOwned> Pending<R> {
    pub fn wait(self) -> Result<R, Error> {
        let reply = CALLS.with_borrow_mut(|calls| {
            while calls.in_flight.contains(&self.id) {
                calls.receive();
            }
            calls.replies.remove(&self.id).unwrap_or_default()
        });
        let Reply::Call(outcome) =
            serde_json::from_str(&reply).map_err(|error| Error::new("invalid_result", error))?;
        outcome
    }
}

impl<R> Drop for Pending<R> {
    fn drop(&mut self) {
        CALLS.with_borrow_mut(|calls| {
            calls.replies.remove(&self.id);
            if calls.in_flight.remove(&self.id) {
                host::cancel(self.id);
            }
        });
    }
}
