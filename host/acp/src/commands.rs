//! The slash commands that the editor offers, and what `/undo` and `/apply` do.

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandsUpdate, ContentBlock, SessionUpdate,
};
use toolcell_agent::{AgentError, Conversation, Message, blocking};
use toolcell_runtime::journal::{CallScope, Record, Undone};
use toolcell_runtime::{ApplyReport, Approver};
use toolcell_store::archive::NewMessages;

use crate::calls::record_of;
use crate::editor::{code_block, listing};
use crate::workspace::Workspace;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Undo,
    Apply,
    Continue,
    Compress,
    Help,
}

const COMMANDS: [(&str, Command, &str); 5] = [
    ("undo", Command::Undo, "Undo this session's latest run that has changed something"),
    (
        "apply",
        Command::Apply,
        "Make the changes to files that the latest answer's dry runs have shown",
    ),
    (
        "continue",
        Command::Continue,
        "Go on with a message that a restart or an open question has stopped",
    ),
    ("compress", Command::Compress, "Shorten the history that the model is sent"),
    ("help", Command::Help, "List these commands"),
];

impl Command {
    /// Returns the command that a prompt starts with, and whether more text follows it. Only typed
    /// text counts, and never that of an attached file.
    pub fn of(prompt: &[ContentBlock]) -> Option<(Self, bool)> {
        let texts = prompt.iter().filter_map(|block| match block {
            ContentBlock::Text(block) => Some(block.text.trim_start_matches('\u{feff}')),
            _ => None,
        });
        let mut words = texts.flat_map(str::split_whitespace);
        let typed = words.next()?.strip_prefix('/')?;
        let (_, command, _) =
            COMMANDS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(typed))?;
        Some((*command, words.next().is_some()))
    }
}

pub fn available() -> SessionUpdate {
    let commands = COMMANDS.map(|(name, _, description)| AvailableCommand::new(name, description));
    SessionUpdate::AvailableCommandsUpdate(AvailableCommandsUpdate::new(commands.into()))
}

pub fn help() -> String {
    COMMANDS.map(|(name, _, description)| format!("- `/{name}`: {description}\n")).concat()
}

/// Undoes the latest run that has side effects, and returns what the user is told.
pub async fn undo(
    workspace: &Workspace,
    conversation: &Conversation,
    approver: Approver,
) -> Result<String, AgentError> {
    let can_be_undone = |Record { summary, calls, has_descendant_write, .. }: &Record| {
        let has_writes =
            *has_descendant_write || calls.iter().any(|call| call.scope == CallScope::Write);
        (summary.files > 0 || has_writes)
            && summary.undone == Undone::No
            && (!summary.is_dry_run || summary.is_applied)
    };
    let messages = conversation.view().await?.messages;
    let Some(run_id) = latest_run(workspace, &messages, can_be_undone).await? else {
        return Ok("This session has no run left to undo.".into());
    };
    // An unfinished message could not go on once its run is undone.
    conversation.cancel().await?;
    let report = workspace.service.agent().executor.undo(&run_id, false, Some(approver)).await?;
    let mut text = listing("Restored", &report.restored)
        + &listing("Compensated", &report.compensated)
        + &listing("Not undone", &report.not_undone);
    let is_whole = report.not_undone.is_empty() && report.approval.is_none();
    let how = if is_whole { "undone" } else { "partly undone" };
    tell_model(workspace, conversation, &format!("The user has {how} one of your runs.\n{text}"))
        .await?;
    if !is_whole {
        text += &format!("\n`toolcell runs undo {run_id}` tries the rest again.");
    }
    Ok(format!("Run {run_id} is {how}.\n\n{text}"))
}

