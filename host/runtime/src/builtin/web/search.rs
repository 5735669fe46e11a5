//! The `web_search` tool, which queries SearXNG or Brave.

use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::client::{TIMEOUT, read_body, request_error};
use crate::builtin::SearchProvider;
use crate::tools::{Tool, ToolError};
use crate::util::http::client_builder;

const BRAVE_URL: &str = "https://api.search.brave.com/res/v1/web/search";
const BRAVE_PAGE_SIZE: usize = 20;
const MAX_PAGES: usize = 10;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    #[schemars(length(min = 1, max = 2000))]
    query: String,
    #[serde(default = "default_limit")]
    #[schemars(range(min = 1, max = 100))]
    limit: usize,
}

fn default_limit() -> usize {
    5
}

#[derive(Serialize, JsonSchema)]
struct Hit {
    title: String,
    url: String,
    description: String,
}

#[derive(Serialize, JsonSchema)]
struct Hits {
    results: Vec<Hit>,
}

struct Search {
    provider: SearchProvider,
    address: Url,
    /// The client is built on first use, because building it loads the system's certificates.
    client: OnceLock<reqwest::Client>,
}

pub fn tool(provider: SearchProvider) -> Result<Tool, String> {
    let address = match &provider {
        SearchProvider::Searxng { url } => {
            format!("{}/search", url.trim_end_matches('/').trim_end_matches("/search"))
        }
        SearchProvider::Brave { url, .. } => url.as_deref().unwrap_or(BRAVE_URL).to_owned(),
    };
    let address = Url::parse(&address)
        .map_err(|error| format!("the search provider's url is bad: {error}"))?;
    let search = Arc::new(Search { provider, address, client: OnceLock::new() });
    Ok(Tool::new("web_search", "Search the web.", move |arguments| search.clone().call(arguments))
        .read_only()
        .timeout(TIMEOUT))
}

impl Search {
    async fn call(
        self: Arc<Self>,
        Arguments { query, limit }: Arguments,
    ) -> Result<Hits, ToolError> {
        let mut results: Vec<Hit> = Vec::new();
        for page in 0..MAX_PAGES {
            let known = results.len();
            let (hits, may_have_more) = self.page(&query, page).await?;
            for hit in hits {
                if results.len() < limit && results.iter().all(|earlier| earlier.url != hit.url) {
                    results.push(hit);
                }
            }
            if !may_have_more || results.len() == known || results.len() == limit {
                break;
            }
        }
        Ok(Hits { results })
    }

    async fn page(&self, query: &str, page: usize) -> Result<(Vec<Hit>, bool), ToolError> {
        let client = match self.client.get() {
            Some(client) => client,
            None => client_builder()
                .build()
                .map(|built| self.client.get_or_init(|| built))
                .map_err(request_error)?,
        };
        let request = client
            .get(self.address.clone())
            .header("accept", "application/json")
            .query(&[("q", query)]);
        let (request, advice) = match &self.provider {
            SearchProvider::Searxng { .. } => (
                request.query(&[("format", "json")]).query(&[("pageno", page + 1)]),
                "SearXNG needs json among its search.formats",
            ),
            SearchProvider::Brave { api_key, .. } => (
                (request.header("x-subscription-token", api_key.trim()))
                    .query(&[("count", BRAVE_PAGE_SIZE), ("offset", page)])
                    .query(&[("text_decorations", false)]),
                "check the key and its quota",
            ),
        };
        let response = request.send().await.map_err(request_error)?;
        if !response.status().is_success() {
            return Err(ToolError::new(format!(
                "the search provider answered {}; {advice}",
                response.status()
            )));
        }
        let reply: Value = serde_json::from_slice(&read_body(response).await?).map_err(|_| {
            ToolError::new(format!("the search provider's answer is not JSON; {advice}"))
        })?;
        let (hits, description_key, may_have_more) = match self.provider {
            SearchProvider::Searxng { .. } => (&reply["results"], "content", true),
            SearchProvider::Brave { .. } => (
                &reply["web"]["results"],
                "description",
                reply["query"]["more_results_available"] == true,
            ),
        };
        // Failed engines are reported, so that an outage does not read as "nothing found".
        if page == 0 && hits[0].is_null() && !reply["unresponsive_engines"][0].is_null() {
            return Err(ToolError::new(format!(
                "no results, and these engines failed: {}",
                reply["unresponsive_engines"]
            )));
        }
        let hit = |found: &Value| {
            let field = |key: &str| found[key].as_str().unwrap_or_default().to_owned();
            Hit { title: field("title"), url: field("url"), description: field(description_key) }
        };
        Ok((hits.as_array().into_iter().flatten().map(hit).collect(), may_have_more))
    }
}
