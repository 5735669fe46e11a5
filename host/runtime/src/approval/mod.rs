//! Which calls need a person's consent, and how one is asked.

mod condition;
mod rules;
mod shell;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::util::plain_text;

pub(crate) use self::rules::{Action, CompiledRule, Verdict};
pub use self::rules::{Policy, Rule};

/// The tool whose rules and questions stand for every change to the workspace.
pub(crate) const WRITE_FILE: &str = "write_file";

/// A call that waits for approval. A run's held changes to files are asked about as a call of
/// `write_file` whose arguments are `paths` and `diff`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    pub run_id: String,
    pub tool: String,
    /// Whole, with secrets masked. They are a script's, so show them as text.
    pub arguments: Value,
    /// Why it is asked about.
    pub reason: String,
    /// Stands for this tool with these arguments in this workspace and, for a shell command, in
    /// this kind of sandbox. That is all that an approval covers.
    pub digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    Once,
    /// Also when this run makes the very same call again.
    Run,
    /// Also when any run does, in the same workspace.
    Always,
    /// The script gets an error, and goes on.
    Deny,
    /// Nobody is there, so the run ends as pending.
    Later,
}

/// Somebody who can be asked.
#[derive(Clone)]
pub struct Approver {
    /// For the journal.
    pub(crate) name: String,
    pub(crate) ask: Arc<dyn Fn(Question) -> BoxFuture<'static, Answer> + Send + Sync>,
}

impl Approver {
    /// The future is dropped if the answer comes another way, or too late.
    pub fn new<F: Future<Output = Answer> + Send + 'static>(
        name: impl Into<String>,
        ask: impl Fn(Question) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), ask: Arc::new(move |question| ask(question).boxed()) }
    }
}

impl Question {
    /// For a person. Nothing in it can move a cursor or reorder text.
    pub fn describe(&self) -> String {
        if let Some(diff) = self.arguments["diff"].as_str().filter(|_| self.tool == WRITE_FILE) {
            let reason = &self.reason;
            return plain_text(&format!(
                "The script's changes to files need approval, since {reason}:\n{diff}"
            ));
        }
        let arguments = serde_json::to_string_pretty(&self.arguments).unwrap_or_default();
        plain_text(&format!("{} needs approval, since {}:\n{arguments}", self.tool, self.reason))
    }
}

/// `sandbox` is given for a call whose effect depends on the sandbox that it runs in. Digests are
/// stored with approvals, so a change here withdraws those.
pub(crate) fn digest(
    tool: &str,
    arguments: &Value,
    workspace: Option<&str>,
    sandbox: Option<&Value>,
) -> String {
    let mut call = match sandbox {
        Some(sandbox) => serde_json::json!([tool, arguments, workspace, sandbox]),
        None => serde_json::json!([tool, arguments, workspace]),
    };
    call.sort_all_objects();
    blake3::hash(call.to_string().as_bytes()).to_hex()[..32].to_owned()
}
