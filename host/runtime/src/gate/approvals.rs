//! Gets a call approved, by an earlier answer or by asking a person.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::{Map, Value};
use toolcell_core::Control;
use toolcell_protocol::{CallError, CallErrorKind, Json};

use super::{ActiveCall, Gate, Suspension};
use crate::approval;
use crate::approval::{Answer, Approver, Policy, Question};
use crate::journal::{Durability, Entry};
use crate::tools::{PreparedCall, arguments};
use crate::types::{JournalError, Slot};

/// How often the journal is checked for an answer from another process.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// An answer, and who gave it.
pub type GivenAnswer = (Answer, String);

/// The user's rules, who is asked about a call, and what has been answered.
pub struct Approvals {
    pub policy: Arc<Policy>,
    pub approver: Option<Approver>,
    pub timeout: Duration,
    pub slot: Option<Arc<Slot>>,
    /// Answers so far, by call digest. The lock is held while asking, so only one question is open
    /// at a time.
    pub answers: tokio::sync::Mutex<Vec<(String, GivenAnswer)>>,
    /// The workspace's folder, which is part of what an approval covers.
    pub workspace_name: Option<String>,
    /// Where shell commands run, which is part of what their approval covers.
    pub terminal_scope: Value,
    pub has_remote_workspace: bool,
}

/// Something that needs a person's approval.
pub struct ApprovalRequest {
    pub tool: String,
    /// The arguments are not masked yet. The gate masks them before anybody sees them.
    pub arguments: Value,
    pub reason: String,
    pub digest: String,
    pub stored_digest: Option<StoredDigest>,
}

/// The digest of a call's arguments as the script wrote them, under which a version 1 journal
/// stored its questions and approvals. It does not say where the call would run.
pub struct StoredDigest {
    digest: String,
    /// Whether an approval that another run got under this digest is sure to cover no more than was
    /// shown then.
    holds_across_runs: bool,
}

/// Who approved a request, and under which digest.
pub struct Approval {
    pub by: String,
    pub digest: String,
}

/// Who denied a request.
pub struct Denial {
    pub by: String,
}

impl Gate {
    /// Gets a tool call approved, and notes the approval in its record. If nobody answers, the
    /// future never completes.
    pub(super) async fn approve_call(
        &self,
        prepared: &mut PreparedCall,
        reason: String,
        call: &mut ActiveCall<'_>,
    ) -> Result<(), CallError> {
        if prepared.location.is_none() {
            prepared.location = self.locate(prepared).await?;
        }
        let tool = prepared.tool();
        // Any other tool does the same whichever sandbox its script runs in.
        let depends_on_sandbox =
            tool.uses_shell || (tool.uses_files && self.approvals.has_remote_workspace);
        let sandbox = depends_on_sandbox.then_some(&self.approvals.terminal_scope);
        let workspace_name = self.approvals.workspace_name.as_deref();
        let target = self.target_of(prepared)?;
        let with_target = |mut arguments: Value| {
            if let Some(fields) = arguments.as_object_mut() {
                fields.extend(target.clone());
            }
            arguments
        };
        let identity = with_target(prepared.identity());
        let request = ApprovalRequest {
            tool: tool.name.clone(),
            arguments: with_target(prepared.shown_arguments()),
            reason,
            digest: approval::digest(&tool.name, &identity, workspace_name, sandbox),
            stored_digest: (self.stored_digest(
                prepared,
                &call.record.arguments,
                depends_on_sandbox,
            ))
            .filter(|_| target.is_empty()),
        };
        let approval = self.get_approval(request).await.map_err(|Denial { by }| {
            CallError::new(CallErrorKind::Denied, format!("the call was denied by {by}"))
        })?;
        // The script may have gone on, and changed a link, while the question was open.
        if self.locate(prepared).await? != prepared.location {
            let message = "the call was not made: its path no longer leads where was approved";
            return Err(CallError::new(CallErrorKind::Denied, message));
        }
        if self.target_of(prepared)? != target {
            let message = "the call was not made: what it acts on has changed since it was shown";
            return Err(CallError::new(CallErrorKind::Denied, message));
        }
        call.record.approved_by = Some(approval.by);
        call.record.digest = Some(approval.digest);
        Ok(())
    }

    /// Returns what a call acts on at this moment, beyond what its arguments say.
    fn target_of(&self, call: &PreparedCall) -> Result<Map<String, Value>, CallError> {
        match call.tool().find_target.as_ref().zip(self.sandbox.state.as_ref()) {
            Some((find, state)) => find(state, &call.arguments).map_err(|error| *error.error),
            None => Ok(Map::new()),
        }
    }

    fn stored_digest(
        &self,
        prepared: &PreparedCall,
        as_written: &Json,
        depends_on_sandbox: bool,
    ) -> Option<StoredDigest> {
        // If the path passes a link, the same arguments may name another file than was approved.
        if prepared.location.as_ref().is_some_and(|path| path.named != path.real) {
            return None;
        }
        let (arguments, None) = arguments::check(&prepared.entry, as_written).ok()? else {
            return None;
        };
        Some(StoredDigest {
            digest: approval::digest(
                &prepared.tool().name,
                &arguments,
                self.approvals.workspace_name.as_deref(),
                None,
            ),
            // Wherever a command was approved, it can do no more than that in a confined sandbox.
            holds_across_runs: !depends_on_sandbox || self.is_confined,
        })
    }