/// Applies the dry runs of the latest answer that has any, in their order, and returns what the user
/// is told. It stops at one that is refused, since those after it may build on it.
pub async fn apply(
    workspace: &Workspace,
    conversation: &Conversation,
) -> Result<String, AgentError> {
    let executor = &workspace.service.agent().executor;
    let messages = conversation.view().await?.messages;
    let DryRuns { latest, passed_over } = dry_runs(workspace, &messages).await?;
    if latest.is_empty() {
        return Ok("This session has no dry run with changes to files.".into());
    }
    if latest.iter().any(|run| run.is_waiting) {
        conversation.cancel().await?;
    }
    let (mut text, mut has_applied, mut is_refused) = (String::new(), false, false);
    for DryRun { id, is_waiting } in latest {
        text += &if !is_waiting {
            format!("Run {id} was applied already.\n\n")
        } else if is_refused {
            format!(
                "Run {id} is not applied, since it may build on that one. `toolcell runs apply {id}` tries it alone.\n\n"
            )
        } else {
            match executor.apply(&id).await {
                Ok(ApplyReport { applied, not_called, .. }) => {
                    has_applied = true;
                    format!("Run {id} is applied.\n\n")
                        + &listing("Changed", &applied)
                        + &listing(
                            "Not called, since only changes to files are applied",
                            &not_called,
                        )
                }
                Err(why) => {
                    is_refused = true;
                    format!("Run {id} is not applied:\n\n{}\n", code_block("", &why.to_string()))
                }
            }
        };
    }
    if has_applied {
        let note = format!("The user has asked to apply your dry runs.\n{text}");
        tell_model(workspace, conversation, &note).await?;
    }
    let heading =
        "Dry runs of earlier answers are not applied; `toolcell runs apply RUN` makes one";
    Ok(text + &listing(heading, &passed_over))
}

struct DryRun {
    id: String,
    /// Whether its changes have yet to be applied.
    is_waiting: bool,
}

#[derive(Default)]
struct DryRuns {
    /// Those of the latest answer that has any. Applied ones count, so that a second `/apply` cannot
    /// reach an answer that the user passed over.
    latest: Vec<DryRun>,
    /// The ids of the earlier ones that were never applied.
    passed_over: Vec<String>,
}

/// Finds the dry runs that have changes to files.
async fn dry_runs(workspace: &Workspace, messages: &[Message]) -> Result<DryRuns, AgentError> {
    workspace.service.agent().executor.journal()?;
    let mut found = DryRuns::default();
    for answer in Vec::from_iter(messages.split(Message::is_request)) {
        let mut runs = Vec::new();
        for id in run_ids(answer) {
            let Some(record) = record_here(workspace, &id).await else { continue };
            let is_waiting = record.summary.has_proposal || record.has_descendant_proposal;
            if record.summary.is_dry_run && (is_waiting || record.summary.is_applied) {
                runs.push(DryRun { id, is_waiting });
            }
        }
        if !runs.is_empty() {
            let earlier = std::mem::replace(&mut found.latest, runs).into_iter();
            found.passed_over.extend(earlier.filter(|run| run.is_waiting).map(|run| run.id));
        }
    }
    Ok(found)
}

/// Returns the id of the latest run of these messages that is wanted.
async fn latest_run(
    workspace: &Workspace,
    messages: &[Message],
    is_wanted: impl Fn(&Record) -> bool,
) -> Result<Option<String>, AgentError> {
    workspace.service.agent().executor.journal()?;
    for run_id in run_ids(messages).into_iter().rev() {
        if record_here(workspace, &run_id).await.is_some_and(|record| is_wanted(&record)) {
            return Ok(Some(run_id));
        }
    }
    Ok(None)
}

/// Lists each run of these messages once, although the direct calls of one reply share a run.
fn run_ids(messages: &[Message]) -> Vec<String> {
    let calls = messages.iter().flat_map(Message::calls);
    let mut ids = Vec::from_iter(calls.filter_map(|call| call.run_id.clone()));
    ids.dedup();
    ids
}

/// Returns a run's record, unless the run is from before the conversation came to this workspace.
async fn record_here(workspace: &Workspace, run_id: &str) -> Option<Record> {
    let record = record_of(&workspace.service.agent().executor, run_id).await?;
    record
        .start
        .workspace
        .as_ref()
        .is_none_or(|folder| workspace.folder == *folder)
        .then_some(record)
}

/// Adds a note to the history. The model would otherwise go on from files that are no longer so.
async fn tell_model(
    workspace: &Workspace,
    conversation: &Conversation,
    note: &str,
) -> Result<(), AgentError> {
    let new = NewMessages {
        conversation: conversation.id().into(),
        known: conversation.view().await?.messages.len(),
        messages: vec![(Message::note(note), String::new())],
    };
    let home = workspace.service.agent().home.clone();
    blocking(move || home.archive.append(&new, false)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_the_first_word_of_a_prompt() {
        let typed = |text: &str| Command::of(&[text.into()]);
        assert_eq!(typed("\u{feff} /Undo \r\n"), Some((Command::Undo, false)));
        assert_eq!(typed("/undo it all"), Some((Command::Undo, true)));
        for message in ["undo", "please /undo", "/undo/a.txt is odd", "/tmp is full", ""] {
            assert_eq!(typed(message), None, "{message}");
        }
    }
}
