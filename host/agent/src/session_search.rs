//! The tool `session_search`.

use schemars::JsonSchema;
use serde::Deserialize;
use toolcell_runtime::{Effects, Tool};

use crate::Agent;
use crate::late::Late;

#[derive(Deserialize, JsonSchema)]
struct SearchArguments {
    query: String,
    limit: Option<u32>,
}

pub fn tool(agent: &Late<Agent>) -> Tool {
    let agent = agent.clone();
    let search = move |SearchArguments { query, limit }| {
        Ok(agent.get()?.recall.search(&query, limit.unwrap_or(5).min(20))?)
    };
    let description = "Search the messages of all conversations by keywords.";
    Tool::blocking("session_search", description, search)
        .effects(Effects::default().read_only(true).steers_agent(true))
}
