//! Decides what a browser's pages may reach, and notes what they were refused.

use std::collections::HashSet;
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
pub enum Purpose {
    Requests,
    WebSocket,
}

pub struct Access {
    hosts: Arc<AllowedHosts>,
    /// The rules of the latest call. Until there has been one, nothing is allowed.
    pub rules: Mutex<Option<Arc<dyn RequestRules>>>,
    /// The origins that pages have asked for, and were allowed. What Chromium asks for by itself,
    /// such as updates and form predictions, is not among them.
    origins: watch::Sender<HashSet<Origin>>,
    /// Why the latest connection for a page could not be made. Chromium knows only that the proxy
    /// has failed.
    last_failure: Mutex<Option<(Origin, ToolError)>>,
    pub notes: Mutex<Notes>,
}

impl Access {
    pub fn new(hosts: Arc<AllowedHosts>) -> Self {
        let (rules, origins, last_failure, notes) = Default::default();
        Self { hosts, rules, origins, last_failure, notes }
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
    pub async fn connect(&self, url: &Url, purpose: Purpose) -> Option<TcpStream> {
        let origin = url.origin();
        if purpose == Purpose::Requests {
            let mut origins = self.origins.subscribe();
            let is_asked_for = origins.wait_for(|origins| origins.contains(&origin));
            tokio::time::timeout(EARLY_CONNECTION_WAIT, is_asked_for).await.ok()?.ok()?;
        }
        let connecting = async {
            self.hosts.check_url(url)?;
            if purpose == Purpose::WebSocket {
                let checked = self.rules().and_then(|rules| rules.check_socket(url.as_str()));
                checked.map_err(ToolError::denied)?;
            }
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
                Purpose::Requests => url.to_string(),
                Purpose::WebSocket => format!("a WebSocket to {}", url.authority()),
            };
            self.notes.lock().refuse(&shown, &error.to_string());
        }
        self.note_failure(url, error);
        None
    }

    pub fn note_failure(&self, url: &Url, error: ToolError) {
        *self.last_failure.lock() = Some((url.origin(), error));
    }

    /// Returns why the proxy could not serve this URL, if that was its latest failure.
    pub fn take_failure(&self, url: &str) -> Option<ToolError> {
        let (origin, error) = self.last_failure.lock().take()?;
        Url::parse(url).is_ok_and(|url| url.origin() == origin).then_some(error)
    }

    fn rules(&self) -> Result<Arc<dyn RequestRules>, String> {
        self.rules.lock().clone().ok_or_else(|| "no run uses this browser".into())
    }
}
