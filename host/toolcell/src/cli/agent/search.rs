//! `toolcell conversations search` and `index`.

use std::sync::Arc;

use clap::{Args, ValueEnum};
use serde_json::json;
use toolcell_agent::home::Home;
use toolcell_agent::recall::{self, Found, Recall, Request};
use toolcell_runtime::text::indented;

use crate::cli::printing::{Printer, tell};
use crate::{Config, Error};

#[derive(Args)]
pub struct Arguments {
    /// Words, "a phrase", prefix*, AND, OR, NOT [default: list]
    words: Vec<String>,
    /// The most hits
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20)]
    limit: u32,
    /// By time, and not best first: newest, oldest
    #[arg(long, value_name = "ORDER", hide_possible_values = true)]
    sort: Option<Sort>,
    /// Only these of user, assistant, tool
    #[arg(long, value_name = "ROLES")]
    role: Vec<String>,
    /// Search this one or, without words, read it
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Show its messages around this number
    #[arg(long, value_name = "N", requires = "conversation", conflicts_with = "words")]
    around: Option<u32>,
    /// How many on each side [default: 5]
    #[arg(long, value_name = "N", requires = "around", value_parser = clap::value_parser!(u32).range(..=20))]
    window: Option<u32>,
    /// Only by keywords, or only by meaning
    #[arg(long, value_name = "METHOD", hide_possible_values = true, conflicts_with = "sort")]
    by: Option<Method>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sort {
    Newest,
    Oldest,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Method {
    Keywords,
    Meaning,
}

#[derive(Args)]
#[command(after_help = "Example:\n  toolcell conversations index --rebuild")]
pub struct IndexArguments {
    /// Delete all vectors first, and embed everything again
    #[arg(long)]
    rebuild: bool,
}

async fn with_recall<T>(
    home: &Arc<Home>,
    config: &Config,
    work: impl AsyncFnOnce(&Arc<Recall>) -> T,
) -> Result<T, Error> {
    let Some(agent) = config.agent_that_embeds()? else {
        return Ok(work(&Recall::by_keywords(home.clone())).await);
    };
    let done = work(&agent.service.agent().recall).await;
    agent.finish().await;
    Ok(done)
}

pub async fn print(
    arguments: Arguments,
    home: &Arc<Home>,
    config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    let request = Request {
        query: Some(arguments.words.join(" ")),
        conversation: arguments.conversation,
        around: arguments.around,
        window: arguments.window,
        limit: arguments.limit,
        sort: arguments.sort.map(|sort| match sort {
            Sort::Newest => recall::Sort::Newest,
            Sort::Oldest => recall::Sort::Oldest,
        }),
        roles: arguments.role,
        method: match arguments.by {
            None => recall::Method::Both,
            Some(Method::Keywords) => recall::Method::Keywords,
            Some(Method::Meaning) => recall::Method::Meaning,
        },
        asker: None,
    };
    let recalled = if arguments.words.is_empty() || arguments.by == Some(Method::Keywords) {
        Recall::by_keywords(home.clone()).answer(request).await?
    } else {
        with_recall(home, config, async |recall| recall.answer(request).await).await??
    };
    recalled.notes.iter().for_each(|note| tell(note));
    printer.print(&recalled.found, || text(&recalled.found))
}

fn text(found: &Found) -> String {
    match found {
        Found::Messages(hits) => String::from_iter(hits.iter().map(|hit| {
            let recall::SearchHit { conversation, number, at, role, text } = hit;
            format!("{conversation} message {number}, {at}, {role}:\n{}", indented(text, "  "))
        })),
        Found::Conversations(recent) => String::from_iter(recent.iter().map(|each| {
            let recall::RecentConversation { conversation, updated_at, messages, title } = each;
            format!("{conversation}  {updated_at}  {messages:>4} messages  {title}\n")
        })),
    }
}

pub async fn index(
    arguments: IndexArguments,
    home: &Arc<Home>,
    config: &Config,
    printer: Printer,
) -> Result<u8, Error> {
    let index = async |recall: &Arc<Recall>| recall.index(arguments.rebuild).await;
    let count = with_recall(home, config, index).await??;
    printer.print(&json!({"embedded": count}), || format!("Passages embedded: {count}\n"))
}
