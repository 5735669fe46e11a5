//! The dialogue that turns a started Python into a supervised sandbox.

use std::collections::BTreeMap;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio_util::sync::DropGuard;
use toolcell_core::{BackendError, Enforcement, Limit, Mechanism, PrivateFolder, Workspace};

use crate::bundle::{BUNDLE, GREETING};
use crate::launcher::{Reader, Writer};
use crate::messages::{self, MAX_LISTING_BYTES};
use crate::stream::Stream;
use crate::workspace::listing::Listing;
use crate::workspace::masks::masks;
use crate::{Isolation, Launcher, Link, Plan, Postmortem};

/// A login may print a banner first.
const MAX_NOISE_BYTES: u64 = 64 << 10;
/// For each step. The first may include a hosted sandbox's cold start.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
enum Said {
    /// The files of a workspace that is used in place.
    Found(Listing),
    /// The hashes of the contents that it does not have.
    Missing(Vec<String>),
    Ready(Ready),
    CannotConfine(String),
    Failed(String),
}

#[derive(Deserialize)]
struct Ready {
    python: String,
    limits: BTreeMap<Limit, (Enforcement, String)>,
    listing: Option<Listing>,
}

/// Dropping it ends the sandbox.
pub struct Connection {
    pub stream: Arc<Stream>,
    pub direct_rpc: Option<UnixStream>,
    pub mechanisms: BTreeMap<Limit, Mechanism>,
    /// The workspace as the sandbox first saw it, unless it is this machine's own.
    pub listing: Option<Listing>,
    /// See [`Plan::with_folder`].
    pub folder: Option<Arc<PrivateFolder>>,
    /// See [`Plan::shares_layer`].
    pub layer: Option<OwnedFd>,
    /// Completes some time after the stream has ended.
    pub gone: Shared<BoxFuture<'static, Postmortem>>,
    _end_on_drop: DropGuard,
}

impl Connection {
    pub async fn open(
        launcher: &dyn Launcher,
        plan: &Plan,
        workspace: Arc<Workspace>,
    ) -> Result<Self, BackendError> {
        let (plan, folder) =
            &plan.with_folder().map_err(BackendError::while_trying("make a folder"))?;
        let Link { reader, writer, rpc, gone } = launcher.launch(plan).await?;
        let mut setup = Setup { reader: BufReader::new(reader), writer, plan, workspace };
        let ready = match setup.run().await {
            Ok(Ok(ready)) => ready,
            failed => {
                setup.writer.shutdown().await.ok();
                drop(setup);
                let said = gone.await.said;
                let action = format!("start the {} sandbox", launcher.name());
                return Err(match failed {
                    Ok(Err(refusal)) => refusal,
                    Err(error) if said.is_empty() => BackendError::while_trying(action)(error),
                    _ => BackendError::while_trying(action)(said),
                });
            }
        };
        let rpc = rpc();
        let layer = rpc.as_ref().filter(|_| plan.shares_layer).and_then(receive_handle);
        let direct_rpc = rpc.map(|it| it.set_nonblocking(true).and_then(|()| it.try_into()));
        launcher.found_python(&ready.python);
        let (stream, closed) = Stream::start(setup.reader, setup.writer);
        let in_use = folder.clone();
        let gone = gone.inspect(move |_| drop(in_use));
        let gone = tokio::spawn(closed.then(|()| gone)).map(Result::unwrap_or_default);
        let mechanisms = (ready.limits.into_iter())
            .map(|(limit, (enforcement, how))| (limit, Mechanism::new(enforcement, how)));
        Ok(Self {
            _end_on_drop: stream.end_on_drop(),
            stream,
            direct_rpc: direct_rpc
                .transpose()
                .map_err(BackendError::while_trying("connect to the sandbox"))?,
            mechanisms: mechanisms.collect(),
            listing: ready.listing,
            folder: folder.clone(),
            layer,
            gone: gone.boxed().shared(),
        })
    }
}

