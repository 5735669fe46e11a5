//! Makes a turn's calls, each of which gets exactly one result.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;
use toolcell_runtime::{
    CallScope, DirectCall, Executor, ResultInternals, RunResult, Script, Status,
};

use crate::offered_tools::{Action, OfferedTools};
use crate::{Outcome, ToolCall};

const MAX_HITS: usize = 5;
const MAX_EFFECT_BYTES: usize = 200;

pub struct CallResult {
    pub text: String,
    pub has_failed: bool,
}

impl CallResult {
    pub fn failure(why: impl std::fmt::Display) -> Self {
        Self { text: format!("error: {why}"), has_failed: true }
    }
}

pub struct Caller<'a> {
    pub executor: &'a Executor,
    pub offered_tools: &'a OfferedTools,
    pub stop: &'a CancellationToken,
    pub outcome: &'a mut Outcome,
    /// The sessions that the conversation has used, which end when it is closed.
    pub sessions: &'a mut BTreeSet<String>,
}

impl Caller<'_> {
    /// Makes the calls in order, except that direct calls in a row are one run, and may overlap.
    pub async fn make(&mut self, calls: &[ToolCall]) -> Vec<CallResult> {
        let mut results = Vec::new();
        let offered_tools = self.offered_tools;
        let mut actions = calls
            .iter()
            .map(|call| offered_tools.action(call))
            .collect::<Vec<_>>()
            .into_iter()
            .peekable();
        while let Some(action) = actions.next() {
            match action {
                _ if self.stop.is_cancelled() => {
                    results.push(CallResult::failure("not run, since the user interrupted"))
                }
                _ if self.outcome.approval.is_some() => results
                    .push(CallResult::failure("not run, since an earlier call needs approval")),
                Action::Refuse(why) => results.push(CallResult::failure(why)),
                Action::Search(query) => results.push(self.search(&query)),
                Action::Script(request) => results.push(self.script(request).await),
                Action::Direct(name, arguments) => {
                    let mut batch = vec![DirectCall { tool: name, arguments }];
                    while let Some(Action::Direct(name, arguments)) =
                        actions.next_if(|next| matches!(next, Action::Direct(..)))
                    {
                        batch.push(DirectCall { tool: name, arguments });
                    }
                    results.extend(self.direct(&batch).await);
                }
            }
        }
        results
    }

    fn search(&self, query: &str) -> CallResult {
        let hits = self.executor.settings.grant.tools.now().search(query, MAX_HITS);
        let hits = hits.iter().map(|hit| json!({"name": hit.name, "description": hit.description, "parameters": hit.input_schema}));
        CallResult {
            text: self.executor.settings.secrets.mask(&Value::from_iter(hits).to_string()).0,
            has_failed: false,
        }
    }

    /// Returns the full name of a session, which keeps it apart from those of other conversations.
    fn session(&mut self, name: &str) -> String {
        let id = &self.outcome.conversation_id;
        let name = format!("{}{name}", &id[id.len().saturating_sub(12)..]);
        self.sessions.insert(name.clone());
        name
    }

    async fn script(&mut self, mut request: Map<String, Value>) -> CallResult {
        if let Some(Value::String(name)) = request.get_mut("session").filter(|name| *name != "") {
            *name = self.session(&format!(":{name}"));
        }
        if let Some(Value::String(name)) = request.get_mut("fork_from").filter(|name| *name != "") {
            *name = self.session(&format!(":{name}"));
        }
        self.outcome.scripts += 1;
        let result = match self.executor.script_from_model(request.into()) {
            Ok(script) => self.run(script).await,
            Err(error) => error.to_result(),
        };
        let mut text = result.for_model();
        if !result.images.is_empty() {
            text += &format!(
                "\nYou cannot see images here. The user gets them with `toolcell runs files {} --out DIR`.",
                result.run_id
            );
        }
        let text = Some(text).filter(|text| !text.is_empty());
        CallResult {
            text: text.unwrap_or("(no output)".into()),
            has_failed: result.status != Status::Success,
        }
    }

    /// Makes calls that the model made directly, as one run.
    async fn direct(&mut self, calls: &[DirectCall]) -> Vec<CallResult> {
        let executor = self.executor;
        let script = executor.direct_script(calls, || self.session("/direct"));
        let mut run = self.run(script).await;
        let mut answers = run.take_direct_answers();
        answers.resize(calls.len(), None);

        // The run's output repeats the answers. The rest of its text is about the run as a whole.
        run.output.clear();
        run.hint = run.hint.filter(|_| run.status != Status::Success);
        let notes = run.for_model();
        let has_every_answer = answers.iter().all(Option::is_some);
        let mut results = Vec::from_iter(answers.into_iter().map(|answer| match answer {
            Some(Ok(text)) => CallResult { text, has_failed: false },
            Some(Err(why)) => CallResult::failure(why),
            None => {
                CallResult { text: format!("This call has no result. {notes}"), has_failed: true }
            }
        }));
        if has_every_answer
            && !notes.is_empty()
            && let Some(last) = results.last_mut()
        {
            last.text += &format!("\n{notes}");
        }
        results
    }

    async fn run(&mut self, script: Script) -> RunResult {
        let executed =
            self.executor.execute(script.interrupt_on(self.stop.clone().cancelled_owned())).await;
        let result = executed.unwrap_or_else(|error| error.to_result());
        self.outcome.tool_calls += result.tool_calls_made;
        self.outcome.approval.clone_from(&result.approval);
        if result.preview.is_none() && result.writes_made() + result.receipt.files_changed > 0 {
            let effects = side_effects(self.executor, &result).await;
            self.outcome.side_effects.extend(
                effects.into_iter().map(|effect| format!("run {}: {effect}", result.run_id)),
            );
        }
        result
    }
}

async fn side_effects(executor: &Executor, result: &RunResult) -> Vec<String> {
    let shown = executor.show(&result.run_id, MAX_EFFECT_BYTES).await;
    let Some(run) = shown.ok().and_then(|run| run.details) else {
        return vec![format!(
            "{} writes and {} changed files, which are not in the journal",
            result.writes_made(),
            result.receipt.files_changed
        )];
    };
    let writes = run.calls.iter().filter(|call| {
        call.effect == CallScope::Write && !["not_started", "refused"].contains(&call.state)
    });
    let mut lines = Vec::from_iter(
        writes.map(|call| format!("{} {} ({})", call.tool, call.arguments, call.state)),
    );
    lines.extend(run.files.iter().map(|path| format!("changed {path}")));
    if run.files.is_empty()
        && result.receipt.files_changed > 0
        && executor.settings.why_no_undo(&executor.settings.grant).is_some()
    {
        lines.push(format!("changed {} files", result.receipt.files_changed));
    }
    lines
}
