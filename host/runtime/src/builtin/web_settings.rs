//! The settings of the web tools. A build without those tools has them too, so that it can read any
//! config and say what it lacks.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Default)]
pub struct WebSettings {
    pub allowed_hosts: Vec<String>,
    /// The headers to add to requests, by host. A host that is listed here is also allowed.
    pub credentials: BTreeMap<String, BTreeMap<String, String>>,
    pub search: Option<SearchProvider>,
}

/// The service behind `web_search`. The user chooses its address, so the allow-list does not apply.
#[derive(Clone, Deserialize)]
#[serde(tag = "provider", rename_all = "lowercase", deny_unknown_fields)]
pub enum SearchProvider {
    Searxng { url: String },
    Brave { api_key: String, url: Option<String> },
}

/// Stands in for `web_tools` in a build without them, and fails if the settings ask for any.
#[cfg(not(feature = "web"))]
pub fn refuse_web_settings(settings: WebSettings) -> Result<Vec<crate::tools::Tool>, String> {
    let WebSettings { allowed_hosts, credentials, search } = settings;
    if allowed_hosts.is_empty() && credentials.is_empty() && search.is_none() {
        return Ok(Vec::new());
    }
    Err("this build of toolcell has no web tools; build it with the feature \"web\"".into())
}
