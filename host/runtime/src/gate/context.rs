use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use toolcell_core::Files;

use super::{Gate, OrderPermit, idempotency_key};
use crate::prepared_call::PreparedCall;
use crate::terminal::Terminal;
use crate::{Call, ToolError};

/// What a built-in tool may know of its run.
pub struct CallContext {
    pub(super) gate: Arc<Gate>,
    pub(super) files: Option<Arc<dyn Files>>,
    pub(super) abandoned: CancellationToken,
    pub(super) number: i64,
    pub(super) may_repeat: bool,
    /// Its place in the order of calls and in its group, kept until the work is really over.
    pub(super) held: Option<OrderPermit>,
    /// The call itself, if it follows redirects and rules apply to it.
    pub(super) redirects_of: Option<Arc<PreparedCall>>,
}

impl CallContext {
    pub fn call(&self) -> Call {
        let run_id = self.gate.run_id.clone();
        let idempotency_key = idempotency_key(&run_id, self.number);
        Call { run_id, idempotency_key, may_repeat: self.may_repeat, _held: self.held.clone() }
    }

    pub fn files(&self) -> Result<&dyn Files, ToolError> {
        self.files.as_deref().ok_or_else(|| ToolError::new("this backend offers no files"))
    }

    pub fn terminal(&self) -> Result<&Terminal, ToolError> {
        self.gate.terminal.as_deref().ok_or_else(|| ToolError::new("this backend offers no shell"))
    }

    /// Fails if the rules would not let the script make this request itself.
    pub fn check_redirect(&self, method: &str, url: &str) -> Result<(), ToolError> {
        match &self.redirects_of {
            Some(call) => self.gate.judge_redirect(call, method, url),
            None => Ok(()),
        }
    }

    /// Long blocking work checks this, since nothing else can stop it.
    pub fn check_wanted(&self) -> Result<(), ToolError> {
        if self.abandoned.is_cancelled() { Err(ToolError::new("cancelled")) } else { Ok(()) }
    }

    pub fn warn(&self, key: &str, text: Option<&str>) {
        self.gate.warn(key, text);
    }
}
