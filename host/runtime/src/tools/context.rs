//! What a tool's handler is given beside its arguments.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use toolcell_core::Files;

use crate::tools::{Call, Terminal, ToolError, ToolState};

/// Holds a call's place in the order of calls on its resource. The next call starts when every
/// clone has been dropped, which is when the work is really over.
pub type OrderPermit = Arc<dyn Send + Sync>;

/// Takes the method and URL of a redirect, and fails if the rules refuse that request.
pub type RedirectCheck = Arc<dyn Fn(&str, &str) -> Result<(), ToolError> + Send + Sync>;

/// Judges the requests that a page makes in the browser. A refusal comes with its reason.
pub trait RequestRules: Send + Sync {
    fn check_request(&self, method: &str, url: &str) -> Result<(), String>;

    /// Judges a WebSocket, of which only the host and port can be seen.
    fn check_socket(&self, origin: &str) -> Result<(), String>;
}

/// Collects the warnings and images that go into a run's result.
pub trait ResultSink: Send + Sync {
    /// Adds a warning under `key`. With no text, it withdraws the warning that has that key.
    fn warn(&self, key: &str, text: Option<&str>);

    /// Adds an image, given in base64, or says why it cannot.
    fn show(&self, data: String) -> Result<(), String>;
}

/// Everything that a built-in tool may know of its run. The gate makes one for each attempt.
pub struct CallContext {
    pub(crate) call: Call,
    pub(crate) files: Option<Arc<dyn Files>>,
    pub(crate) terminal: Option<Arc<Terminal>>,
    pub(crate) result: Arc<dyn ResultSink>,
    /// This token is cancelled once nobody waits for the call's answer.
    pub(crate) abandoned: CancellationToken,
    /// The check is present if the tool follows redirects and some rule applies to it.
    pub(crate) redirect_check: Option<RedirectCheck>,
    /// These are present if the tool keeps state.
    pub(crate) state: Option<(Arc<ToolState>, Arc<dyn RequestRules>)>,
}

impl CallContext {
    pub fn call(&self) -> Call {
        self.call.clone()
    }

    pub fn files(&self) -> Result<&dyn Files, ToolError> {
        self.files.as_deref().ok_or_else(|| ToolError::new("this backend offers no files"))
    }

    pub fn terminal(&self) -> Result<&Terminal, ToolError> {
        self.terminal.as_deref().ok_or_else(|| ToolError::new("this backend offers no shell"))
    }

    /// Fails if the rules would not let the script make this request itself.
    pub fn check_redirect(&self, method: &str, url: &str) -> Result<(), ToolError> {
        self.redirect_check.as_ref().map_or(Ok(()), |check| check(method, url))
    }

    /// Fails if the call was abandoned. Long blocking work calls this now and then, since nothing
    /// else can stop its thread.
    pub fn check_wanted(&self) -> Result<(), ToolError> {
        if self.abandoned.is_cancelled() { Err(ToolError::new("cancelled")) } else { Ok(()) }
    }

    /// Returns the place for what the tool keeps, and the rules for the requests made from there.
    pub fn state(&self) -> Result<(Arc<ToolState>, Arc<dyn RequestRules>), ToolError> {
        self.state.clone().ok_or_else(|| ToolError::new("this call has no run to keep state for"))
    }

    /// Adds a warning to the run's result under `key`, or with no text withdraws it.
    pub fn warn(&self, key: &str, text: Option<&str>) {
        self.result.warn(key, text);
    }

    /// Adds an image, given in base64, to the run's result.
    pub fn show(&self, data: String) -> Result<(), ToolError> {
        let left_out = |why| ToolError::new(format!("the image is not shown, since {why}"));
        self.result.show(data).map_err(left_out)
    }
}
