//! Takes back the writes of a run and its descendants, by the compensations of their tools.

use std::cmp::Reverse;
use std::sync::Arc;

use toolcell_core::Control;
use toolcell_protocol::{Json, WriteOutcome};

use super::UndoReport;
use crate::approval::Approver;
use crate::gate::{Gate, ModelCall, Suspension};
use crate::journal::{CallRecord, Record, Recorder, idempotency_key};
use crate::run::Executor;
use crate::tools::CallScope;
use crate::util::tags::exact_json;
use crate::util::{Secrets, parse_recorded};

/// A run that is claimed for an undo.
pub struct ClaimedRun {
    pub recorder: Arc<Recorder>,
    pub record: Record,
}

fn is_made(call: &CallRecord) -> bool {
    call.write_outcome() != WriteOutcome::NotMade
}

/// Returns the writes that the runs have made, starting with the last to end.
fn writes_of<'a>(
    runs: impl Iterator<Item = &'a ClaimedRun>,
) -> Vec<(&'a ClaimedRun, &'a CallRecord)> {
    let calls = runs.flat_map(|run| run.record.calls.iter().map(move |call| (run, call)));
    let mut writes =
        Vec::from_iter(calls.filter(|(_, call)| {
            call.number > 0 && call.scope == CallScope::Write && is_made(call)
        }));
    writes.sort_by_key(|(_, call)| Reverse((call.ended_at.unwrap_or(i64::MAX), call.number)));
    writes
}

impl Executor {
    /// Makes the compensation of each write that the runs have made. If the report is that of a dry
    /// run, it only lists them.
    pub(super) async fn compensate(
        &self,
        root: &ClaimedRun,
        descendants: &[ClaimedRun],
        secrets: &Secrets,
        approver: Option<Approver>,
        report: &mut UndoReport,
    ) {
        let mut grant = self.settings.grant.clone();
        // A compensation is the user's declaration, and need not be granted to scripts.
        grant.tools = grant.tools.unrestricted();
        grant.workspace.is_dry_run = false;
        grant.limits.max_tool_calls = u64::MAX;
        grant.limits.max_writes = u64::MAX;

        let describe = |tool: &str, arguments: &Json| {
            format!("{tool} {}", exact_json(&secrets.mask_json(arguments.get(), 300)))
        };
        for (run, call) in writes_of(descendants.iter().chain([root])) {
            let earlier = run.record.calls.iter().find(|other| other.number == -call.number);
            if earlier.is_some_and(|earlier| earlier.write_outcome() == WriteOutcome::Made) {
                continue;
            }
            let control = Control::new(grant.limits.timeout);
            let gate_of = |ClaimedRun { recorder, .. }: &ClaimedRun, parent| {
                let (run_id, recorder) = (&recorder.run_id, Some(recorder.clone()));
                let mut setup =
                    self.settings.gate_setup(run_id, &grant, &control, approver.clone(), recorder);
                setup.parent = parent;
                Gate::new(setup)
            };
            // A descendant's compensation is in its own record, and is asked about under the root.
            let root_gate = gate_of(root, None);
            let (gate, name) = match std::ptr::eq(run, root) {
                true => (root_gate.clone(), format!("call {}", call.number)),
                false => (
                    gate_of(run, Some(ModelCall::standing_for(root_gate.clone()))),
                    format!("call {} of run {}", call.number, run.recorder.run_id),
                ),
            };
            let made = async {
                if report.approval.is_some() {
                    return Err("a later write's compensation needs approval first".into());
                } else if earlier.is_some_and(|earlier| is_made(earlier) && !earlier.may_repeat) {
                    return Err("the outcome of its compensation is unknown".into());
                }
                let (tool, arguments) = compensation(&gate, call, &run.recorder.run_id).await?;
                let made = describe(&tool, &arguments);
                if report.dry_run {
                    return Ok(made);
                }
                tokio::select! {
                    result = gate.clone().call_as(-call.number, tool, arguments) => match result {
                        Err(error) if error.outcome != Some(WriteOutcome::Made) => {
                            Err(format!("{made} failed: {}", error.message))
                        }
                        _ => Ok(made.clone()),
                    },
                    _ = control.stopped() => Err(match root_gate.counts().suspension.or(gate.counts().suspension) {
                        Some(Suspension::Pending(question)) => {
                            report.approval = Some(question);
                            format!("{made} needs approval")
                        }
                        Some(Suspension::Failed(why)) => why,
                        None => format!("{made} got no answer in time"),
                    }),
                }
            };
            match made.await {
                Ok(made) => report.compensated.push(format!("{name}: {made}")),
                Err(why) => {
                    let write = describe(&call.tool, &call.arguments);
                    report.not_undone.push(format!("{name}, {write}: {why}"));
                }
            }
        }
    }
}

/// Returns the tool and the arguments of the call that compensates a write.
async fn compensation(
    gate: &Gate,
    call: &CallRecord,
    run_id: &str,
) -> Result<(String, Json), String> {
    if call.write_outcome() == WriteOutcome::Unknown {
        return Err("its outcome is unknown".into());
    }
    let catalog = gate.tools.with(&call.tool).await.map_err(|error| error.message)?;
    let tool = &catalog.admit(&call.tool).map_err(|_| "this host does not have that tool")?.tool;
    let declared = tool.effects.compensate.as_ref().ok_or("it declares no compensation")?;
    let parse = |json: &Json| parse_recorded(json.get());
    let key = idempotency_key(run_id, call.number);
    // A write can have been made although its result was lost.
    let result = call.outcome.iter().flatten().next().map(parse).transpose()?;
    let arguments =
        declared.arguments(&parse(&call.arguments)?, &tool.input_schema, result.as_ref(), &key)?;
    Ok((
        declared.tool.clone(),
        serde_json::value::RawValue::from_string(exact_json(&arguments)).expect("a value is JSON"),
    ))
}
