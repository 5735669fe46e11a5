//! Makes the calls of the model's last reply, each of which gets exactly one result.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use toolcell_runtime::{
    DirectCall, Recovery, ResultInternals, RunResult, Script, ScriptInternals, Status,
};
use toolcell_store::archive::TaskState;

use super::child_report::ChildReport;
use super::results::{self, CallResult};
use super::stop::{EarlyEnd, StopCause};
use super::{Work, session_name};
use crate::events::{Event, OutputEvents, Trace};
use crate::offered_tools::Action;
use crate::run_scope::RunScope;
use crate::{Ending, Message, ToolCall};

const MAX_HITS: usize = 5;
/// How often the journal is asked again about a run that another process is at work on.
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// What is known of the calls that have no result yet.
#[derive(Clone, Copy, PartialEq)]
pub enum Calls {
    /// The model has just made them.
    New,
    /// They were made before the task stopped. Each is taken up where the journal says it was.
    ToResume,
    /// They were made by a task that does not go on. Each gets what the journal has, and none runs.
    ToClose,
}

fn is_script(call: &ToolCall) -> bool {
    call.tool == "execute_code"
}

impl Work {
    /// Gives each call of a reply an id of its own, and the id of the run that is to make it. Direct
    /// calls in a row are one run, and may overlap.
    pub(super) fn assign_ids(&self, reply: &mut Message) {
        let Message::Assistant { calls, .. } = reply else { return };
        let earlier = self.history.messages.iter().flat_map(Message::calls);
        let mut taken = HashSet::<_>::from_iter(earlier.map(|call| call.id.clone()));
        let new_run = || uuid::Uuid::now_v7().to_string();
        let mut direct_run = None;
        for (index, call) in calls.iter_mut().enumerate() {
            // Local servers reuse ids, and a result must name exactly one call.
            if call.id.is_empty() || !taken.insert(call.id.clone()) {
                call.id = format!("toolcell_{}_{index}", self.history.messages.len());
            }
            let action = self.tools.action(call);
            direct_run = direct_run.filter(|_| matches!(action, Action::Direct(..)));
            call.run_id = match action {
                Action::Script(_) => Some(new_run()),
                Action::Direct(..) => Some(direct_run.get_or_insert_with(new_run).clone()),
                Action::Search(_) | Action::Refuse(_) => None,
            };
        }
    }

    /// Gets a result for each call that has none, and stores those of each run as it ends.
    pub(super) async fn answer_calls(&mut self, known: Calls) -> Result<(), EarlyEnd> {
        let unanswered = self.history.unanswered().to_vec();
        let mut has_changed_something = false;
        let mut has_worked = false;
        for calls in
            unanswered.chunk_by(|one, next| one.run_id.is_some() && one.run_id == next.run_id)
        {
            let nodes =
                Vec::from_iter(calls.iter().zip(1..).map(|(call, number)| match &call.run_id {
                    Some(run_id) => self.trace.call(run_id, (!is_script(call)).then_some(number)),
                    None => self.trace.step(),
                }));
            for (ToolCall { tool, arguments, run_id, .. }, node) in
                calls.iter().cloned().zip(&nodes)
            {
                if known != Calls::ToClose {
                    node.emit(Event::Call { tool, arguments, run_id });
                }
            }
            let started = Instant::now();
            let effects_before = self.outcome.side_effects.len();
            let results = match known {
                Calls::New => self.make(calls, &nodes[0]).await?,
                _ => self.recover(calls, &nodes[0], known).await?,
            };
            has_changed_something |= self.outcome.side_effects.len() > effects_before;
            has_worked |= results.iter().any(|result| !result.has_failed);

            let answers = calls.iter().zip(results.clone());
            let answers = answers
                .map(|(call, result)| call.answered(result.text, result.has_failed, result.images));
            self.history.append(answers.collect()).await?;
            let seconds = started.elapsed().as_secs_f64();
            for ((call, result), node) in calls.iter().cloned().zip(results).zip(nodes) {
                let ToolCall { tool, run_id, .. } = call;
                let CallResult { text, has_failed, .. } = result;
                node.emit(Event::Result { tool, text, has_failed, run_id, seconds });
            }
        }
        self.turns_since_change = match has_changed_something && has_worked {
            true => 1,
            false => self.turns_since_change + 1,
        };
        self.outcome.approval.as_ref().map_or(Ok(()), |question| {
            let end = EarlyEnd::new(Ending::PendingApproval, question.describe());
            Err(EarlyEnd { state: TaskState::Done, ..end })
        })
    }

