//! Tool calls that a model makes directly. They are a run like any other, with a gate and a record
//! in the journal, except that the list of calls takes the place of a script.
//!
//! No code runs, so such a run starts a sandbox only if one of its tools works on files or a shell.
//! Its calls are fixed in advance, so it can be resumed on any backend without a replay log.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_core::{BackendError, Control, Ending, Exit, Output, OutputStream, Sandbox};
use toolcell_protocol::{CallError, Json, Language};

use super::Executor;
use crate::gate::Gate;
use crate::journal::Record;
use crate::tools::Toolbox;
use crate::types::{DirectAnswer, RunError, Script};
use crate::util::tags::plain_json;
use crate::util::{Secrets, as_text, clip, parse_bounded};

/// This many direct calls may overlap, which is the same limit as a script's calls have.
const MAX_CALLS_IN_FLIGHT: usize = 128;

/// One call of a tool by its exact name. A list of these is stored as the script of its run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DirectCall {
    pub tool: String,
    pub arguments: Value,
}

impl Executor {
    /// Returns the script that makes `calls`, which overlap except for shell commands. It is also
    /// granted the tools that steer the agent.
    ///
    /// `session` is asked for a name only if the calls leave something in a sandbox that the next
    /// ones should find. A run that has no session can always be resumed.
    pub fn direct_script(&self, calls: &[DirectCall], session: impl FnOnce() -> String) -> Script {
        let grant = &self.settings.grant;
        let workspace = &grant.workspace;
        let sandbox_has_state =
            workspace.is_private() || workspace.is_dry_run || self.backend.capabilities().has_shell;
        let catalog = grant.tools.now();
        let needs_session = (sandbox_has_state && needs_sandbox(calls, &grant.tools))
            || calls.iter().any(|call| catalog.keeps_state(&call.tool));
        let script = Script {
            is_direct: true,
            session: needs_session.then(session),
            ..Script::new(serde_json::to_string(calls).expect("calls are plain data"))
        };
        script.name("direct calls").language(Language::Python)
    }
}

/// Returns the calls of a direct run, or `None` for a run that has a script.
pub fn calls_of(script: &Script) -> Result<Option<Vec<DirectCall>>, RunError> {
    let unreadable = |error| RunError::Invalid(format!("the run's calls cannot be read: {error}"));
    script.is_direct.then(|| serde_json::from_str(&script.code).map_err(unreadable)).transpose()
}

/// Returns the answers that the journal has for a run of direct calls. Any other run has none.
pub fn recorded_answers(
    record: &Record,
    secrets: &Secrets,
    max_bytes: usize,
) -> Vec<Option<DirectAnswer>> {
    let calls =
        record.start.is_direct.then(|| serde_json::from_str::<Vec<DirectCall>>(&record.script));
    let count = calls.into_iter().flatten().flatten().count() as i64;
    let answer = |number| {
        let call = record.calls.iter().find(|call| call.number == number)?;
        Some(answer_for_model(call.outcome.clone()?, secrets, max_bytes))
    };
    (1..=count).map(answer).collect()
}

pub fn needs_sandbox(calls: &[DirectCall], tools: &Toolbox) -> bool {
    let catalog = tools.now();
    calls.iter().any(|call| catalog.may_use_sandbox(&call.tool))
}

/// The calls of one direct run, and the answers that have come so far.
pub struct DirectRun {
    calls: Vec<DirectCall>,
    answers: Mutex<Vec<Option<DirectAnswer>>>,
    secrets: Arc<Secrets>,
    max_answer_bytes: usize,
}

impl DirectRun {
    pub fn new(calls: Vec<DirectCall>, secrets: Arc<Secrets>, max_answer_bytes: usize) -> Self {
        let answers = Mutex::new(vec![None; calls.len()]);
        Self { calls, answers, secrets, max_answer_bytes }
    }