    /// Finds an answer that was given before, or asks for one. If nobody answers, this suspends the
    /// run as pending and never returns.
    pub async fn get_approval(&self, request: ApprovalRequest) -> Result<Approval, Denial> {
        let Some(root) = self.ancestors().last() else {
            return self.get_own_approval(request).await;
        };
        // A resumed child has the approvals of the calls that it had not finished.
        let mut answers = tokio::task::unconstrained(self.approvals.answers.lock()).await;
        if let Some(at) = answers.iter().position(|(digest, _)| *digest == request.digest) {
            let (digest, (_, by)) = answers.remove(at);
            return Ok(Approval { by, digest });
        }
        drop(answers);
        self.ask_through(&root.gate, request).boxed().await
    }

    /// Asks a child's question as the root's own. Only the root can be resumed by a person, so it is
    /// the root that waits for the answer in the journal.
    async fn ask_through(&self, root: &Gate, request: ApprovalRequest) -> Result<Approval, Denial> {
        let clocks = self.ancestors().flat_map(|call| [&call.clock, &call.gate.control]);
        let _pauses = Vec::from_iter(clocks.chain([&self.control]).map(Control::pause));
        let parked = self.approvals.slot.as_ref().map(|slot| slot.park());
        // The child's replay must lead to the same question, even after a crash.
        drop(self.log.flush(Durability::Committed));
        let approval = root.get_own_approval(request).await;
        // An answer for one call must be stored as used up before that call is made.
        if let Err(error) = root.log.flush(Durability::Committed).await {
            return self.suspend(Suspension::Failed(error.to_string())).await;
        }
        if let Some(parked) = parked {
            parked.resume().await;
        }
        approval
    }

    async fn get_own_approval(&self, request: ApprovalRequest) -> Result<Approval, Denial> {
        // The lock is fair, so questions are asked one at a time, in the order issued.
        let mut answers = tokio::task::unconstrained(self.approvals.answers.lock()).await;
        let stored_digest = request.stored_digest.as_ref().map(|stored| &stored.digest);
        let is_for_request = |(digest, _): &(String, GivenAnswer)| {
            *digest == request.digest || Some(digest) == stored_digest
        };
        let (digest, (answer, by)) = match answers.iter().position(is_for_request) {
            Some(at) => answers.remove(at),
            None => {
                let question = Question {
                    run_id: self.log.run_id.clone(),
                    tool: request.tool,
                    arguments: self.secrets.mask_value(request.arguments),
                    reason: self.secrets.mask(&request.reason).0,
                    digest: request.digest,
                };
                let stored_digest = request.stored_digest.filter(|stored| stored.holds_across_runs);
                match self.ask(&question, stored_digest).await {
                    Ok(Some(given)) => (question.digest, given),
                    Ok(None) => return self.suspend(Suspension::Pending(question)).await,
                    Err(error) => return self.suspend(Suspension::Failed(error.to_string())).await,
                }
            }
        };
        if answer == Answer::Once {
            self.log.note(Entry::Settled(digest.clone()));
        } else {
            answers.push((digest.clone(), (answer, by.clone())));
        }
        if answer == Answer::Deny {
            return Err(Denial { by });
        }
        Ok(Approval { by, digest })
    }

    async fn ask(
        &self,
        question: &Question,
        stored_digest: Option<StoredDigest>,
    ) -> Result<Option<GivenAnswer>, JournalError> {
        let Question { run_id, digest, .. } = question;
        let journal = self.log.recorder.as_ref().map(|recorder| &recorder.journal);
        let recorded = async || match journal {
            Some(journal) => journal.answer_to(run_id, digest).await,
            None => Ok(None),
        };
        // An answer that was used up must be gone before the journal is asked.
        self.log.flush(Durability::Committed).await?;
        if let Some(given) = recorded().await? {
            return Ok(Some(given));
        }
        if let Some((journal, stored)) = journal.zip(stored_digest)
            && let Some(given) = journal.answer_to(run_id, &stored.digest).await?
        {
            if given.0 == Answer::Once {
                self.log.note(Entry::Settled(stored.digest));
            }
            return Ok(Some(given));
        }
        self.log.note(Entry::Asked(question.clone()));
        self.log.flush(Durability::Synced).await?;
        let mut open = OpenQuestion { gate: self, digest: Some(digest) };

        let mut given = None;
        let _pause = self.approvals.approver.as_ref().map(|_| self.control.pause());
        let mut parked = None;
        if let Some(approver) = &self.approvals.approver {
            parked = self.approvals.slot.as_ref().map(|slot| slot.park());
            let elsewhere = async {
                while recorded().await.is_ok_and(|given| given.is_none()) {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            };
            let answer = tokio::select! {
                answer = (approver.ask)(question.clone()) => answer,
                () = elsewhere => Answer::Later,
                () = tokio::time::sleep(self.approvals.timeout) => Answer::Later,
            };
            given = Some((answer, approver.name.clone())).filter(|_| answer != Answer::Later);
        }
        open.digest = None;
        if let (Some(journal), Some((answer, by))) = (journal, &given) {
            journal.answer(run_id, digest, *answer, by).await?;
        }
        // Another process may have answered first, and the answer that the journal has is the one
        // that counts.
        let given = recorded().await?.or(given);
        // Without an answer the run is about to stop, and needs no slot for that.
        if let Some(parked) = parked.filter(|_| given.is_some()) {
            parked.resume().await;
        }
        Ok(given)
    }
}

/// Withdraws the question of a call that the script has given up.
struct OpenQuestion<'a> {
    gate: &'a Gate,
    digest: Option<&'a String>,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        if let Some(digest) = self.digest.filter(|_| self.gate.control.reason().is_none()) {
            self.gate.log.note(Entry::Settled(digest.clone()));
            drop(self.gate.log.flush(Durability::Committed));
        }
    }
}
