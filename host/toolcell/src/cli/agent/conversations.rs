//! `toolcell conversations`, which lists, shows and searches the agent's conversations.

use std::sync::Arc;

use clap::Subcommand;
use serde_json::json;
use toolcell_agent::home::Home;
use toolcell_agent::{AgentError, Message, View, timestamp};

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
    /// Show one whole, and how it was compressed
    #[command(after_help = "Example:\n  toolcell conversations show last")]
    Show {
        /// The conversation's id, its first or last characters, or `last`
        id: String,
    },
    /// Find messages by keywords, as the agent's session_search does
    #[command(after_help = "Example:\n  toolcell conversations search timeout billing")]
    Search(search::Arguments),
}

/// Indents what a model or tool wrote, so that it cannot pass for a heading.
fn indented(text: &str) -> String {
    toolcell_runtime::text::indented(text, "  ")
}

pub async fn act(
    action: Action,
    home: &Arc<Home>,
    config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    match action {
        Action::List { limit } => {
            let all = home.archive.conversations(limit).map_err(AgentError::from)?;
            let each = all.iter().map(|conversation| {
                json!({
                    "id": conversation.id,
                    "updated_at": timestamp(conversation.updated_at),
                    "messages": conversation.messages,
                    "title": conversation.title,
                })
            });
            let lines = all.iter().map(|conversation| {
                format!(
                    "{}  {}  {:>4} messages  {}\n",
                    conversation.id,
                    timestamp(conversation.updated_at),
                    conversation.messages,
                    conversation.title
                )
            });
            printer.print(&Vec::from_iter(each), || lines.collect())
        }
        Action::Show { id } => {
            let stored =
                home.archive.conversation::<Message, View>(&id).map_err(AgentError::from)?;
            let messages = stored.messages.iter().enumerate().map(|(number, message)| {
                format!("{number} {}:\n{}", message.role(), indented(&message.transcript()))
            });
            let compressions = stored.compressions.iter().map(|view| {
                let View { tokens_before, tokens_after, cleared_before, .. } = view;
                format!("Compressed before message {cleared_before}, from {tokens_before} to {tokens_after} tokens:\n{}", indented(&view.summary))
            });
            printer.print(&stored, || messages.chain(compressions).collect())
        }
        Action::Search(arguments) => search::print(arguments, home, config, printer).await,
    }
}
