//! Decides what a browser's pages may reach, and notes what they were refused.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::watch;
use toolcell_runtime::{AllowedHosts, RequestRules, ToolError, ToolErrorInternals};
use url::{Origin, Url};

use crate::notes::Notes;

/// A new browser asks for this URL, which the proxy answers itself. That proves that Chromium uses
/// the proxy, and has it learn the password before a WebSocket needs it.
pub const GREETING_URL: &str = "http://toolcell.invalid/";

const MAX_ORIGINS: usize = 4096;
/// Chromium may connect to a host just before a page asks for it, and then use that connection.
const EARLY_CONNECTION_WAIT: Duration = Duration::from_secs(3);

/// What a connection through the proxy is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose<'a> {
    /// One request of plain HTTP, with this method.
    Request(&'a str),
    /// Any requests within TLS, which the proxy cannot see.
    Https,
    WebSocket,
}

pub struct Access {
    hosts: Arc<AllowedHosts>,
    /// The rules of the latest call. Until there has been one, nothing is allowed.
    pub rules: Mutex<Option<Arc<dyn RequestRules>>>,
    /// The origins that pages have asked for, and were allowed. What Chromium asks for by itself,
    /// such as updates and form predictions, is not among them.
    origins: watch::Sender<HashSet<Origin>>,
    /// Why the proxy could not serve each origin during the present navigation. Chromium knows only
    /// that it has failed.
    pub failures: Mutex<HashMap<Origin, ToolError>>,
    pub notes: Mutex<Notes>,
}

impl Access {
    pub fn new(hosts: Arc<AllowedHosts>) -> Self {
        let (rules, origins, failures, notes) = Default::default();
        Self { hosts, rules, origins, failures, notes }
    }

    /// Judges a request that a page is about to make, by its whole URL.
    pub fn admit_request(&self, method: &str, text: &str) -> Result<(), String> {
        let judge = || {
            let url = Url::parse(text).map_err(|error| format!("it is no URL: {error}"))?;
            self.hosts.check_url(&url).map_err(|error| error.to_string())?;
            self.rules()?.check_request(method, text).map(|()| url.origin())
        };
        let origin = judge().inspect_err(|reason| self.notes.lock().refuse(text, reason))?;
        self.origins.send_if_modified(|origins| {
            if origins.len() >= MAX_ORIGINS {
                origins.clear();
            }
            origins.insert(origin)
        });
        Ok(())
    }

    /// Connects to the host of `url`, if it and all of its addresses are allowed.
    pub async fn connect(&self, url: &Url, purpose: Purpose<'_>) -> Option<TcpStream> {
        let origin = url.origin();
        if purpose != Purpose::WebSocket {
            let mut origins = self.origins.subscribe();
            let is_asked_for = origins.wait_for(|origins| origins.contains(&origin));
            tokio::time::timeout(EARLY_CONNECTION_WAIT, is_asked_for).await.ok()?.ok()?;
        }
        let connecting = async {
            self.hosts.check_url(url)?;
            let judged = self.rules().and_then(|rules| match purpose {
                Purpose::Request(method) => rules.check_request(method, url.as_str()),
                Purpose::Https => Ok(()),
                Purpose::WebSocket => rules.check_socket(url.as_str()),
            });
            judged.map_err(ToolError::denied)?;
            // The connection goes to the very addresses that were checked, so a name cannot lead
            // elsewhere the second time that it is resolved.
            let addresses = self.hosts.addresses_of(url).await?;
            TcpStream::connect(&*addresses).await.map_err(|error| {
                ToolError::new(format!("cannot connect to {}: {error}", url.authority()))
            })
        };
        let error = match connecting.await {
            Ok(stream) => return stream.set_nodelay(true).ok().map(|()| stream),
            Err(error) => error,
        };
        if error.is_denied() {
            let shown = match purpose {
                Purpose::Request(_) | Purpose::Https => url.to_string(),
                Purpose::WebSocket => format!("a WebSocket to {}", url.authority()),
            };
            self.notes.lock().refuse(&shown, &error.to_string());
        }
        if purpose != Purpose::WebSocket {
            self.note_failure(url, error);
        }
        None
    }

    pub fn note_failure(&self, url: &Url, error: ToolError) {
        let mut failures = self.failures.lock();
        if failures.len() < MAX_ORIGINS {
            failures.insert(url.origin(), error);
        }
    }

    fn rules(&self) -> Result<Arc<dyn RequestRules>, String> {
        self.rules.lock().clone().ok_or_else(|| "no run uses this browser".into())
    }
}
