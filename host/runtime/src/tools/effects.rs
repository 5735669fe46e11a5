//! What is declared about a tool, which decides how the gate treats its calls.

use std::num::NonZeroU16;
use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::Value;

use crate::tools::Effect;
use crate::tools::compensation::Compensation;
use crate::util::optional_duration;

const MAX_RETRIES: u8 = 10;
pub(crate) static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{([^{}]+)\}").expect("the pattern is valid"));

/// Declares a tool's side effects, which decide how its calls are ordered, retried and undone.
///
/// By default a tool is a write that is not idempotent, has no retries, and whose calls may
/// overlap.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Effects {
    pub(crate) read_only: Option<bool>,
    pub(crate) idempotent: Option<bool>,
    pub(crate) resource: Option<String>,
    #[serde(deserialize_with = "optional_duration")]
    pub(crate) timeout: Option<Duration>,
    pub(crate) retries: Option<u8>,
    pub(crate) group: Option<String>,
    pub(crate) concurrency: Option<NonZeroU16>,
    pub(crate) rate: Option<f64>,
    pub(crate) fallback: Option<String>,
    pub(crate) steers_agent: Option<bool>,
    pub(crate) approval: Option<bool>,
    pub(crate) compensate: Option<Compensation>,
}

impl Effects {
    /// Declares that the tool changes nothing, so its calls overlap and do not count against the
    /// write limit. The default is `false`.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only: Some(read_only), ..self }
    }

    /// Declares that repeating a call with the same idempotency key has no further effect. The
    /// default is `false`.
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { idempotent: Some(idempotent), ..self }
    }

    /// Names what a call touches, such as `order:{order_id}`, where the braces stand for an
    /// argument. A run's calls on one resource happen in the order issued, except that reads
    /// overlap. By default a tool has no resource, and its calls are not ordered.
    pub fn resource(self, template: impl Into<String>) -> Self {
        Self { resource: Some(template.into()), ..self }
    }

    /// Sets the time that each attempt may take. By default only the run's time limit applies.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets how many more attempts follow a failure or timeout, with growing pauses between them.
    /// The default is 0, and the most is 10. A write that is not idempotent is tried again only if
    /// it is known [not to have been made](crate::ToolError::not_made).
    pub fn retries(self, retries: u8) -> Self {
        Self { retries: Some(retries), ..self }
    }

    /// Puts the tool in a group, whose tools share their concurrency and rate. By default each tool
    /// is a group of its own.
    pub fn group(self, name: impl Into<String>) -> Self {
        Self { group: Some(name.into()), ..self }
    }

    /// Limits how many calls of the group run at once, over all runs of the cell. By default there
    /// is no limit.
    pub fn concurrency(self, calls: NonZeroU16) -> Self {
        Self { concurrency: Some(calls), ..self }
    }

    /// Limits how many calls of the group start in a second, over all runs of the cell. By default
    /// there is no limit.
    pub fn rate(self, per_second: f64) -> Self {
        Self { rate: Some(per_second), ..self }
    }

    /// Names a tool that gets the same arguments once every attempt has failed. It is called only
    /// where a retry would be safe. By default there is no fallback.
    pub fn fallback(self, tool: impl Into<String>) -> Self {
        Self { fallback: Some(tool.into()), ..self }
    }

    /// Declares that the tool changes what the agent itself does or remembers. Scripts get such a
    /// tool only if it is granted by its exact name. The default is `false`.
    pub fn steers_agent(self, steers_agent: bool) -> Self {
        Self { steers_agent: Some(steers_agent), ..self }
    }

    /// Sets whether each call waits for a person's approval, unless a [`Rule`](crate::Rule) says
    /// otherwise. By default only a shell command that looks destructive does.
    pub fn approval(self, is_needed: bool) -> Self {
        Self { approval: Some(is_needed), ..self }
    }

    /// Names the call that an undo makes for each call of this tool. In `arguments`, `{amount}`
    /// stands for an argument of the original call, and `{result.id}` for a part of its result.
    /// Null passes the original arguments. By default there is no compensation, and an undo reports
    /// the write as not undone.
    pub fn compensate(self, tool: impl Into<String>, arguments: Value) -> Self {
        Self { compensate: Some(Compensation { tool: tool.into(), arguments }), ..self }
    }

    /// Returns the names of the fallback and of the compensating tool.
    pub(crate) fn tools(&self) -> impl Iterator<Item = &String> {
        self.fallback.iter().chain(self.compensate.as_ref().map(|compensation| &compensation.tool))
    }

    /// Takes from `defaults` each setting that is not declared here.
    pub(crate) fn with_defaults(self, defaults: Self) -> Self {
        Self {
            read_only: self.read_only.or(defaults.read_only),
            idempotent: self.idempotent.or(defaults.idempotent),
            resource: self.resource.or(defaults.resource),
            timeout: self.timeout.or(defaults.timeout),
            retries: self.retries.or(defaults.retries),
            group: self.group.or(defaults.group),
            concurrency: self.concurrency.or(defaults.concurrency),
            rate: self.rate.or(defaults.rate),
            fallback: self.fallback.or(defaults.fallback),
            steers_agent: self.steers_agent.or(defaults.steers_agent),
            approval: self.approval.or(defaults.approval),
            compensate: self.compensate.or(defaults.compensate),
        }
    }

    pub(crate) fn effect(&self) -> Effect {
        if self.read_only == Some(true) { Effect::Read } else { Effect::Write }
    }

    pub(crate) fn may_repeat(&self, effect: Effect) -> bool {
        effect == Effect::Read || self.idempotent == Some(true)
    }

    pub(crate) fn check_numbers(&self) -> Result<(), String> {
        match self {
            Self { retries: Some(retries), .. } if *retries > MAX_RETRIES => {
                Err(format!("retries may be at most {MAX_RETRIES}"))
            }
            Self { rate: Some(rate), .. } if !(1e-6..=1e9).contains(rate) => {
                Err("rate must be a number of calls a second, above zero".into())
            }
            _ => Ok(()),
        }
    }

    /// Fills a call's arguments into the resource's template. A placeholder that names no argument
    /// is an error, since a misspelt one would silently put all calls on one resource, or keep them
    /// apart from the calls of other tools on the same resource.
    pub(crate) fn resource_of(
        &self,
        arguments: &Value,
        schema: &Value,
    ) -> Result<Option<String>, String> {
        let Some(template) = &self.resource else { return Ok(None) };
        let mut outcome = Ok(());
        let filled = PLACEHOLDER.replace_all(template, |found: &Captures<'_>| {
            let declared = &schema["properties"][&found[1]];
            match arguments
                .get(&found[1])
                .filter(|value| !value.is_null())
                .unwrap_or(&declared["default"])
            {
                Value::Null if declared.is_null() => {
                    outcome = Err(format!(
                        "its resource names {}, which is no argument of it",
                        &found[0]
                    ));
                    String::new()
                }
                Value::String(text) => text.clone(),
                // JSON Schema counts 7.0 as the integer 7, so both must name one resource.
                Value::Number(number) if number.is_f64() => {
                    number.as_f64().unwrap_or_default().to_string()
                }
                other => other.to_string(),
            }
        });
        outcome.map(|()| Some(filled.into_owned()))
    }
}
