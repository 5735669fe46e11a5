//! `toolcell conversations`.

use clap::Subcommand;
use serde_json::json;
use toolcell_agent::home::Home;
use toolcell_agent::{AgentError, Message, View, timestamp};

use crate::Error;
use crate::cli::printing::Printer;

#[derive(Subcommand)]
pub enum Action {
    /// List them, newest first
    #[command(after_help = "Example:\n  toolcell conversations list -n 5")]
    List {
        #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
        limit: u32,
    },
    /// Show one whole, and how it was compressed
    #[command(after_help = "Example:\n  toolcell conversations show last")]
    Show { id: String },
    /// Find messages by keywords, as the agent's session_search does
    #[command(after_help = "Example:\n  toolcell conversations search timeout billing")]
    Search {
        #[arg(required = true)]
        words: Vec<String>,
    },
}

/// So that it cannot pass for a heading.
fn indented(text: &str) -> String {
    toolcell_runtime::text::indented(text, "  ")
}

pub fn act(action: Action, home: &Home, printer: Printer) -> Result<u8, Error> {
    match action {
        Action::List { limit } => {
            let all = home.archive.conversations(limit).map_err(AgentError::from)?;
            let each = all.iter().map(|it| json!({"id": it.id, "updated_at": timestamp(it.updated_at), "messages": it.messages, "title": it.title}));
            let lines = all.iter().map(|it| {
                format!(
                    "{}  {}  {:>4} messages  {}\n",
                    it.id,
                    timestamp(it.updated_at),
                    it.messages,
                    it.title
                )
            });
            printer.print(&Vec::from_iter(each), || lines.collect())
        }
        Action::Show { id } => {
            let stored =
                home.archive.conversation::<Message, View>(&id).map_err(AgentError::from)?;
            let messages = stored.messages.iter().enumerate().map(|(number, it)| {
                format!("{number} {}:\n{}", it.role(), indented(&it.transcript()))
            });
            let compressions = stored.compressions.iter().map(|it| {
                let View { tokens_before, tokens_after, cleared_before, .. } = it;
                format!("Compressed before message {cleared_before}, from {tokens_before} to {tokens_after} tokens:\n{}", indented(&it.summary))
            });
            printer.print(&stored, || messages.chain(compressions).collect())
        }
        Action::Search { words } => {
            let hits = home.search(&words.join(" "), 20)?;
            let lines = hits.iter().map(|it| {
                format!(
                    "{} message {}, {}, {}:\n{}",
                    it.conversation,
                    it.number,
                    it.at,
                    it.role,
                    indented(&it.text)
                )
            });
            printer.print(&hits, || lines.collect())
        }
    }
}
