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

/// A tool's side effects. With nothing declared it is a write that is never repeated, and whose
/// calls may overlap.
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
    /// It changes nothing, so its calls overlap and do not count against the write limit.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only: Some(read_only), ..self }
    }

    /// Repeating a call, with the same idempotency key, has no further effect.
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { idempotent: Some(idempotent), ..self }
    }

    /// What it touches, such as `order:{order_id}`. A run's calls on one resource happen in the
    /// order issued, except that reads overlap.
    pub fn resource(self, template: impl Into<String>) -> Self {
        Self { resource: Some(template.into()), ..self }
    }

    /// For each attempt. Without one, only the run's time limit applies.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Further attempts after a failure or timeout, with growing pauses. At most 10. A write that is
    /// not idempotent is tried again only if it is known [not to have been made](crate::ToolError::not_made).
    pub fn retries(self, retries: u8) -> Self {
        Self { retries: Some(retries), ..self }
    }

    /// Tools of one group share their concurrency and rate. By default each is its own.
    pub fn group(self, name: impl Into<String>) -> Self {
        Self { group: Some(name.into()), ..self }
    }

    /// The most calls of the group at once, over all runs of the cell.
    pub fn concurrency(self, calls: NonZeroU16) -> Self {
        Self { concurrency: Some(calls), ..self }
    }

    /// The most calls of the group that start in a second, over all runs of the cell.
    pub fn rate(self, per_second: f64) -> Self {
        Self { rate: Some(per_second), ..self }
    }

    /// The tool that gets the same arguments once every attempt has failed, where a retry would be safe.
    pub fn fallback(self, tool: impl Into<String>) -> Self {
        Self { fallback: Some(tool.into()), ..self }
    }

    /// It changes what the agent itself does or remembers, so scripts get it only if it is granted
    /// by its exact name.
    pub fn steers_agent(self, steers_agent: bool) -> Self {
        Self { steers_agent: Some(steers_agent), ..self }
    }

    /// Each call waits for a person, unless a [`Rule`](crate::Rule) says otherwise.
    pub fn approval(self, is_needed: bool) -> Self {
        Self { approval: Some(is_needed), ..self }
    }

    /// The call that undo makes for each of this tool's. In its arguments, `{amount}` stands for an
    /// argument of that call and `{result.id}` for a part of its result. Null passes the same ones.
    pub fn compensate(self, tool: impl Into<String>, arguments: Value) -> Self {
        Self { compensate: Some(Compensation { tool: tool.into(), arguments }), ..self }
    }

    /// The other tools that it names.
    pub(crate) fn tools(&self) -> impl Iterator<Item = &String> {
        self.fallback.iter().chain(self.compensate.as_ref().map(|it| &it.tool))
    }

    /// With what `under` declares wherever this is silent.
    pub(crate) fn over(self, under: Self) -> Self {
        Self {
            read_only: self.read_only.or(under.read_only),
            idempotent: self.idempotent.or(under.idempotent),
            resource: self.resource.or(under.resource),
            timeout: self.timeout.or(under.timeout),
            retries: self.retries.or(under.retries),
            group: self.group.or(under.group),
            concurrency: self.concurrency.or(under.concurrency),
            rate: self.rate.or(under.rate),
            fallback: self.fallback.or(under.fallback),
            steers_agent: self.steers_agent.or(under.steers_agent),
            approval: self.approval.or(under.approval),
            compensate: self.compensate.or(under.compensate),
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

    /// A misspelt parameter would silently put every call on one resource, or on none of its peers'.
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
                .filter(|it| !it.is_null())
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
                // As a schema has it, 7.0 is the integer 7.
                Value::Number(number) if number.is_f64() => {
                    number.as_f64().unwrap_or_default().to_string()
                }
                other => other.to_string(),
            }
        });
        outcome.map(|()| Some(filled.into_owned()))
    }
}