/// It was sent before the supervisor said that it is ready, and so before any script ran.
fn receive_handle(socket: &std::os::unix::net::UnixStream) -> Option<OwnedFd> {
    let (mut byte, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut byte)], &mut rights, RecvFlags::DONTWAIT).ok()?;
    let RecvAncillaryMessage::ScmRights(mut handles) = rights.drain().next()? else { return None };
    // The copy is not inherited by the programs that the host starts.
    handles.next()?.try_clone().ok()
}

struct Setup<'a> {
    reader: BufReader<Reader>,
    writer: Writer,
    plan: &'a Plan,
    workspace: Arc<Workspace>,
}

async fn patiently<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(PATIENCE, step).await?
}

impl Setup<'_> {
    /// The outer error is the stream's, which the postmortem explains better.
    async fn run(&mut self) -> io::Result<Result<Ready, BackendError>> {
        patiently(self.greet()).await?;
        patiently(messages::send(&mut self.writer, self.plan, &[])).await?;
        let mut found = None;
        // One question at most, then the outcome.
        for _ in 0..2 {
            let (said, _) =
                patiently(messages::receive(&mut self.reader, MAX_LISTING_BYTES, 0)).await?;
            let answered = match said {
                Said::Found(listing) => self.send_masks(found.insert(listing)).await?,
                Said::Missing(hashes) => self.send_contents(hashes).await?,
                Said::Ready(ready) => {
                    return Ok(Ok(Ready { listing: ready.listing.or(found), ..ready }));
                }
                Said::CannotConfine(cause) => Err(self.cannot_confine(&cause)),
                Said::Failed(cause) => Err(BackendError::while_trying("set up the sandbox")(cause)),
            };
            if let Err(refusal) = answered {
                return Ok(Err(refusal));
            }
        }
        Err(io::Error::other("it does not follow the protocol"))
    }

    async fn greet(&mut self) -> io::Result<()> {
        let mut lines = (&mut self.reader).take(MAX_NOISE_BYTES).split(b'\n');
        while let Some(line) = lines.next_segment().await? {
            match line.strip_prefix(GREETING.as_bytes()) {
                Some(b"ready") => return Ok(()),
                Some(b"empty") => return self.writer.write_all(&BUNDLE).await,
                Some(_) => return Err(io::Error::other("the stream is altered, as by a terminal")),
                None => {}
            }
        }
        Err(io::Error::other("Python never answered"))
    }

    async fn send_masks(&mut self, listing: &Listing) -> io::Result<Result<(), BackendError>> {
        match masks(listing, &self.workspace.grant().rules, self.plan.writable) {
            Ok(masks) => patiently(messages::send(&mut self.writer, &masks, &[])).await.map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    async fn send_contents(&mut self, hashes: Vec<String>) -> io::Result<Result<(), BackendError>> {
        let mut offered = self.plan.copy.as_ref().map(|copy| copy.by_hash()).unwrap_or_default();
        let (files, mut bytes) = (hashes.len(), 0);
        for hash in hashes {
            let unknown = || io::Error::other("it asked for a file that was not offered");
            let entry = offered.remove(hash.as_str()).ok_or_else(unknown)?.clone();
            let workspace = self.workspace.clone();
            let content =
                match tokio::task::spawn_blocking(move || entry.content(&workspace)).await? {
                    Ok(content) => content,
                    Err(refusal) => return Ok(Err(refusal)),
                };
            bytes += content.len();
            patiently(messages::send(&mut self.writer, &(), &content)).await?;
        }
        tracing::info!(files, bytes, "workspace sent");
        Ok(Ok(()))
    }

    fn cannot_confine(&self, cause: &str) -> BackendError {
        let remedy = match self.plan.isolation {
            Isolation::Kernel => {
                ". It needs Linux 5.14 with unprivileged user namespaces allowed. Use --backend \
                 wasi or docker, or pass --unconfined to give the script all of that user's access"
            }
            _ => "",
        };
        BackendError::Refused(format!("the script cannot be confined: {cause}{remedy}"))
    }
}
