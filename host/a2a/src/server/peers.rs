//! The agents that may call this one, each with its credential and its share of the server.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, header};
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::RwLock;
use subtle::ConstantTimeEq;
use tokio::sync::{Mutex, Semaphore};
use toolcell_agent::{AgentError, ConversationOptions, Service};

use super::settings::{DEFAULT_PEER, Settings, toolset_of};

/// The streams and blocking calls that one peer may have open.
pub const MAX_WAITING_CALLS: usize = 64;
/// The bodies that are read at once for one peer. Each may take megabytes of memory.
const MAX_UPLOADS: usize = 8;

pub struct Peer {
    pub name: String,
    /// Hashes have one length, so comparing them does not reveal even the token's. A peer that
    /// has been taken out of the config has none.
    token_hash: RwLock<Option<blake3::Hash>>,
    rate: DefaultDirectRateLimiter,
    pub uploads: Semaphore,
    pub waiting_calls: Arc<Semaphore>,
    /// This is held while a message is accepted, so that a repeat of it finds it stored.
    pub accepting: Mutex<()>,
}

pub struct Peers(Vec<Arc<Peer>>);

impl Peer {
    /// Counts a request. The error is the time after which the next one is admitted.
    pub fn admit_request(&self) -> Result<(), Duration> {
        self.rate.check().map_err(|until| until.wait_time_from(self.rate.clock().now()))
    }

    pub fn conversation_options(&self) -> ConversationOptions {
        let system = include_str!("system_prompt.md").trim().replace("{peer}", &self.name);
        let options = ConversationOptions::default().guest().system(system);
        if self.name == DEFAULT_PEER { options } else { options.tools([toolset_of(&self.name)]) }
    }
}

impl Peers {
    pub async fn new(settings: &Settings, service: &Service) -> Result<Self, AgentError> {
        let mut all = Vec::new();
        for (name, given) in &settings.peers {
            let peer = Peer {
                name: name.clone(),
                token_hash: RwLock::new(Some(blake3::hash(given.token.as_bytes()))),
                rate: RateLimiter::direct(Quota::per_minute(settings.requests_per_minute)),
                uploads: Semaphore::new(MAX_UPLOADS),
                waiting_calls: Arc::new(Semaphore::new(MAX_WAITING_CALLS)),
                accepting: Mutex::default(),
            };
            // A conversation that gets no message is not stored, so this only checks the tools.
            if given.tools.is_some()
                && let Err(error) = service.start(peer.conversation_options()).await
            {
                return Err(AgentError::Invalid(format!("[a2a_server]: peers.{name}: {error}")));
            }
            all.push(Arc::new(peer));
        }
        Ok(Self(all))
    }

    /// Gives each peer the token that it has in `settings`, and none if it is missing there.
    pub fn set_tokens(&self, settings: &Settings) {
        for peer in &self.0 {
            let given = settings.peers.get(&peer.name);
            *peer.token_hash.write() = given.map(|given| blake3::hash(given.token.as_bytes()));
        }
    }

    pub fn default_peer(&self) -> Option<Arc<Peer>> {
        self.0.iter().find(|peer| peer.name == DEFAULT_PEER).cloned()
    }

    /// Returns the peer whose token a request has.
    pub fn identify(&self, headers: &HeaderMap) -> Option<Arc<Peer>> {
        let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let offered = blake3::hash(token.trim().as_bytes());
        let is_theirs = |peer: &&Arc<Peer>| {
            peer.token_hash
                .read()
                .is_some_and(|own| own.as_bytes().ct_eq(offered.as_bytes()).into())
        };
        self.0.iter().find(is_theirs).filter(|_| scheme.eq_ignore_ascii_case("bearer")).cloned()
    }
}
