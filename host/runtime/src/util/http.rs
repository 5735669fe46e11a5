//! What toolcell's HTTP clients share: those of the web tools, of mounts and of models.

use std::net::IpAddr;
use std::sync::LazyLock;

use reqwest::{ClientBuilder, Response, redirect};
use toolcell_core::root_cause;
use url::{Host, Url};

/// Whether the machine has CA certificates. Without any, reqwest builds no client by default.
static HAS_CA_CERTIFICATES: LazyLock<bool> = LazyLock::new(|| {
    install_crypto_provider();
    reqwest::Client::builder().no_proxy().build().is_ok()
});

/// Returns a builder for a client that follows no redirects, because a redirect would carry the
/// request's headers to another host.
pub fn client_builder() -> ClientBuilder {
    install_crypto_provider();
    let name = concat!("toolcell/", env!("CARGO_PKG_VERSION"));
    let builder = reqwest::Client::builder().user_agent(name).redirect(redirect::Policy::none());
    // A client that trusts no certificate fails on HTTPS, and still serves for plain HTTP.
    if *HAS_CA_CERTIFICATES { builder } else { builder.tls_certs_only([]) }
}

/// Installs the provider of cryptography that TLS needs, unless an embedder has chosen one already.
pub fn install_crypto_provider() {
    #[allow(deprecated, reason = "the default provider adds minutes to each build")]
    rustls::crypto::ring::default_provider().install_default().ok();
}

/// Reads a response's body, or returns `None` as soon as it has more than `max_bytes`. The bytes are
/// counted after they have been decompressed.
pub async fn bounded_body(
    response: &mut Response,
    max_bytes: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > max_bytes {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

/// Formats an error together with the root cause at the bottom of its chain.
pub fn cause(error: &dyn std::error::Error) -> String {
    let text = error
        .source()
        .map_or_else(|| error.to_string(), |source| format!("{error}: {}", root_cause(source)));
    if text.contains("UnknownIssuer") && !*HAS_CA_CERTIFICATES {
        return format!(
            "{text}; this machine has no CA certificates, so install the package ca-certificates \
             or set SSL_CERT_FILE"
        );
    }
    text
}

/// Returns a URL's host if that is an IP address.
pub fn address_of(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

/// Whether a URL names this machine, to which a credential may go unencrypted.
pub fn is_loopback(url: &Url) -> bool {
    url.host_str() == Some("localhost")
        || address_of(url).is_some_and(|address| address.is_loopback())
}
