//! What chats have been asked to approve.

use serde::{Deserialize, Serialize};

use crate::archive::deliveries::Destination;
use crate::archive::{Archive, Result};
use crate::columns::{Json, VariantName};
use crate::sql::{self, Row};

/// The task of a call's question may ask about the very same call again, with the same digest. Only
/// the outcome tells the two questions apart.
const OPEN_QUESTIONS: &str = "SELECT code, kind, conversation, outcome, run_id, digest, asked_for
    FROM gateway_questions q WHERE NOT is_closed AND (outcome IS NULL OR EXISTS (
        SELECT 1 FROM outbox asked JOIN inbox ON inbox.id = asked.task
        WHERE asked.id = q.outcome AND state = 'pending_approval'
        AND asked.id = (SELECT max(id) FROM outbox WHERE task = inbox.id)))";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuestionKind {
    /// A task waits for the answer.
    Call,
    /// Approving applies the changes of a dry run.
    DryRun,
    /// An undo has stopped before a compensation.
    Undo,
    /// A job's run waits for the answer, and its scheduler goes on with it.
    Job,
}

#[derive(Clone)]
pub struct ChatQuestion {
    pub code: String,
    pub kind: QuestionKind,
    /// The conversation that waits for the answer. Only the question about a call has one.
    pub conversation: Option<String>,
    /// The number of the outcome with which a task has asked about a call.
    pub outcome: Option<i64>,
    pub run_id: String,
    pub digest: Option<String>,
    /// The chat whose request has led to the question.
    pub asked_for: Destination,
}

fn read_question(row: &Row<'_>) -> sql::Result<ChatQuestion> {
    let (code, VariantName(kind), conversation, outcome, run_id, digest, Json(asked_for)) =
        row.try_into()?;
    Ok(ChatQuestion { code, kind, conversation, outcome, run_id, digest, asked_for })
}

impl Archive {
    /// Stores a question under its code. Returns false if another question has that code.
    pub fn add_question(&self, question: &ChatQuestion) -> Result<bool> {
        let ChatQuestion { code, kind, conversation, outcome, run_id, digest, asked_for } =
            question;
        let sql = "INSERT INTO gateway_questions AS q VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, FALSE)
                   ON CONFLICT (code) DO UPDATE SET code = ?1
                   WHERE q.kind = ?2 AND q.outcome IS NOT DISTINCT FROM ?4
                       AND q.run_id = ?5 AND q.digest IS NOT DISTINCT FROM ?6";
        let row = (code, VariantName(kind), conversation, outcome, run_id, digest, Json(asked_for));
        Ok(self.write(false, |database| database.run(sql, row))? == 1)
    }

    pub fn open_question(&self, code: &str) -> Result<Option<ChatQuestion>> {
        let sql = format!("{OPEN_QUESTIONS} AND code = ?");
        self.with(|database| database.first(&sql, [code], read_question))
    }

    /// Lists the latest open questions that were asked for a chat or any of its threads.
    pub fn open_questions(&self, chat: &Destination, limit: u32) -> Result<Vec<ChatQuestion>> {
        let sql = format!(
            "{OPEN_QUESTIONS} AND asked_for ->> 'platform' = ? AND asked_for ->> 'chat' = ?
             ORDER BY q.rowid DESC LIMIT ?"
        );
        self.with(|database| database.all(&sql, (&chat.platform, &chat.chat, limit), read_question))
    }

    pub fn close_question(&self, code: &str) -> Result<()> {
        let sql = "UPDATE gateway_questions SET is_closed = TRUE WHERE code = ?";
        self.write(false, |database| database.run(sql, [code]).map(drop))
    }
}