    /// Makes one call, or the direct calls of one run.
    async fn make(
        &mut self,
        calls: &[ToolCall],
        node: &Trace,
    ) -> Result<Vec<CallResult>, EarlyEnd> {
        let all = |result| Ok(vec![result; calls.len()]);
        match self.stop.cause() {
            Some(StopCause::Suspended) => return Err(StopCause::Suspended.into()),
            Some(StopCause::TimedOut) => {
                return all(CallResult::failure("not run, since the time ran out"));
            }
            Some(StopCause::Cancelled) => {
                return all(CallResult::failure("not run, since the user interrupted"));
            }
            None if self.outcome.approval.is_some() => {
                return all(CallResult::failure("not run, since an earlier call needs approval"));
            }
            None => {}
        }
        let executor = &self.agent.executor;
        let id = &self.history.header.id;
        let mut direct_calls = Vec::new();
        let mut script = None;
        for call in calls {
            match self.tools.action(call) {
                Action::Refuse(why) => return all(CallResult::failure(why)),
                Action::Search(query) => return all(self.search(&query)),
                Action::Direct(tool, arguments) => {
                    direct_calls.push(DirectCall { tool, arguments })
                }
                Action::Script(mut request) => {
                    for field in ["session", "fork_from"] {
                        if let Some(Value::String(name)) =
                            request.get_mut(field).filter(|name| *name != "")
                        {
                            *name = session_name(id, Some(name));
                        }
                    }
                    self.outcome.scripts += 1;
                    match executor.script_from_model(request.into()) {
                        Ok(requested) => script = Some(requested),
                        Err(error) => {
                            return all(results::of_script(&self.agent, &error.to_result()));
                        }
                    }
                }
            }
        }
        let Some(run_id) = calls[0].run_id.clone() else {
            return all(CallResult::failure(
                "not run, since the tools have changed; call it again",
            ));
        };
        let script = script
            .unwrap_or_else(|| executor.direct_script(&direct_calls, || session_name(id, None)));
        let script =
            script.with_id(run_id).within(&self.grant.restrictions).conversation(id.clone());
        self.run(script, calls, node).await
    }

    /// Takes up calls that were made before the task stopped, so that none is made twice.
    async fn recover(
        &mut self,
        calls: &[ToolCall],
        node: &Trace,
        known: Calls,
    ) -> Result<Vec<CallResult>, EarlyEnd> {
        let lost = "the host stopped during this call, so it may or may not have taken effect";
        let all = |result| Ok(vec![result; calls.len()]);
        let Some(run_id) = &calls[0].run_id else {
            // Such a call needs no run, unless release 0.1.0 stored it, which kept no ids of runs.
            return match known {
                Calls::ToResume => self.make(calls, node).await,
                _ => all(CallResult::failure(lost)),
            };
        };
        let executor = self.agent.executor.clone();
        let (why, last_result) = loop {
            break match executor.recover(run_id, self.task.at).await {
                Ok(Recovery::Busy) => {
                    self.stop.unless_stopped(tokio::time::sleep(BUSY_POLL_INTERVAL)).await?;
                    continue;
                }
                Ok(Recovery::NeverStarted) if known == Calls::ToResume => {
                    return self.make(calls, node).await;
                }
                Ok(Recovery::NeverStarted) => {
                    return all(CallResult::failure(
                        "not run, since the work had stopped before it",
                    ));
                }
                Ok(Recovery::Ended(result)) => {
                    self.outcome.scripts += u32::from(is_script(&calls[0]));
                    return Ok(self.results_of(*result, calls).await);
                }
                Ok(Recovery::Resumable { script, .. }) if known == Calls::ToResume => {
                    self.outcome.scripts += u32::from(is_script(&calls[0]));
                    let results = self.run(*script, calls, node).await?;
                    self.note_if_stuck(run_id, &results[0]).await;
                    return Ok(results);
                }
                Ok(Recovery::Resumable { last_result, .. }) => (String::new(), last_result),
                Ok(Recovery::Stuck { why, last_result }) => (format!("\n{why}"), last_result),
                Err(error) => (format!("\n{error}"), None),
            };
        };
        let effects = executor.side_effects(run_id).await;
        let mut results = match last_result {
            Some(result) => self.results_of(*result, calls).await,
            None => {
                self.outcome.side_effects.extend(effects.clone());
                let children = ChildReport::after_stop(&self.agent, run_id).await?;
                let mut results = vec![CallResult::failure(lost); calls.len()];
                results[0].text += &children;
                results
            }
        };
        results[0].text += &why;
        if !effects.is_empty() {
            let listed = toolcell_runtime::clip(&effects.join("\n"), 4000).into_owned();
            results[0].text += &format!("\nThe journal has these side effects of it:\n{listed}");
        }
        Ok(results)
    }

