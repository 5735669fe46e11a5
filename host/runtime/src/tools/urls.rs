//! The one spelling of a URL that rules and approvals use.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde_json::{Map, Value};
use url::{Position, Url};

/// Looser readings of a canonical URL, which many servers treat as the same resource.
pub const ALIASES: [fn(&str) -> String; 3] =
    [without_query, decoded, |url| decoded(&without_query(url))];

/// Normalises a URL as RFC 3986 does, and drops the fragment, which is never sent. Text that is not
/// a URL stays as it is, because no request can be made from it.
pub fn canonical(text: &str) -> String {
    let Ok(url) = Url::parse(text.trim()) else { return text.to_owned() };
    let origin = url[..Position::AfterHost].trim_end_matches('.');
    let rest = normalise_escapes(&url[Position::AfterHost..Position::AfterQuery]);
    format!("{origin}{rest}")
}

/// Returns the parameters in a URL's query, with a list for a key that is repeated.
pub fn query_of(text: &str) -> Option<Value> {
    let mut parameters = Map::new();
    for (key, value) in Url::parse(text).ok()?.query_pairs() {
        match parameters.get_mut(&*key) {
            Some(Value::Array(values)) => values.push(value.into()),
            Some(first) => *first = Value::Array(vec![first.take(), value.into()]),
            None => drop(parameters.insert(key.into_owned(), value.into())),
        }
    }
    (!parameters.is_empty()).then_some(parameters.into())
}

/// Rewrites a rule's glob so that it can match [`canonical`] URLs.
pub fn canonical_glob(glob: &str) -> Result<String, String> {
    let has_wildcard = |text: &str| text.contains(['*', '?', '[', '{']);
    if glob.split('/').any(|segment| matches!(segment, "." | "..")) {
        return Err("URLs are judged with \".\" and \"..\" resolved".into());
    }
    let Some((scheme, rest)) = glob.split_once("://") else {
        let literal_start = glob.split(['*', '?', '[', '{']).next().unwrap_or_default();
        let can_start = |scheme: &&str| scheme.starts_with(literal_start);
        if has_wildcard(glob) && ["http://", "https://"].iter().any(can_start) {
            return Ok(normalise_escapes(glob));
        }
        return Err("a URL starts with http:// or https://".into());
    };
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let mut origin = format!("{scheme}://{authority}").to_lowercase();
    if has_wildcard(&origin) {
        let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
        origin.truncate(origin.strip_suffix(default_port).unwrap_or(&origin).len());
    } else {
        origin = canonical(&origin).trim_end_matches('/').to_owned();
    }
    let path = if path.is_empty() && !origin.ends_with(['*', '}']) { "/" } else { path };
    Ok(origin + &normalise_escapes(path))
}

fn without_query(url: &str) -> String {
    url.split('?').next().unwrap_or_default().to_owned()
}

/// Decodes every escape, and then resolves the slashes and dots that were escaped.
fn decoded(url: &str) -> String {
    let url = replace_escapes(url, |_| true);
    let Some((scheme, rest)) = url.split_once("://") else { return url };
    let (place, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let mut segments = Vec::new();
    for segment in place.split('/') {
        match segment {
            "" | "." => {}
            ".." => segments.truncate(segments.len().saturating_sub(1).max(1)),
            segment => segments.push(segment),
        }
    }
    let end = if place.ends_with('/') { "/" } else { "" };
    format!("{scheme}://{}{end}{query}", segments.join("/"))
}

fn normalise_escapes(text: &str) -> String {
    replace_escapes(text, |byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
}

/// Decodes the escapes of the bytes that `is_decoded` picks, and puts the rest in upper case.
fn replace_escapes(text: &str, is_decoded: fn(u8) -> bool) -> String {
    static ESCAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("%[0-9A-Fa-f]{2}").expect("the pattern is valid"));
    let replaced = ESCAPE.replace_all(text.as_bytes(), |escape: &Captures<'_>| {
        match u8::from_str_radix(&String::from_utf8_lossy(&escape[0][1..]), 16) {
            Ok(byte) if is_decoded(byte) => vec![byte],
            _ => escape[0].to_ascii_uppercase(),
        }
    });
    String::from_utf8_lossy(&replaced).into_owned()
}
