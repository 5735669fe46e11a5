//! Sends batches of spans from the SDK's own thread, and tells the user when that fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{
    Compression, ExporterBuildError, Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use toolcell_runtime::cause;

use crate::http;
use crate::settings::Settings;

/// Numbers of spans. The SDK drops spans without a word, so they are counted on both sides of it.
#[derive(Debug, Default)]
pub struct Counts {
    pub made: AtomicUsize,
    pub exported: AtomicUsize,
    /// How many had been made when the last flush began.
    pub settled: AtomicUsize,
}

#[derive(Debug)]
pub struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    /// The clients need a runtime, and the agent's may be gone or blocked during a flush.
    runtime: Runtime,
    last_failure: Arc<Mutex<Option<String>>>,
    counts: Arc<Counts>,
    is_failing: AtomicBool,
}

fn explain(error: ExporterBuildError) -> String {
    match error {
        // The address may hold a password.
        ExporterBuildError::InvalidUri(_, why) => format!("the OTLP endpoint is no URL: {why}"),
        other => other.to_string(),
    }
}

fn tls_config(settings: &Settings) -> ClientTlsConfig {
    // The SDK's own configuration trusts no certificate at all.
    let mut config = ClientTlsConfig::new().with_enabled_roots();
    if let Some(pem) = &settings.authorities {
        config = config.ca_certificate(Certificate::from_pem(pem));
    }
    match &settings.identity {
        Some((certificate, key)) => config.identity(Identity::from_pem(certificate, key)),
        None => config,
    }
}

fn connect(
    settings: &Settings,
    last_failure: &Arc<Mutex<Option<String>>>,
) -> Result<opentelemetry_otlp::SpanExporter, String> {
    let builder = opentelemetry_otlp::SpanExporter::builder();
    // The SDK refuses `none` unless it is given a compression, and every collector must take gzip.
    let compression = settings.declines_compression.then_some(Compression::Gzip);
    if settings.protocol != Protocol::Grpc {
        let client = http::Client::new(settings, last_failure.clone());
        let http = builder.with_http().with_http_client(client.map_err(|error| cause(&error))?);
        let http = compression.into_iter().fold(http, WithHttpConfig::with_compression);
        let http = http.with_protocol(settings.protocol).with_endpoint(&settings.endpoint);
        return http.build().map_err(explain);
    }
    let grpc = builder.with_tonic().with_protocol(Protocol::Grpc).with_timeout(settings.timeout);
    let mut grpc = compression.into_iter().fold(grpc, WithTonicConfig::with_compression);
    if settings.endpoint.starts_with("https://") {
        toolcell_runtime::install_crypto_provider();
        grpc = grpc.with_tls_config(tls_config(settings));
    }
    grpc.with_endpoint(&settings.endpoint).build().map_err(explain)
}

impl Exporter {
    pub fn new(settings: &Settings, counts: Arc<Counts>) -> Result<Self, String> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|error| error.to_string())?;
        let last_failure = Arc::default();
        let connected = {
            let _entered = runtime.enter();
            connect(settings, &last_failure)
        };
        match connected {
            Ok(otlp) => Ok(Self { otlp, runtime, last_failure, counts, is_failing: false.into() }),
            Err(why) => {
                // The caller may be within a runtime, where dropping another one would panic.
                runtime.shutdown_background();
                Err(why)
            }
        }
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len();
        let sent = self.runtime.block_on(self.otlp.export(batch));
        let was_failing = self.is_failing.swap(sent.is_err(), Relaxed);
        match &sent {
            Ok(()) => drop(self.counts.exported.fetch_add(count, Relaxed)),
            Err(_) if was_failing => {}
            Err(error) => {
                let why = self.last_failure.lock().take().unwrap_or_else(|| error.to_string());
                tracing::warn!("cannot export spans: {why}");
            }
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
