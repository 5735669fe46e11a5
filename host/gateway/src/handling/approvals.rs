//! `/approve` and `/deny`, which name their question by its code.

use toolcell_agent::AgentError;
use toolcell_runtime::journal::Record;
use toolcell_runtime::{Answer, clip, history, plain_text};
use toolcell_store::archive::gateway::{ChatQuestion, QuestionKind};

use super::Request;
use crate::questions::CODE_LENGTH;
use crate::{codes, wording};

const MAX_LISTED: u32 = 10;
const MAX_REMARK_BYTES: usize = 500;

impl Request<'_> {
    /// Returns a line that lists the chat's open questions, or nothing if it has none.
    pub(super) async fn open_questions(&self) -> Result<String, AgentError> {
        let chat = self.reply_to.clone();
        let mut codes = Vec::new();
        for question in
            self.state.archive(move |archive| archive.open_questions(&chat, MAX_LISTED)).await?
        {
            // The question may have been answered on the command line.
            let record = self.state.executor().journal()?.load(&question.run_id).await;
            let is_open = record.is_ok_and(|record| match &question.digest {
                Some(digest) => record.open_question().is_some_and(|open| open.digest == *digest),
                None => !record.summary.is_applied,
            });
            codes.extend(is_open.then_some(question.code));
        }
        Ok(if codes.is_empty() {
            String::new()
        } else {
            format!("\nOpen here: {}.", codes.join(", "))
        })
    }

    pub(super) async fn answer(&self, typed: &str, answer: Answer) -> Result<(), AgentError> {
        let _turn = self.state.answering.lock().await;
        let (code, remark) = match codes::parse(typed, CODE_LENGTH) {
            Some(code) => (Some(code), ""),
            None => {
                let (first, rest) = typed.split_once(char::is_whitespace).unwrap_or_default();
                (codes::parse(first.trim_end_matches([',', ':']), CODE_LENGTH), rest.trim())
            }
        };
        let found =
            self.state.archive(move |archive| archive.open_question(&code.unwrap_or_default()));
        let Some(question) = found.await? else {
            return self.explain_missing_question(typed).await;
        };
        let by = match remark {
            "" => self.source(),
            // The model reads who has denied its call, and so the reason too.
            _ if answer == Answer::Deny => {
                format!("{} ({})", self.source(), plain_text(&clip(remark, MAX_REMARK_BYTES)))
            }
            _ => {
                let text = "Nothing was approved, since an approval takes no condition. Send only the code.";
                return self.reply(text).await;
            }
        };
        let code = question.code.clone();
        let verdict =
            format!("{} {code}.", if answer == Answer::Deny { "Denied" } else { "Approved" });
        let executor = self.state.executor();
        match question.kind {
            QuestionKind::Call => {
                // This is said first, so that it comes before the task's own answer.
                self.reply(&verdict).await?;
                let conversation = self
                    .state
                    .service
                    .conversation(question.conversation.as_deref().unwrap_or_default())
                    .await?;
                conversation.answer(answer, question.digest.as_deref(), &by).await?;
            }
            QuestionKind::DryRun if answer == Answer::Deny => {
                self.tell_both(&question, &format!("{verdict} Nothing was changed.")).await?;
            }
            QuestionKind::DryRun => {
                let record = executor.journal()?.load(&question.run_id).await;
                let mut text = verdict;
                // The run is applied already if a crash has made this command come again.
                if !record.is_ok_and(|record| record.summary.is_applied) {
                    text += &wording::applied(&executor.apply(&question.run_id).await?);
                }
                self.tell_both(&question, &text).await?;
            }
            QuestionKind::Job => {
                // The question is closed first, since the job may go on to ask about an equal call.
                self.close(&question).await?;
                // The run has the job's grants, so only its scheduler can tell whether they still hold.
                let (journal, digest) = (executor.journal()?, question.digest.as_deref());
                history::answer(
                    journal,
                    &question.run_id,
                    digest,
                    (answer, &by),
                    Record::check_resumable,
                )
                .await?;
                self.tell_both(&question, &verdict).await?;
            }
            QuestionKind::Undo => {
                // The question is closed first, since the undo may go on to ask about an equal call.
                self.close(&question).await?;
                executor.answer(&question.run_id, question.digest.as_deref(), answer, &by).await?;
                match answer {
                    Answer::Deny => self.reply(&verdict).await?,
                    _ => self.undo_run(&question.run_id, false).await?,
                }
            }
        }
        self.close(&question).await
    }

    async fn close(&self, question: &ChatQuestion) -> Result<(), AgentError> {
        let code = question.code.clone();
        self.state.archive(move |archive| archive.close_question(&code)).await
    }

    /// Tells the admin, and the chat that the question was for. If they are one, it is told once.
    async fn tell_both(&self, question: &ChatQuestion, text: &str) -> Result<(), AgentError> {
        let cause = format!("answer {} {}", question.run_id, question.code);
        self.state.send(&cause, &self.reply_to, text).await?;
        self.state.send(&cause, &question.asked_for, text).await
    }

    async fn explain_missing_question(&self, typed: &str) -> Result<(), AgentError> {
        let mut text = self.spell_commands(match typed {
            "" => "Name the question by its code, as in /approve CODE.",
            _ => "No open question has that code.",
        });
        text += &self.open_questions().await?;
        self.reply(&text).await
    }
}
