//! `execute_code` as a model calls it: the schema of its arguments, and how leniently they are
//! read.

use serde_json::{Map, Value, json};

use toolcell_protocol::Language;

use crate::run::Executor;
use crate::types::{FileText, RunError, Script, script_of};

impl Executor {
    /// Returns the script that a model's call of `execute_code` asks for.
    ///
    /// Models send generous timeouts out of habit, so one above the limit becomes the limit. A
    /// program that asks for more through [`script_of`] is refused instead.
    pub fn script_from_model(&self, arguments: Value) -> Result<Script, RunError> {
        let Value::Object(mut request) = arguments else {
            return Err(RunError::Invalid("the arguments must be an object".into()));
        };
        let limit = self.settings.grant.limits.timeout;
        // A number may be too large to parse as a time at all.
        let seconds = request.get("timeout").and_then(Value::as_f64);
        if seconds.is_some_and(|seconds| seconds > limit.as_secs_f64()) {
            request.remove("timeout");
        }
        let mut script = script_of(request, FileText::Base64)?;
        script.restrictions.timeout.take_if(|timeout| *timeout > limit);
        Ok(script)
    }

    /// Whether other arguments could avoid `error`, as opposed to other settings or another host.
    pub fn is_caused_by_arguments(&self, error: &RunError) -> bool {
        match error {
            RunError::Widened(_) | RunError::Busy(_) => true,
            RunError::NoSession(_) | RunError::SessionExists(_) => true,
            RunError::SessionElsewhere(_) => true,
            RunError::Invalid(_) => self.check(&Script::new("0")).is_ok(),
            RunError::Unenforceable { limit, .. } => !self.settings.grant.limits.is_chosen(*limit),
            _ => false,
        }
    }

    /// Returns the JSON Schema of `execute_code`, which has only the fields of a request that a
    /// model needs. Every request pays for it, so a field whose name explains it has no description.
    pub fn execute_code_schema(&self) -> Map<String, Value> {
        let limit = self.settings.grant.limits.timeout;
        let max_seconds = match limit.subsec_nanos() {
            0 => json!(limit.as_secs()),
            _ => json!(limit.as_secs_f64()),
        };
        let mut properties = json!({
            "code": {"type": "string"},
            "session": {"type": "string", "description": "Reuse a name to keep variables."},
            "reset": {"type": "boolean"},
            "dry_run": {"type": "boolean"},
            "timeout": {"type": "number", "maximum": max_seconds},
        });
        if self.backend.capabilities().can_fork && self.settings.grant.language == Language::Python
        {
            properties["fork_from"] = json!({"type": "string"});
        }
        [("type", "object".into()), ("properties", properties), ("required", json!(["code"]))]
            .map(|(key, value)| (key.to_owned(), value))
            .into_iter()
            .collect()
    }
}
