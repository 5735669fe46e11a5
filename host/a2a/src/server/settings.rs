//! The config's table `[a2a_server]`.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;
use toolcell_runtime::optional_duration;
use url::Url;

/// The name of the peer who holds the server's own token.
pub(super) const DEFAULT_PEER: &str = "default";
const DEFAULT_TASK_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_NAME_BYTES: usize = 64;
/// A shorter token could be guessed, and masking it would spoil ordinary words.
const MIN_TOKEN_BYTES: usize = 8;

#[derive(Deserialize)]
#[serde(default)]
pub struct Settings {
    pub(super) name: String,
    pub(super) description: String,
    public_url: Option<String>,
    pub(super) skills: Vec<Skill>,
    pub(super) requests_per_minute: NonZeroU32,
    pub(super) max_context_turns: NonZeroU32,
    #[serde(deserialize_with = "optional_duration")]
    task_timeout: Option<Duration>,
    pub(super) peers: BTreeMap<String, PeerSettings>,
}

#[derive(Deserialize)]
pub(super) struct Skill {
    pub id: String,
    pub name: Option<String>,
    pub description: String,
    #[serde(default)]
    pub tags: Vec<String>,
    pub examples: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct PeerSettings {
    pub token: String,
    pub tools: Option<Vec<String>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "toolcell".into(),
            description: "An agent that answers by writing scripts and running them in a sandbox."
                .into(),
            public_url: None,
            skills: Vec::new(),
            requests_per_minute: const { NonZeroU32::new(60).unwrap() },
            max_context_turns: const { NonZeroU32::new(20).unwrap() },
            task_timeout: None,
            peers: BTreeMap::new(),
        }
    }
}

/// Returns the name of the toolset that holds a peer's tools. A conversation stores this name and
/// not the tools, so that a change of the config also reaches the contexts that exist.
pub fn toolset_of(peer: &str) -> String {
    format!("a2a_server.peers.{peer}.tools")
}

impl Settings {
    /// Checks the settings, and adds the peer who holds the server's token. The error names the key
    /// at fault.
    pub fn complete(mut self, token: &str, approval_token: &str) -> Result<Self, String> {
        if self.public_url.is_some() && self.public_url().is_none() {
            return Err("public_url must be an http or https URL without a password or a query, \
                        such as https://agent.example.org"
                .into());
        }
        if self.task_timeout().is_zero() {
            return Err("task_timeout must be more than 0".into());
        }
        let mut tokens = BTreeSet::from([token.to_owned(), approval_token.to_owned()]);
        for (name, peer) in &mut self.peers {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            peer.token = peer.token.trim().to_owned();
            let problem = if name == DEFAULT_PEER {
                "that is the name of whoever holds the server's token".into()
            } else if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
                format!("a name has 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`")
            } else if peer.token.len() < MIN_TOKEN_BYTES {
                format!("its token must have at least {MIN_TOKEN_BYTES} characters")
            } else if toolcell_store::access::looks_like_stored_token(&peer.token) {
                "its token is from `toolcell tokens create`, and could no longer be revoked; give \
                 the peer another, or remove the peer, since a stored token opens A2A by itself"
                    .into()
            } else if !tokens.insert(peer.token.clone()) {
                "its token must differ from the other peers' and from the server's two".into()
            } else {
                continue;
            };
            return Err(format!("peers.{name}: {problem}"));
        }
        self.peers.insert(DEFAULT_PEER.into(), PeerSettings { token: token.into(), tools: None });
        Ok(self)
    }

    /// Returns the URL under which a proxy offers this server, if one does.
    pub fn public_url(&self) -> Option<Url> {
        let url = Url::parse(self.public_url.as_deref()?).ok()?;
        let has_credential = !url.username().is_empty() || url.password().is_some();
        let is_plain = !has_credential && url.query().is_none() && url.fragment().is_none();
        (is_plain && ["http", "https"].contains(&url.scheme())).then_some(url)
    }

    pub(super) fn task_timeout(&self) -> Duration {
        self.task_timeout.unwrap_or(DEFAULT_TASK_TIMEOUT)
    }
}
