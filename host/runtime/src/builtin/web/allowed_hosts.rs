//! Requests under the checks of `--allow-host`, for toolcell's clients other than the web tools.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use url::Url;

use super::client::Client;
use super::hosts::AllowList;
use crate::tools::ToolError;

/// Makes clients under the host and address rules of `http_request`, with none of that tool's
/// credentials.
pub struct AllowedHosts(Client);

impl AllowedHosts {
    /// Reads the patterns of `--allow-host`. An empty list allows nothing.
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        Client::new(AllowList::parse(patterns)?, &BTreeMap::new()).map(Self)
    }

    /// Fails unless the URL is `http` or `https`, and names an allowed host. It resolves nothing.
    pub fn check_url(&self, url: &Url) -> Result<(), ToolError> {
        self.0.check_url(url).map_err(ToolError::not_made)
    }

    /// Returns the addresses of the URL's host, if it and all of them are allowed. Connect to these,
    /// since the name may resolve to others the next time.
    pub async fn addresses_of(&self, url: &Url) -> Result<Vec<SocketAddr>, ToolError> {
        self.0.addresses_of(url).await.map_err(ToolError::not_made)
    }

    /// Returns a client that connects only to the checked addresses of the URL's host, and follows
    /// no redirect. Use it for this one URL, and ask again for the target of a redirect. Fails if the
    /// host or one of its addresses is refused.
    pub async fn client_for(&self, url: &Url) -> Result<reqwest::Client, ToolError> {
        self.0.client_for(url).await.map_err(ToolError::not_made)
    }
}
