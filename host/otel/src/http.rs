//! The client for OTLP over HTTP. The SDK's own calls every failure a network error, even a refused
//! key, and would follow a redirect with the user's headers.

use std::sync::Arc;

use async_trait::async_trait;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use parking_lot::Mutex;
use reqwest::{Certificate, Identity};
use toolcell_runtime::{cause, client_builder};

use crate::settings::Settings;

#[derive(Debug)]
pub struct Client {
    client: reqwest::Client,
    /// The SDK drops the error of a request, so its cause is left here.
    last_failure: Arc<Mutex<Option<String>>>,
}

impl Client {
    pub fn new(
        settings: &Settings,
        last_failure: Arc<Mutex<Option<String>>>,
    ) -> reqwest::Result<Self> {
        let mut builder = client_builder().timeout(settings.timeout);
        if let Some(pem) = &settings.authorities {
            builder = builder.tls_certs_merge(Certificate::from_pem_bundle(pem)?);
        }
        if let Some((certificate, key)) = &settings.identity {
            builder =
                builder.identity(Identity::from_pem(&[certificate, &b"\n"[..], key].concat())?);
        }
        Ok(Self { client: builder.build()?, last_failure })
    }

    async fn post(&self, request: Request<Bytes>) -> Result<(), String> {
        // The address may hold a password.
        let explain = |error: reqwest::Error| cause(&error.without_url());
        let request = request.try_into().map_err(explain)?;
        match self.client.execute(request).await.map_err(explain)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the collector answers {status}")),
        }
    }
}

#[async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let posted = self.post(request).await;
        posted.inspect_err(|why| *self.last_failure.lock() = Some(why.clone()))?;
        Ok(Response::default())
    }
}