    /// Adds to the outcome that an approved run could not go on, as when a file had changed. Otherwise
    /// only the model would know, and whoever approved it would take it for done.
    async fn note_if_stuck(&mut self, run_id: &str, result: &CallResult) {
        let Ok(journal) = self.agent.executor.journal() else { return };
        if result.has_failed
            && journal
                .load(run_id)
                .await
                .is_ok_and(|run| run.summary.status == Some(Status::PendingApproval))
        {
            let why = toolcell_runtime::clip(result.text.trim().trim_start_matches("error: "), 500);
            self.outcome.unfinished.push(format!("what was approved could not be done: {why}"));
        }
    }

    fn search(&self, query: &str) -> CallResult {
        let hits = self.grant.runs.tools.now().search(query, MAX_HITS);
        let hits = hits.iter().map(|hit| {
            json!({"name": hit.name, "description": hit.description, "parameters": hit.input_schema})
        });
        let secrets = &self.agent.executor.settings.secrets;
        CallResult::new(secrets.mask(&Value::from_iter(hits).to_string()).0, false)
    }

    /// Runs a script for these calls. If the run is left to go on later, the calls get no result.
    async fn run(
        &mut self,
        mut script: Script,
        calls: &[ToolCall],
        node: &Trace,
    ) -> Result<Vec<CallResult>, EarlyEnd> {
        if let Some(parent) = &self.parent_call {
            script = script.child_of(parent);
        } else if let Some(slots) = self.agent.slots.get() {
            script = script.slots(slots.clone());
        }
        if is_script(&calls[0]) && self.trace.has_reader() {
            let stream = |is_stderr| OutputEvents::new(node.clone(), is_stderr);
            script = script.stream_to(stream(false), stream(true));
        }
        let script = script
            .approver(self.approver.clone())
            .context(RunScope::context(&self.agent, &self.trace, &self.options))
            .interrupt_on(self.stop.token.clone().cancelled_owned());
        let executed = self.agent.executor.execute(script).await;
        let result = executed.unwrap_or_else(|error| error.to_result());

        // The runtime stops a child's run along with its parent's, before the child's task is told.
        let is_suspended = match self.stop.cause() {
            Some(cause) => cause == StopCause::Suspended,
            None => self.parent_call.is_some(),
        };
        let early_end = match &result.approval {
            Some(question) => {
                node.emit(Event::ApprovalRequested(question.clone()));
                self.outcome.approval = Some(question.clone());
                // Without a journal the run can never go on, so the model gets its result now.
                if self.agent.executor.journal().is_err() {
                    return Ok(self.results_of(result, calls).await);
                }
                EarlyEnd::new(Ending::PendingApproval, question.describe())
            }
            None if is_suspended && result.status == Status::Interrupted => {
                StopCause::Suspended.into()
            }
            None => return Ok(self.results_of(result, calls).await),
        };
        self.count(&result).await;
        Err(early_end)
    }

    /// Adds a run's calls and side effects to the outcome.
    pub(super) async fn count(&mut self, result: &RunResult) {
        self.outcome.tool_calls += result.tool_calls_made;
        if result.may_have_effects() {
            self.outcome.side_effects.extend(self.agent.executor.side_effects_of(result).await);
        }
    }

    async fn results_of(&mut self, result: RunResult, calls: &[ToolCall]) -> Vec<CallResult> {
        self.count(&result).await;
        let children = match result.status {
            Status::Success => String::new(),
            _ => ChildReport::after_stop(&self.agent, &result.run_id).await.unwrap_or_default(),
        };
        let mut results = match is_script(&calls[0]) {
            true => vec![results::of_script(&self.agent, &result)],
            false => results::of_direct_calls(result, calls.len()),
        };
        results[calls.len() - 1].text += &children;
        // The model knows its sessions only by the names that it gave them.
        let prefix = session_name(&self.history.header.id, Some(""));
        for result in results.iter_mut().filter(|result| result.has_failed) {
            result.text = result.text.replace(&prefix, "");
        }
        results
    }
}
