//! Signs requests and checks their signatures, as the Standard Webhooks specification has it.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::HeaderMap;
use ring::hmac;
use toolcell_runtime::journal::now;

use crate::time::SECOND;

const MIN_KEY_BYTES: usize = 16;
/// A request whose time is further from now than this is refused, so that a recorded one goes stale.
const TOLERANCE_SECONDS: u64 = 5 * 60;

pub struct Signer(hmac::Key);

/// The headers of a request whose time is recent. Its signature can be checked only with its body.
pub struct Claim {
    id: String,
    time: String,
    signatures: String,
}

fn signed_content(id: &str, time: &str, body: &[u8]) -> Vec<u8> {
    [id.as_bytes(), time.as_bytes(), body].join(&b'.')
}

fn seconds_now() -> i64 {
    now() / SECOND
}

impl Claim {
    pub fn of(headers: &HeaderMap) -> Result<Self, String> {
        let header = |name: &str| {
            let value = headers.get(name).and_then(|value| value.to_str().ok());
            value.map(String::from).ok_or_else(|| format!("the header {name} is missing"))
        };
        let time = header("webhook-timestamp")?;
        if !time.parse().is_ok_and(|time: i64| time.abs_diff(seconds_now()) <= TOLERANCE_SECONDS) {
            return Err(format!("webhook-timestamp must be within {TOLERANCE_SECONDS} s of now"));
        }
        Ok(Self { id: header("webhook-id")?, time, signatures: header("webhook-signature")? })
    }
}

impl Signer {
    /// A secret that starts with `whsec_` has its key in base64, and any other is the key itself.
    pub fn new(secret: &str) -> Result<Self, String> {
        let key = match secret.trim().strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD
                .decode(encoded)
                .map_err(|_| "secret must have base64 after whsec_")?,
            None => secret.trim().into(),
        };
        if key.len() < MIN_KEY_BYTES {
            return Err(format!("secret must have at least {MIN_KEY_BYTES} bytes"));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &key)))
    }

    /// Returns the headers that sign `body`.
    pub fn sign(&self, id: &str, body: &[u8]) -> [(&'static str, String); 3] {
        let time = seconds_now().to_string();
        let tag = hmac::sign(&self.0, &signed_content(id, &time, body));
        let signature = format!("v1,{}", BASE64_STANDARD.encode(tag));
        [("webhook-id", id.into()), ("webhook-timestamp", time), ("webhook-signature", signature)]
    }

    pub fn has_signed(&self, claim: &Claim, body: &[u8]) -> bool {
        let tag = hmac::sign(&self.0, &signed_content(&claim.id, &claim.time, body));
        let offered = claim.signatures.split(' ').filter_map(|entry| entry.strip_prefix("v1,"));
        let mut offered = offered.filter_map(|signature| BASE64_STANDARD.decode(signature).ok());
        offered.any(|signature| subtle::ConstantTimeEq::ct_eq(&signature[..], tag.as_ref()).into())
    }
}
