//! `toolcell conversations`, which lists, shows, searches and traces the agent's conversations.

mod figures;
mod stats;
mod trace;

use std::sync::Arc;

use clap::Subcommand;
use toolcell_agent::home::Home;
use toolcell_agent::service::view::{self, ConversationView, ListedConversation, TaskView};
use toolcell_agent::{Message, View};
use toolcell_runtime::word;
use toolcell_store::archive::TaskState;

use self::figures::{counted, excerpt};
use super::search;
use crate::cli::printing::Printer;
use crate::{Config, Error};

#[derive(Subcommand)]
pub enum Action {
    /// List them, newest first
    #[command(after_help = "Example:\n  toolcell conversations list -n 5")]
    List {
        /// How many conversations to list
        #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
        limit: u32,
    },
    /// Show one whole, with its state, plan and children
    #[command(after_help = "Example:\n  toolcell conversations show last")]
    Show {
        /// The conversation's id, its first or last characters, or `last`
        id: String,
    },
    /// Search or read them, as the agent's session_search does
    #[command(after_help = "Example:\n  toolcell conversations search 'billing AND time*'")]
    Search(search::Arguments),
    /// Embed the messages that have no vector yet, for search by meaning
    #[command(after_help = "Example:\n  toolcell conversations index")]
    Index(search::IndexArguments),
    /// Show one's requests, calls and children, with tokens and time
    #[command(after_help = "Example:\n  toolcell conversations trace last")]
    Trace(trace::Arguments),
    /// Sum up success, time, tokens and cost, against a baseline
    #[command(after_help = "Example:\n  toolcell conversations stats --since 7d")]
    Stats(stats::Arguments),
}

impl Action {
    pub fn has_no_preview(&self) -> bool {
        matches!(self, Self::Index(_))
    }
}

pub async fn act(
    action: Action,
    home: &Arc<Home>,
    config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    match action {
        Action::List { limit } => {
            let all = view::conversations(home, limit)?;
            printer.print(&all, || list(&all))
        }
        Action::Show { id } => {
            let conversation = view::conversation(home, &id)?;
            printer.print(&conversation, || whole(&conversation))
        }
        Action::Search(arguments) => search::print(arguments, home, config, printer).await,
        Action::Index(arguments) => search::index(arguments, home, config, printer).await,
        Action::Trace(arguments) => trace::print(arguments, home, printer),
        Action::Stats(arguments) => stats::print(arguments, home, printer),
    }
}

/// Indents what a model or tool wrote, so that it cannot pass for a heading.
fn indented(text: &str) -> String {
    toolcell_runtime::text::indented(text, "  ")
}

fn list(all: &[ListedConversation]) -> String {
    let state = |listed: &ListedConversation| match (listed.state, listed.ending) {
        (TaskState::Done, Some(ending)) => word(ending),
        (state, _) => word(state),
    };
    let width = all.iter().map(|listed| state(listed).len()).max().unwrap_or(0);
    let line = |listed: &ListedConversation| {
        let ListedConversation { id, updated_at, messages, title, .. } = listed;
        format!("{id}  {updated_at}  {messages:>4} messages  {:width$}  {title}\n", state(listed))
    };
    all.iter().map(line).collect()
}

fn message_text(number: usize, message: &Message) -> String {
    let note = match message {
        Message::User { source, .. } => source.as_ref().map(|who| format!("from {}", excerpt(who))),
        Message::Assistant { usage, .. } => usage.as_ref().map(figures::tokens),
        Message::Tool { has_failed, .. } => has_failed.then(|| "failed".into()),
    };
    let images = message.images().len() as u64;
    let images = (images > 0).then(|| counted(images, "image"));
    let notes = String::from_iter(note.into_iter().chain(images).map(|note| format!(" ({note})")));
    format!("{number} {}{notes}:\n{}", message.role(), indented(&message.transcript()))
}

/// Says how a task stands. It also has the message, if that is not among the conversation's.
fn task_text(task: &TaskView) -> String {
    let outcome = task.outcome.as_ref().filter(|_| task.state != TaskState::Running);
    let state = match (task.state, outcome) {
        (TaskState::Done, Some(outcome)) => word(outcome.ending),
        (state, _) => word(state),
    };
    match (&task.text, outcome) {
        (Some(text), _) if task.state == TaskState::Done => {
            format!("Message of {} that was never begun ({state}):\n{}", task.at, indented(text))
        }
        (Some(text), _) => format!("Waiting since {}:\n{}", task.at, indented(text)),
        (None, None) => format!("-- {state}\n"),
        (None, Some(outcome)) => {
            format!("-- {state}: {outcome}\n{}", indented(outcome.error.as_deref().unwrap_or("")))
        }
    }
}

fn whole(conversation: &ConversationView) -> String {
    let ConversationView { id, state, messages, tasks, plan, children, .. } = conversation;
    let mut text = format!("Conversation {id}: {}\n", word(state));
    text.extend(conversation.parent.as_ref().map(|id| format!("Started by conversation {id}\n")));
    text.extend(conversation.parent_run.as_ref().map(|id| format!("Started by run {id}\n")));

    // A task's line follows its messages, which end where the next task's begin.
    let mut begun = tasks.iter().filter(|task| task.first_message.is_some()).peekable();
    let mut current = None;
    for (number, message) in messages.iter().enumerate() {
        if let Some(next) = begun.next_if(|task| task.first_message == Some(number as u32)) {
            text.extend(current.replace(next).map(task_text));
        }
        text += &message_text(number, message);
    }
    let not_begun = tasks.iter().filter(|task| task.first_message.is_none());
    text.extend(current.into_iter().chain(not_begun).map(task_text));

    // A view is also stored when a model refuses images, which compresses nothing.
    let is_compression = |view: &&View| view.tokens_after != view.tokens_before;
    for view in conversation.compressions.iter().filter(is_compression) {
        let View { tokens_before, tokens_after, cleared_before, summary, .. } = view;
        text += &format!(
            "Compressed before message {cleared_before}, from {tokens_before} to {tokens_after} \
             tokens:\n{}",
            indented(summary)
        );
    }
    if !plan.0.is_empty() {
        text += "Plan:\n";
        text.extend(plan.0.iter().map(|step| indented(&step.line().replace('\n', "\n  "))));
    }
    if !children.is_empty() {
        text += &format!("Children:\n{}", indented(&list(children)));
    }
    if let Some(question) = &conversation.approval {
        let (run, question) = (&question.run_id, indented(&question.describe()));
        text += &format!("Run {run} waits for an approval:\n{question}");
    }
    text
}