    /// Makes the calls while the sandbox stands by. The answers are also the run's output, so that
    /// the journal and a person who resumes the run see them.
    pub async fn execute(
        &self,
        sandbox: &mut dyn Sandbox,
        gate: Arc<Gate>,
        control: Control,
        output: Arc<dyn Output>,
        is_last: bool,
    ) -> Result<Exit, BackendError> {
        let calls = async {
            for group in self.groups(&gate.tools) {
                let make = |index| self.make_call(gate.clone(), index);
                stream::iter(group).for_each_concurrent(MAX_CALLS_IN_FLIGHT, make).await;
            }
        };
        let exit = sandbox.stand_by(control, is_last, calls.boxed()).await?;

        let mut answers = self.answers.lock();
        if matches!(exit.ending, Ending::Lost(_)) {
            // A sandbox is also lost when a credential appears in it, which an answer could hold.
            answers.fill(None);
        }
        for (call, answer) in self.calls.iter().zip(&*answers) {
            let line = match answer {
                Some(Ok(text)) => format!("{}: {text}\n", call.tool),
                Some(Err(text)) => format!("{} failed: {text}\n", call.tool),
                None => continue,
            };
            output.write(OutputStream::Stdout, line.as_bytes());
        }
        Ok(exit)
    }

    /// Divides the calls, by their index, into groups that are made one after another. The calls of a
    /// group overlap. A shell command is a group of its own, since nothing declares what it touches:
    /// after `cd sub`, the next command must not start in the old folder.
    fn groups(&self, tools: &Toolbox) -> Vec<Vec<usize>> {
        let catalog = tools.now();
        let uses_shell = |index: &usize| {
            catalog.admit(&self.calls[*index].tool).is_ok_and(|entry| entry.tool.uses_shell)
        };
        let indexes = Vec::from_iter(0..self.calls.len());
        let groups = indexes.chunk_by(|one, next| !uses_shell(one) && !uses_shell(next));
        groups.map(<[usize]>::to_vec).collect()
    }

    async fn make_call(&self, gate: Arc<Gate>, index: usize) {
        let DirectCall { tool, arguments } = &self.calls[index];
        let arguments = serde_json::value::to_raw_value(arguments).expect("a value is JSON");
        let result = gate.call_as(index as i64 + 1, tool.clone(), arguments).await;
        let answer = answer_for_model(result, &self.secrets, self.max_answer_bytes);
        self.answers.lock()[index] = Some(answer);
    }

    /// Returns an answer for each call, or `None` for one that the run did not get to.
    pub fn into_answers(self) -> Vec<Option<DirectAnswer>> {
        self.answers.into_inner()
    }
}

/// Writes a result as a model reads it best: text without quotes, and anything else as compact
/// JSON.
fn answer_for_model(
    result: Result<Json, CallError>,
    secrets: &Secrets,
    max_bytes: usize,
) -> DirectAnswer {
    // Masking comes before cutting, since a secret that was cut in two would not be found.
    let show = |text: &str| match secrets.mask(text).0 {
        masked if masked.len() <= max_bytes => masked,
        masked => format!(
            "{}\nwarning: the result was cut at {max_bytes} bytes. Ask for less.",
            clip(&masked, max_bytes)
        ),
    };
    let json = result.map_err(|error| show(&error.message))?;
    let json = plain_json(json.get());
    Ok(match parse_bounded(&json) {
        // An empty text keeps its quotes, since providers refuse a result with no content.
        Ok(value) if value != "" => show(&as_text(&value)),
        _ => show(&json),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(json: &str, max_bytes: usize) -> String {
        let mut secrets = Secrets::default();
        secrets.add("KEY", "plum-7731");
        let json = Json::from(serde_json::value::RawValue::from_string(json.into()).unwrap());
        answer_for_model(Ok(json), &secrets, max_bytes).unwrap()
    }

    #[test]
    fn an_answer_is_text_or_compact_json() {
        assert_eq!(shown(r#""a\nb""#, 99), "a\nb");
        assert_eq!(shown(r#"{ "b": [1, 2], "a": "\u00e9" }"#, 99), r#"{"b":[1,2],"a":"é"}"#);
        assert_eq!(shown(r#""""#, 99), r#""""#);
        assert_eq!(shown("[123456789012345678901234]", 99), "[123456789012345678901234]");
        assert_eq!(shown("123456789012345678901234", 99), "123456789012345678901234");
    }

    #[test]
    fn no_part_of_a_secret_is_left_where_an_answer_is_cut() {
        let answer = shown(r#""12345 plum-7731""#, 12);
        assert!(answer.starts_with("12345 [secre...\nwarning: the result was cut"), "{answer}");
    }
}
