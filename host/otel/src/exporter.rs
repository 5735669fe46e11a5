//! Sends batches of spans from the SDK's own thread, and tells the user when that fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use opentelemetry_otlp::tonic_types::transport::ClientTlsConfig;
use opentelemetry_otlp::{
    Compression, ExporterBuildError, Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use tokio::runtime::Runtime;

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
    /// The gRPC client needs a runtime, and the agent's may be gone or blocked during a flush. The
    /// HTTP client blocks, and must be used outside any.
    runtime: Option<Runtime>,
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

type Client = (opentelemetry_otlp::SpanExporter, Option<Runtime>);

fn connect(settings: &Settings) -> Result<Client, String> {
    // Both clients use the provider of cryptography that this call installs.
    drop(toolcell_runtime::client_builder());
    let builder = opentelemetry_otlp::SpanExporter::builder();
    // The SDK refuses `none` unless it is given a compression, and every collector must take gzip.
    let compression = settings.declines_compression.then_some(Compression::Gzip);
    if settings.protocol != Protocol::Grpc {
        let http = builder.with_http().with_protocol(settings.protocol);
        let http = compression.into_iter().fold(http, WithHttpConfig::with_compression);
        return Ok((http.with_endpoint(&settings.endpoint).build().map_err(explain)?, None));
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.map_err(|error| error.to_string())?;
    let grpc = builder.with_tonic().with_protocol(Protocol::Grpc);
    let mut grpc = compression.into_iter().fold(grpc, WithTonicConfig::with_compression);
    if settings.endpoint.starts_with("https://") {
        // The SDK's own configuration trusts no certificate at all.
        grpc = grpc.with_tls_config(ClientTlsConfig::new().with_enabled_roots());
    }
    let otlp = runtime.block_on(async { grpc.with_endpoint(&settings.endpoint).build() });
    Ok((otlp.map_err(explain)?, Some(runtime)))
}

impl Exporter {
    pub fn new(settings: &Settings, counts: Arc<Counts>) -> Result<Self, String> {
        // The caller may be within a runtime, where neither client can be made or dropped.
        let connected = std::thread::scope(|scope| scope.spawn(|| connect(settings)).join());
        let (otlp, runtime) = connected.map_err(|_| "the OTLP client cannot be made")??;
        Ok(Self { otlp, runtime, counts, is_failing: AtomicBool::new(false) })
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len();
        let sent = match &self.runtime {
            Some(runtime) => runtime.block_on(self.otlp.export(batch)),
            None => self.otlp.export(batch).await,
        };
        let was_failing = self.is_failing.swap(sent.is_err(), Relaxed);
        match &sent {
            Ok(()) => drop(self.counts.exported.fetch_add(count, Relaxed)),
            Err(_) if was_failing => {}
            Err(OTelSdkError::InternalFailure(why)) => tracing::warn!("cannot export spans: {why}"),
            Err(error) => tracing::warn!("cannot export spans: {error}"),
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
