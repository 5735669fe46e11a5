//! Getting a call approved.

use std::time::Duration;

use serde_json::Value;
use toolcell_protocol::{CallError, CallErrorKind};

use super::{Gate, Hold, Underway};
use crate::journal::{Entry, JournalError, Urgency};
use crate::{Answer, Question, approval};

/// How often the journal is checked for an answer from another process.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub type Given = (Answer, String);

impl Gate {
    /// Never answers if nobody does.
    pub(super) async fn get_consent(
        &self,
        call: &mut Underway<'_>,
        tool: &str,
        arguments: &Value,
        reason: String,
    ) -> Result<(), CallError> {
        let tool = tool.to_owned();
        let digest = approval::digest(&tool, arguments, self.place.as_deref());
        // One question at a time, in the order issued.
        let mut answers = tokio::task::unconstrained(self.answers.lock()).await;
        let (answer, by) = match answers.iter().position(|(known, _)| *known == digest) {
            Some(at) => answers.remove(at).1,
            None => {
                let arguments = self.secrets.mask_value(arguments.clone());
                let reason = self.secrets.mask(&reason).0;
                let question = Question {
                    run_id: self.run_id.clone(),
                    tool,
                    arguments,
                    reason,
                    digest: digest.clone(),
                };
                match self.ask(&question).await {
                    Ok(Some(given)) => given,
                    Ok(None) => return self.hold(Hold::Pending(question)).await,
                    Err(error) => return self.hold(Hold::Failed(error.to_string())).await,
                }
            }
        };
        if answer == Answer::Once {
            self.note(Entry::Settled(digest.clone()));
        } else {
            answers.push((digest.clone(), (answer, by.clone())));
        }
        if answer == Answer::Deny {
            return Err(CallError::new(
                CallErrorKind::Denied,
                format!("the call was denied by {by}"),
            ));
        }
        (call.record.approved_by, call.record.digest) = (Some(by), Some(digest));
        Ok(())
    }

    async fn ask(&self, question: &Question) -> Result<Option<Given>, JournalError> {
        let Question { run_id, digest, .. } = question;
        let journal = self.recorder.as_ref().map(|recorder| &recorder.journal);
        let recorded = async || match journal {
            Some(journal) => journal.answer_to(run_id, digest).await,
            None => Ok(None),
        };
        // An answer that was used up must be gone before the journal is asked.
        self.flush(Urgency::Committed).await?;
        if let Some(given) = recorded().await? {
            return Ok(Some(given));
        }
        self.note(Entry::Asked(question.clone()));
        self.flush(Urgency::Synced).await?;
        let mut open = OpenQuestion { gate: self, digest: Some(digest) };

        let mut given = None;
        if let Some(approver) = &self.approver {
            let _pause = self.control.pause();
            let elsewhere = async {
                while recorded().await.is_ok_and(|given| given.is_none()) {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            };
            let answer = tokio::select! {
                answer = (approver.ask)(question.clone()) => answer,
                () = elsewhere => Answer::Later,
                () = tokio::time::sleep(self.approval_timeout) => Answer::Later,
            };
            given = Some((answer, approver.name.clone())).filter(|_| answer != Answer::Later);
        }
        open.digest = None;
        if let (Some(journal), Some((answer, by))) = (journal, &given) {
            journal.answer(run_id, digest, *answer, by).await?;
        }
        // The first answer stands.
        Ok(recorded().await?.or(given))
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
            self.gate.note(Entry::Settled(digest.clone()));
            drop(self.gate.flush(Urgency::Committed));
        }
    }
}
