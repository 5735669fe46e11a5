//! What toolcell's HTTP clients share: those of the web tools, of MCP servers and of models.

use reqwest::{ClientBuilder, redirect};
use toolcell_core::root_cause;

/// Returns a builder for a client that follows no redirects, because a redirect would carry the
/// request's headers to another host.
pub fn client_builder() -> ClientBuilder {
    // An embedder may have chosen a provider already.
    #[allow(deprecated, reason = "the default provider adds minutes to each build")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let name = concat!("toolcell/", env!("CARGO_PKG_VERSION"));
    reqwest::Client::builder().user_agent(name).redirect(redirect::Policy::none())
}

/// Formats an error together with the root cause at the bottom of its chain.
pub fn cause(error: &dyn std::error::Error) -> String {
    error
        .source()
        .map_or_else(|| error.to_string(), |source| format!("{error}: {}", root_cause(source)))
}
