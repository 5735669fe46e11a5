//! Sends HTTP requests to allowed hosts only. The configured credentials are added to each request,
//! and masked in each response.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode};
use toolcell_protocol::{CallErrorKind, WriteOutcome};
use url::Url;

use super::charset;
use super::hosts::{AllowList, Pattern};
use crate::tools::{CallContext, ToolError, ToolErrorInternals};
use crate::util::Secrets;
use crate::util::http::{bounded_body, cause, client_builder, is_loopback};

const MAX_BODY_BYTES: usize = 10 << 20;
const MAX_REDIRECTS: usize = 10;
const MAX_CLIENTS: usize = 32;
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub fn request_error(error: reqwest::Error) -> ToolError {
    ToolError::new(cause(&error.without_url()))
}

pub async fn read_body(mut response: reqwest::Response) -> Result<Vec<u8>, ToolError> {
    let body = bounded_body(&mut response, MAX_BODY_BYTES).await.map_err(request_error)?;
    body.ok_or_else(|| {
        ToolError::of_kind(CallErrorKind::TooLarge, "the response has more than 10 MiB")
    })
}

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub struct Response {
    pub url: String,
    pub status: StatusCode,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Response {
    fn content_type(&self) -> &str {
        self.headers.get("content-type").map_or("", String::as_str)
    }

    /// Returns the media type without its parameters, which servers often get wrong.
    pub fn media_type(&self) -> Option<mime::Mime> {
        self.content_type().split([';', ',']).next()?.trim().parse().ok()
    }

    pub fn is_html(&self) -> bool {
        self.media_type()
            .is_some_and(|kind| kind.subtype() == mime::HTML || kind.subtype() == "xhtml")
    }

    /// Decodes the body in the encoding that the response declares, or else as UTF-8. This blocks
    /// while it looks through a page for its declaration.
    pub fn text(&self) -> Text {
        let may_be_html = self.is_html() || self.media_type().is_none();
        let declared = charset::declared(self.content_type(), &self.body, may_be_html);
        let (content, _, had_errors) = declared.unwrap_or(encoding_rs::UTF_8).decode(&self.body);
        let flaw = had_errors.then(|| match declared {
            Some(encoding) => format!("it is not valid {}, which it declares", encoding.name()),
            None => {
                "it is not valid UTF-8, and declares no other encoding that toolcell knows".into()
            }
        });
        Text { content: content.into_owned(), flaw }
    }
}

pub struct Text {
    pub content: String,
    /// Why some bytes became replacement characters, if any did.
    pub flaw: Option<String>,
}

pub struct Client {
    allowed: AllowList,
    credentials: Vec<(Pattern, HeaderMap)>,
    secrets: Secrets,
    /// One client for each host and the addresses that passed the check. A client connects only to
    /// those addresses.
    pinned_clients: Mutex<HashMap<(String, Vec<SocketAddr>), reqwest::Client>>,
}

impl Client {
    pub fn new(
        allowed: AllowList,
        by_host: &BTreeMap<String, BTreeMap<String, String>>,
    ) -> Result<Self, String> {
        let mut credentials = Vec::new();
        let mut secrets = Secrets::default();
        for (host, given) in by_host {
            let mut headers = HeaderMap::new();
            for (name, value) in given {
                let parsed =
                    HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
                let (header_name, header_value) =
                    parsed.ok_or_else(|| format!("the header {name} for {host} is not valid"))?;
                headers.insert(header_name, header_value);
                secrets.add_setting(name, value);
            }
            credentials.push((Pattern::parse(host)?, headers));
        }
        Ok(Self { allowed, credentials, secrets, pinned_clients: Mutex::default() })
    }

    pub fn check_url(&self, url: &Url) -> Result<(), ToolError> {
        self.allowed.check_url(url).map_err(ToolError::denied)
    }

    /// Resolves the URL's host. Fails unless the host and every one of its addresses are allowed.
    pub async fn addresses_of(&self, url: &Url) -> Result<Vec<SocketAddr>, ToolError> {
        self.check_url(url)?;
        let host = url.host_str().unwrap_or_default();
        let url_to_resolve = url.clone();
        let addresses =
            tokio::task::spawn_blocking(move || url_to_resolve.socket_addrs(|| None)).await?;
        let mut addresses =
            addresses.map_err(|error| ToolError::new(format!("cannot resolve {host}: {error}")))?;
        addresses
            .iter()
            .try_for_each(|address| self.allowed.check_address(address.ip(), address.port()))
            .map_err(ToolError::denied)?;
        addresses.sort();
        Ok(addresses)
    }

    pub async fn client_for(&self, url: &Url) -> Result<reqwest::Client, ToolError> {
        let key = (url.host_str().unwrap_or_default().to_owned(), self.addresses_of(url).await?);
        if let Some(client) = self.pinned_clients.lock().get(&key) {
            return Ok(client.clone());
        }
        // No proxy is used, because a proxy would resolve the name again without the check.
        let client = client_builder()
            .no_proxy()
            .resolve_to_addrs(&key.0, &key.1)
            .build()
            .map_err(request_error)?;
        let mut pinned_clients = self.pinned_clients.lock();
        if pinned_clients.len() >= MAX_CLIENTS {
            pinned_clients.clear();
        }
        Ok(pinned_clients.entry(key).or_insert(client).clone())
    }

    /// Sends a request and follows redirects. Each must pass the allow-list and the run's rules.
    pub async fn send(
        &self,
        mut request: Request,
        context: &CallContext,
    ) -> Result<Response, ToolError> {
        let mut response = self.send_once(&request).await?;
        // A server has received the request by now, so a later failure does not prove that the
        // request had no effect.
        let in_doubt = |error: ToolError| error.with_outcome(WriteOutcome::Unknown);
        for redirects in 0.. {
            let status = response.status();
            let location = response.headers().get(header::LOCATION);
            let Some(location) = location.filter(|_| status.is_redirection()) else { break };
            if redirects == MAX_REDIRECTS {
                return Err(ToolError::new(format!(
                    "there were more than {MAX_REDIRECTS} redirects"
                )));
            }
            request.redirect(status, &self.masked_header(location))?;
            context.check_redirect(request.method.as_str(), request.url.as_str())?;
            response = self.send_once(&request).await.map_err(in_doubt)?;
        }
        let was_accepted = response.status().is_success();
        let received = self.receive(response).await;
        received.map_err(|error| if was_accepted { error.made() } else { error })
    }

    async fn send_once(&self, request: &Request) -> Result<reqwest::Response, ToolError> {
        let Request { method, url, headers, body } = request;
        let client = self.client_for(url).await.map_err(ToolError::not_made)?;
        let mut outgoing = client.request(method.clone(), url.clone()).headers(headers.clone());
        if let Some((_, credential)) =
            self.credentials.iter().find(|(host, _)| host.matches_strictly(url))
        {
            if url.scheme() != "https" && !is_loopback(url) {
                let reason = format!("{} has a credential, so use https", url.authority());
                return Err(ToolError::denied(reason).not_made());
            }
            outgoing = outgoing.headers(credential.clone());
        }
        outgoing.body(body.clone()).send().await.map_err(|error| {
            let was_never_sent = error.is_connect() || error.is_builder();
            if was_never_sent { request_error(error).not_made() } else { request_error(error) }
        })
    }

    /// Returns a header's value with secrets masked, because a server may echo a credential.
    fn masked_header(&self, value: &HeaderValue) -> String {
        self.secrets.mask(&String::from_utf8_lossy(value.as_bytes())).0
    }

    async fn receive(&self, response: reqwest::Response) -> Result<Response, ToolError> {
        let url = response.url().to_string();
        let status = response.status();
        let received = response.headers();
        let joined = |name| {
            Vec::from_iter(received.get_all(name).iter().map(|value| self.masked_header(value)))
                .join(", ")
        };
        let headers = received.keys().map(|name| (name.to_string(), joined(name))).collect();
        Ok(Response {
            url,
            status,
            headers,
            body: self.secrets.mask_bytes(&read_body(response).await?).0,
        })
    }
}

impl Request {
    fn redirect(&mut self, status: StatusCode, location: &str) -> Result<(), ToolError> {
        let next = self
            .url
            .join(location)
            .map_err(|error| ToolError::new(format!("bad redirect: {error}")))?;
        if next.origin() != self.url.origin() {
            self.headers.remove(header::AUTHORIZATION);
            self.headers.remove(header::COOKIE);
        }
        let becomes_get = match status {
            StatusCode::SEE_OTHER => self.method != Method::HEAD,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method == Method::POST,
            _ => false,
        };
        if becomes_get {
            self.method = Method::GET;
            self.body = Vec::new();
            self.headers.remove(header::CONTENT_TYPE);
        }
        self.url = next;
        Ok(())
    }
}
