//! A peer's card: what the peer says of itself, and where it takes requests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolcell_runtime::clip;
use url::Url;

use super::failure::Failure;
use super::peer::Peer;
use crate::CARD_PATH;

const MAX_CARD_BYTES: usize = 1 << 20;
const CARD_TIMEOUT: Duration = Duration::from_secs(15);
const CARD_LIFETIME: Duration = Duration::from_secs(60);

/// The parts of a card that the tools use. Protobuf's JSON leaves out whatever is empty, so nearly
/// every field has a default.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub skills: Vec<Skill>,
    #[serde(default)]
    capabilities: Value,
    #[serde(default)]
    supported_interfaces: Vec<Interface>,
    /// Only cards from before version 1.0 have this field.
    protocol_version: Option<String>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
pub struct Skill {
    #[serde(default)]
    id: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    description: String,
    #[serde(default)]
    tags: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    pub url: String,
    pub tenant: String,
    protocol_binding: String,
    protocol_version: String,
}

impl Card {
    pub fn streams(&self) -> bool {
        self.capabilities["streaming"] == true
    }

    /// Returns the id, the name and the tags of each skill.
    pub fn skill_words(&self) -> impl Iterator<Item = &String> {
        self.skills.iter().flat_map(|skill| [&skill.id, &skill.name].into_iter().chain(&skill.tags))
    }

    /// Returns the first interface that toolcell can speak to.
    pub fn interface(&self) -> Result<&Interface, Failure> {
        let is_usable = |interface: &&Interface| {
            interface.protocol_binding.eq_ignore_ascii_case("JSONRPC")
                && interface.protocol_version.split('.').next() == Some("1")
                && !interface.url.is_empty()
        };
        self.supported_interfaces.iter().find(is_usable).ok_or_else(|| {
            let describe = |interface: &Interface| {
                format!("{} {}", interface.protocol_binding, interface.protocol_version)
            };
            let older = self.protocol_version.iter().map(|version| format!("version {version}"));
            let offered =
                Vec::from_iter(self.supported_interfaces.iter().map(describe).chain(older));
            let offered = if offered.is_empty() { "none".into() } else { offered.join(", ") };
            Failure::Broken(format!(
                "its card has no interface for A2A 1.0 over JSONRPC; it offers {}",
                clip(&offered, 200)
            ))
        })
    }
}

/// The lock is held during a fetch, so that calls that start together make one request.
#[derive(Default)]
pub struct CardCache(tokio::sync::Mutex<Option<(Instant, Arc<Card>)>>);

impl Peer {
    pub async fn card(&self) -> Result<Arc<Card>, Failure> {
        let cached_or_new = async {
            let mut cached = self.card.0.lock().await;
            if let Some((_, card)) = cached.as_ref().filter(|(at, _)| at.elapsed() < CARD_LIFETIME)
            {
                return Ok(card.clone());
            }
            let card = Arc::new(self.fetch_card().await?);
            *cached = Some((Instant::now(), card.clone()));
            Ok(card)
        };
        let card = tokio::time::timeout(CARD_TIMEOUT, cached_or_new).await;
        card.unwrap_or_else(|_| Err(Failure::Lost(format!("no answer within {CARD_TIMEOUT:?}"))))
            .map_err(|failure| match failure {
                Failure::NotAllowed(_) => failure,
                _ => Failure::Broken(format!("its card cannot be read: {failure}")),
            })
    }

    async fn fetch_card(&self) -> Result<Card, Failure> {
        let (usual, at_root) = card_urls(&self.url);
        let response = match (self.request(&usual, None).await, at_root) {
            (Err(Failure::Http { status, .. }), Some(at_root)) if status.is_client_error() => {
                self.request(&at_root, None).await
            }
            (response, _) => response,
        };
        let card = self.read_json(response?, MAX_CARD_BYTES).await?;
        super::answer::parse(card)
    }
}

/// Returns where the card of a URL is, and where else it may be. People give an agent's base URL, the
/// URL of its card, or that of its JSON-RPC.
fn card_urls(url: &Url) -> (Url, Option<Url>) {
    let under = |base: &str| {
        let mut url = url.clone();
        url.set_path(&format!("{base}{CARD_PATH}"));
        url
    };
    match url.path().trim_end_matches('/') {
        path if path.ends_with(".json") => (url.clone(), None),
        "" => (under(""), None),
        path => (under(path), Some(under(""))),
    }
}
