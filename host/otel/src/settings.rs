//! Reads the `OTEL_*` variables that the SDK ignores, or would silently replace with a default if
//! they were bad. It reads the others itself: headers, the sampler and the batch sizes.

use std::time::Duration;

use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::Protocol;
use opentelemetry_sdk::Resource;

const CAPTURE_VARIABLE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
const DEFAULT_TIMEOUT_MILLISECONDS: u64 = 10_000;

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub protocol: Protocol,
    /// The whole address that spans are sent to.
    pub endpoint: String,
    pub timeout: Duration,
    /// Further certificate authorities to trust, as PEM.
    pub authorities: Option<Vec<u8>>,
    /// The client's certificate and its key, as PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// Whether a variable for compression is set, but names none.
    pub declines_compression: bool,
    pub captures_content: bool,
}

impl Settings {
    /// Returns `None` unless the variables ask for traces over OTLP.
    pub fn read(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let given =
            |name: &str| Some(variable(name)?.trim().to_owned()).filter(|value| !value.is_empty());
        let word = |name: &str| given(name).map(|value| value.to_ascii_lowercase());
        let names = |suffix: &str| {
            ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{suffix}"))
        };
        let otlp_word = |suffix: &str| names(suffix).iter().find_map(|name| word(name));

        let [own_endpoint, base] = names("ENDPOINT").map(|name| given(&name));
        let is_asked_for = match word("OTEL_TRACES_EXPORTER") {
            None => own_endpoint.is_some() || base.is_some(),
            Some(list) => list.split(',').any(|exporter| exporter.trim() == "otlp"),
        };
        if !is_asked_for || word("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return Ok(None);
        }
        let protocol = match otlp_word("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some("grpc") => Protocol::Grpc,
            Some(other) => {
                return Err(format!(
                    "the OTLP protocol is {other:?}; write http/protobuf, http/json or grpc"
                ));
            }
        };
        let endpoint = if protocol == Protocol::Grpc {
            let is_insecure = otlp_word("INSECURE").as_deref() == Some("true");
            match own_endpoint.or(base) {
                None => "http://localhost:4317".into(),
                Some(address) if address.contains("://") => address,
                Some(address) if is_insecure => format!("http://{address}"),
                Some(address) => format!("https://{address}"),
            }
        } else {
            let base = base.as_deref().unwrap_or("http://localhost:4318").trim_end_matches('/');
            own_endpoint.unwrap_or_else(|| format!("{base}/v1/traces"))
        };
        if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
            return Err("the OTLP endpoint must start with http:// or https://".into());
        }
        let timeout = otlp_word("TIMEOUT").map_or(Ok(DEFAULT_TIMEOUT_MILLISECONDS), |text| {
            text.parse().map_err(|_| format!("the OTLP timeout is {text:?}; write milliseconds"))
        })?;
        let file = |suffix: &str| {
            let path = names(suffix).iter().find_map(|name| given(name));
            let read = |path| std::fs::read(&path).map_err(|error| format!("{path}: {error}"));
            path.map(read).transpose()
        };
        let identity = match (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
            (None, None) => None,
            (Some(certificate), Some(key)) => Some((certificate, key)),
            _ => return Err("an OTLP client certificate and its key must both be set".into()),
        };
        let compression = names("COMPRESSION").iter().find_map(|name| variable(name));
        Ok(Some(Self {
            protocol,
            endpoint,
            // The specification gives zero the meaning that there is no limit.
            timeout: Duration::from_millis(if timeout == 0 { u32::MAX.into() } else { timeout }),
            authorities: file("CERTIFICATE")?,
            identity,
            declines_compression: matches!(compression.as_deref(), Some("" | "none")),
            captures_content: matches!(
                word(CAPTURE_VARIABLE).as_deref(),
                Some("true" | "span_only" | "span_and_event")
            ),
        }))
    }
}

/// Returns what the variables say of this process. Its service is `toolcell` unless they name one.
pub fn resource() -> Resource {
    let detected = Resource::builder().build();
    let name = detected.get(&Key::new("service.name")).map(|name| name.to_string());
    // The SDK lets OTEL_RESOURCE_ATTRIBUTES override this variable, which the specification forbids.
    let chosen = std::env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.is_empty());
    match chosen.or(name.filter(|name| !name.starts_with("unknown_service"))) {
        Some(name) => Resource::builder().with_service_name(name),
        None => Resource::builder()
            .with_service_name("toolcell")
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION"))),
    }
    .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads words such as `ENDPOINT=x`. A name that does not start with `OTEL` is one of OTLP's.
    fn read(words: &str) -> Result<Option<Settings>, String> {
        Settings::read(&|name| {
            let name = name.trim_start_matches("OTEL_EXPORTER_OTLP_");
            words
                .split(' ')
                .find_map(|word| Some(word.strip_prefix(name)?.strip_prefix('=')?.into()))
        })
    }

    #[test]
    fn nothing_is_exported_unless_it_is_asked_for() {
        for words in [
            "",
            "ENDPOINT=",
            "OTEL_SERVICE_NAME=a PROTOCOL=nonsense METRICS_ENDPOINT=http://a",
            "ENDPOINT=http://a OTEL_SDK_DISABLED=TRUE",
            "ENDPOINT=http://a OTEL_TRACES_EXPORTER=none",
            "ENDPOINT=http://a OTEL_TRACES_EXPORTER=console",
        ] {
            assert_eq!(read(words), Ok(None), "{words}");
        }
    }

    #[test]
    fn the_endpoint_follows_the_specification() {
        for (words, endpoint) in [
            ("OTEL_TRACES_EXPORTER=console,otlp", "http://localhost:4318/v1/traces"),
            ("OTEL_TRACES_EXPORTER=otlp PROTOCOL=grpc", "http://localhost:4317"),
            ("ENDPOINT=https://a/base/\r", "https://a/base/v1/traces"),
            ("ENDPOINT=http://a TRACES_ENDPOINT=http://b/in", "http://b/in"),
            ("ENDPOINT=http://a TRACES_ENDPOINT=", "http://a/v1/traces"),
            ("ENDPOINT=a:4317 PROTOCOL=http/json TRACES_PROTOCOL=grpc", "https://a:4317"),
            ("ENDPOINT=a:4317 PROTOCOL=grpc INSECURE=true", "http://a:4317"),
        ] {
            assert_eq!(read(words).unwrap().unwrap().endpoint, endpoint, "{words}");
        }
    }

    #[test]
    fn a_bad_value_is_not_replaced_by_a_default() {
        assert!(read("ENDPOINT=a:4318").unwrap_err().contains("http://"));
        assert!(read("ENDPOINT=http://a PROTOCOL=thrift").unwrap_err().contains("thrift"));
        assert!(read("ENDPOINT=http://a TIMEOUT=5s").unwrap_err().contains("milliseconds"));
        assert!(read("ENDPOINT=http://a CERTIFICATE=/no/such").unwrap_err().contains("/no/such"));
    }
}
