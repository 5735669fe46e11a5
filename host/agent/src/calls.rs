//! Makes a turn's calls, each of which gets exactly one result.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_util::sync::CancellationToken;
use toolcell_runtime::ResultInternals;
use toolcell_runtime::ScriptInternals;
use toolcell_runtime::journal::CallScope;
use toolcell_runtime::{Executor, RunResult, Script, Status, clip};

use crate::offered_tools::{Action, OfferedTools};
use crate::{Outcome, ToolCall};

const RELAY: &str = include_str!("relay.py");
/// So that the sandbox cuts no secret in two within what the model is shown.
const MASK_MARGIN: usize = 16 << 10;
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
    /// Those that the conversation has used.
    pub sessions: &'a mut BTreeSet<String>,
}

impl Caller<'_> {
    /// Direct calls in a row overlap, as gathered ones do. Scripts run in turn.
    pub async fn make(&mut self, calls: &[ToolCall]) -> Vec<CallResult> {
        let mut made = Vec::new();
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
                    made.push(CallResult::failure("not run, since the user interrupted"))
                }
                _ if self.outcome.approval.is_some() => {
                    made.push(CallResult::failure("not run, since an earlier call needs approval"))
                }
                Action::Refuse(why) => made.push(CallResult::failure(why)),
                Action::Search(query) => made.push(self.search(&query)),
                Action::Script(request) => made.push(self.script(request).await),
                Action::Direct(name, arguments) => {
                    let mut batch = vec![(name, arguments)];
                    while let Some(Action::Direct(name, arguments)) =
                        actions.next_if(|it| matches!(it, Action::Direct(..)))
                    {
                        batch.push((name, arguments));
                    }
                    made.extend(self.direct(&batch).await);
                }
            }
        }
        made
    }

    fn search(&self, query: &str) -> CallResult {
        let hits = self.executor.settings.grant.tools.now().search(query, MAX_HITS);
        let hits = hits.iter().map(|it| json!({"name": it.name, "description": it.description, "parameters": it.input_schema}));
        CallResult {
            text: self.executor.settings.secrets.mask(&Value::from_iter(hits).to_string()).0,
            has_failed: false,
        }
    }

    /// Kept apart from other conversations', and from the relay's, which has more rights.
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
        self.outcome.scripts += 1;
        let result = match self.executor.script_from_model(request.into()) {
            Ok(script) => self.run(script).await,
            Err(error) => error.to_result(),
        };
        let text = Some(result.for_model()).filter(|text| !text.is_empty());
        CallResult {
            text: text.unwrap_or("(no output)".into()),
            has_failed: result.status != Status::Success,
        }
    }

    async fn direct(&mut self, calls: &[(String, Value)]) -> Vec<CallResult> {
        let settings = &self.executor.settings;
        let (max_bytes, workspace) =
            (settings.grant.limits.max_output_bytes, &settings.grant.workspace);
        let mut script =
            Script::new(RELAY).relay().name("direct calls").input(json!(calls).to_string());
        // The next turn should find its files and shell again. Otherwise a fresh run can be resumed.
        if workspace.is_private()
            || workspace.is_dry_run
            || self.executor.backend.capabilities().has_shell
        {
            script = script.session(self.session("/direct"));
        }
        let (writer, reader) = tokio::io::duplex(64 << 10);
        let script = script
            .args([max_bytes.saturating_add(MASK_MARGIN).to_string()])
            .stream_to(writer, tokio::io::sink());
        let mut made = Vec::from_iter(calls.iter().map(|_| None));
        let read = async {
            let mut lines = BufReader::new(reader).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                if let Some((index, it)) = relayed(&line, max_bytes)
                    && let Some(slot) = made.get_mut(index)
                {
                    *slot = Some(it);
                }
            }
        };
        let (mut result, ()) = tokio::join!(self.run(script), read);
        // What is left is about the run, and holds for every call that has no result.
        (result.output, result.stdout_truncated) = (String::new(), false);
        let is_said_already = |line: &&str| line.contains("tool calls failed and");
        result.warning = result
            .warning
            .map(|all| Vec::from_iter(all.lines().filter(|it| !is_said_already(it))).join("\n"))
            .filter(|it| !it.is_empty());
        result.hint = result.hint.filter(|_| result.status != Status::Success);
        let notes = result.for_model();
        let is_whole = made.iter().all(Option::is_some);
        let mut made = Vec::from_iter(made.into_iter().map(|it| {
            it.unwrap_or_else(|| CallResult {
                text: format!("This call has no result. {notes}"),
                has_failed: true,
            })
        }));
        if let Some(last) = made.last_mut().filter(|_| is_whole && !notes.is_empty()) {
            last.text += &format!("\n{notes}");
        }
        made
    }

    async fn run(&mut self, script: Script) -> RunResult {
        let executed =
            self.executor.execute(script.interrupt_on(self.stop.clone().cancelled_owned())).await;
        let result = executed.unwrap_or_else(|error| error.to_result());
        self.outcome.tool_calls += result.tool_calls_made;
        self.outcome.approval.clone_from(&result.approval);
        if result.preview.is_none() && result.writes_made() + result.receipt.files_changed > 0 {
            let effects = side_effects(self.executor, &result).await;
            self.outcome
                .side_effects
                .extend(effects.into_iter().map(|it| format!("run {}: {it}", result.run_id)));
        }
        result
    }
}

fn relayed(line: &str, max_bytes: usize) -> Option<(usize, CallResult)> {
    let (index, rest) = line.split_once(' ')?;
    let (worked, json) = rest.split_once(' ')?;
    let mut text = serde_json::from_str::<String>(json)
        .ok()
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| json.into());
    if text.len() > max_bytes {
        text = format!(
            "{}\nwarning: the result was cut at {max_bytes} bytes. Ask for less.",
            clip(&text, max_bytes)
        );
    }
    Some((
        index.parse().ok()?,
        if worked == "1" {
            CallResult { text, has_failed: false }
        } else {
            CallResult::failure(text)
        },
    ))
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
