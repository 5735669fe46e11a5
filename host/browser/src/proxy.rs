//! The HTTP proxy that is one browser's only way to the network.
//!
//! It listens on loopback, where any user of the machine can connect, so it has a random password
//! that only its browser is told. It has two ports, because Chromium asks for a WebSocket and for an
//! HTTPS connection in the same words, and the rules can judge only the latter.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::{Either, Empty};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rand::distr::{Alphanumeric, SampleString};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use toolcell_runtime::ToolError;
use url::{Position, Url};

use crate::access::{Access, GREETING_URL, Purpose};

pub const USER: &str = "toolcell";
/// Each connection costs the host two descriptors. Further ones wait.
const MAX_CONNECTIONS: usize = 256;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

type Response = hyper::Response<Either<Incoming, Empty<Bytes>>>;

#[derive(Clone, Copy, PartialEq)]
enum Port {
    /// This port gets plain HTTP, and WebSockets of both kinds.
    Plain,
    Https,
}

pub struct Proxy {
    access: Arc<Access>,
    pub password: String,
    /// Where the proxy is, as Chromium's `--proxy-server` takes it.
    pub servers: String,
    pub was_greeted: AtomicBool,
    stopped: CancellationToken,
}

impl Proxy {
    /// Starts the proxy, which serves until `stopped` is cancelled.
    pub fn start(access: Arc<Access>, stopped: CancellationToken) -> io::Result<Arc<Self>> {
        let listen = || {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            io::Result::Ok((listener.local_addr()?, TcpListener::from_std(listener)?))
        };
        let ((plain, plain_listener), (https, https_listener)) = (listen()?, listen()?);
        let proxy = Arc::new(Self {
            access,
            password: Alphanumeric.sample_string(&mut rand::rng(), 32),
            // The entry `socks` is the one that Chromium takes for WebSockets and any other scheme.
            servers: format!("http={plain};https={https};socks=http://{plain}"),
            was_greeted: AtomicBool::new(false),
            stopped,
        });
        proxy.spawn(proxy.clone().accept(plain_listener, Port::Plain));
        proxy.spawn(proxy.clone().accept(https_listener, Port::Https));
        Ok(proxy)
    }

    fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(work));
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, port: Port) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = room.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            stream.set_nodelay(true).ok();
            let (proxy, permit) = (self.clone(), Arc::new(permit));
            let service = service_fn(move |request| {
                let (proxy, permit) = (proxy.clone(), permit.clone());
                async move { Ok::<_, Infallible>(proxy.answer(request, port, permit).await) }
            });
            let mut server = hyper::server::conn::http1::Builder::new();
            server.timer(TokioTimer::new()).preserve_header_case(true);
            self.spawn(server.serve_connection(TokioIo::new(stream), service).with_upgrades());
        }
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        port: Port,
        permit: Arc<OwnedSemaphorePermit>,
    ) -> Response {
        let expected =
            format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{}", self.password)));
        let given = request.headers_mut().remove(header::PROXY_AUTHORIZATION);
        if !given.is_some_and(|given| given.as_bytes().ct_eq(expected.as_bytes()).into()) {
            let mut response = empty(StatusCode::PROXY_AUTHENTICATION_REQUIRED);
            let challenge = HeaderValue::from_static("Basic realm=\"toolcell\"");
            response.headers_mut().insert(header::PROXY_AUTHENTICATE, challenge);
            return response;
        }
        let method = request.method().clone();
        let is_tunnel = method == Method::CONNECT;
        let target = request.uri();
        let (url, purpose) = match (is_tunnel, port) {
            (true, Port::Https) => (format!("https://{target}"), Purpose::Https),
            (true, Port::Plain) => (format!("https://{target}"), Purpose::WebSocket),
            (false, _) => (target.to_string(), Purpose::Request(method.as_str())),
        };
        if url == GREETING_URL {
            self.was_greeted.store(true, Relaxed);
            return empty(StatusCode::NO_CONTENT);
        }
        let Ok(url) = Url::parse(&url) else { return empty(StatusCode::BAD_REQUEST) };
        let Some(mut server) = self.access.connect(&url, purpose).await else {
            return empty(StatusCode::BAD_GATEWAY);
        };
        if is_tunnel {
            self.spawn(async move {
                let _permit = permit;
                let mut browser = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
                tokio::io::copy_bidirectional(&mut browser, &mut server).await.ok()
            });
            return empty(StatusCode::OK);
        }
        // A failure gets an answer too, since Chromium repeats a request whose connection is cut.
        self.forward(request, &url, server).await.unwrap_or_else(|error| {
            self.access.note_failure(&url, error);
            empty(StatusCode::BAD_GATEWAY)
        })
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        url: &Url,
        server: TcpStream,
    ) -> Result<Response, ToolError> {
        let path = request.uri().path_and_query().map(|path| path.as_str());
        *request.uri_mut() = path.unwrap_or(&url[Position::BeforePath..]).parse()?;
        request.headers_mut().remove("proxy-connection");
        let mut client = hyper::client::conn::http1::Builder::new();
        let handshake = client.preserve_header_case(true).handshake(TokioIo::new(server));
        let (mut sender, connection) = handshake.await?;
        self.spawn(connection);
        let response = sender.send_request(request).await?;
        // Chromium would take this status for the proxy's own, and forget the password.
        if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(ToolError::new("the server has answered as if it were a proxy"));
        }
        Ok(response.map(Either::Left))
    }
}

fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Right(Empty::new()));
    *response.status_mut() = status;
    response
}
