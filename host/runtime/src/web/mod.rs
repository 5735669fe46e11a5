//! The web tools. They run on the host, and reach only what the user allowed.

mod client;
mod extract;
mod hosts;
mod markdown;
mod request;
mod search;
pub(crate) mod urls;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::client::Client;
pub use self::client::{cause, client_builder};
use self::hosts::AllowList;
pub(crate) use self::request::METHODS as HTTP_METHODS;
pub use self::search::SearchProvider;
use crate::Tool;

#[derive(Default)]
pub struct WebSettings {
    pub allowed_hosts: Vec<String>,
    /// The headers to add, by host. Such a host is allowed.
    pub credentials: BTreeMap<String, BTreeMap<String, String>>,
    pub search: Option<SearchProvider>,
}

/// Only those that the settings give something to do.
pub fn web_tools(settings: WebSettings) -> Result<Vec<Tool>, String> {
    let mut tools = Vec::from_iter(settings.search.map(search::tool).transpose()?);
    let patterns = Vec::from_iter(settings.allowed_hosts.iter().chain(settings.credentials.keys()));
    if !patterns.is_empty() {
        let client = Arc::new(Client::new(AllowList::parse(patterns)?, &settings.credentials)?);
        tools.extend([extract::tool(client.clone()), request::tool(client)]);
    }
    Ok(tools)
}
