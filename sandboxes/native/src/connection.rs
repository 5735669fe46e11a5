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
use crate::cipher::Decrypting;
use crate::messages::{self, MAX_LISTING_BYTES, Reader, Writer};
use crate::stream::Stream;
use crate::workspace::listing::Listing;
use crate::workspace::masks::{self, Access};
use crate::workspace::proof::{self, WrongWorkspace};
use crate::workspace::remote;
use crate::workspace::watch::Cover;
use crate::{ExitReport, Isolation, Launcher, Link, Plan};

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
    WrongWorkspace(String),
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
    pub gone: Shared<BoxFuture<'static, ExitReport>>,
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
        let mut setup =
            Setup { reader: BufReader::new(reader), writer, plan, workspace, cover: None };
        let ready = match setup.run().await {
            Ok(Ok(ready)) => ready,
            failed => {
                setup.writer.shutdown().await.ok();
                drop(setup);
                let stderr_tail = gone.await.stderr_tail;
                let action = format!("start the {} sandbox", launcher.name());
                return Err(match failed {
                    Ok(Err(refusal)) => refusal,
                    Err(error) if stderr_tail.is_empty() => {
                        BackendError::while_trying(action)(error)
                    }
                    _ => BackendError::while_trying(action)(stderr_tail),
                });
            }
        };
        let rpc = rpc();
        let layer = rpc.as_ref().filter(|_| plan.shares_layer).and_then(receive_handle);
        let direct_rpc = rpc.map(|it| it.set_nonblocking(true).and_then(|()| it.try_into()));
        launcher.found_python(&ready.python);
        let (stream, closed) = Stream::start(setup.reader, setup.writer);
        if let Some(cover) = setup.cover {
            stream.obey_reports(cover);
        }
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
    /// The masks of a workspace that is used in place.
    cover: Option<Cover>,
}

fn wrong_workspace(problem: WrongWorkspace) -> BackendError {
    BackendError::while_trying("set up the sandbox")(problem)
}

async fn patiently<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(PATIENCE, step).await?
}

impl Setup<'_> {
    /// The outer error is the stream's, which the postmortem explains better.
    async fn run(&mut self) -> io::Result<Result<Ready, BackendError>> {
        patiently(self.greet()).await?;
        if let Some(key) = self.plan.key {
            let plain =
                std::mem::replace(&mut self.reader, BufReader::new(Box::pin(tokio::io::empty())));
            self.reader = BufReader::new(Box::pin(Decrypting::new(Box::pin(plain), key)));
        }
        // A container's replacements are mounted by its launcher.
        let needs_contents = self.plan.isolation == Isolation::Kernel;
        let contents = if needs_contents { masks::contents(&self.plan.masks) } else { Vec::new() };
        patiently(messages::send(&mut self.writer, self.plan, &contents)).await?;
        let mut found = None;
        // One question at most, then the outcome.
        for _ in 0..2 {
            let (stderr_tail, _) =
                patiently(messages::receive(&mut self.reader, MAX_LISTING_BYTES, 0)).await?;
            let answered = match stderr_tail {
                Said::Found(listing) => self.send_masks(found.insert(listing)).await?,
                Said::Missing(hashes) => self.send_contents(hashes).await?,
                Said::Ready(ready) => {
                    if let Some((layer, marker)) =
                        self.plan.layer.as_ref().zip(self.plan.marker.as_ref())
                        && let Err(problem) = proof::check_marker_is_gone(layer, marker)
                    {
                        return Ok(Err(wrong_workspace(problem)));
                    }
                    return Ok(Ok(Ready { listing: ready.listing.or(found), ..ready }));
                }
                Said::CannotConfine(cause) => Err(self.cannot_confine(&cause)),
                Said::WrongWorkspace(cause) => Err(wrong_workspace(WrongWorkspace(cause))),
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
        let access = if self.plan.writable { Access::WritesInPlace } else { Access::ReadOnly };
        let grant = self.workspace.grant();
        let sending =
            remote::send_masks(&mut self.reader, &mut self.writer, listing, grant, access);
        let cover = patiently(sending).await?;
        Ok(cover.map(|cover| self.cover = Some(cover)))
    }

    async fn send_contents(&mut self, hashes: Vec<String>) -> io::Result<Result<(), BackendError>> {
        let mut offered = self.plan.copy.as_ref().map(|copy| copy.by_hash()).unwrap_or_default();
        let unknown = || io::Error::other("it asked for a file that was not offered");
        let entries =
            hashes.iter().map(|hash| offered.remove(hash.as_str()).cloned().ok_or_else(unknown));
        let entries = entries.collect::<io::Result<Vec<_>>>()?;
        let (sender, mut chunks) = tokio::sync::mpsc::channel(4);
        let workspace = self.workspace.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let send = |chunk, is_last| drop(sender.blocking_send((chunk, is_last)));
            let mut wanted = entries.iter().take_while(|_| !sender.is_closed());
            wanted.try_for_each(|entry| entry.read(&workspace, send))
        });
        let (files, mut bytes) = (hashes.len(), 0);
        while let Some((chunk, is_last)) = chunks.recv().await {
            bytes += chunk.len();
            patiently(messages::send(&mut self.writer, &is_last, &chunk)).await?;
        }
        if let Err(refusal) = reading.await? {
            return Ok(Err(refusal));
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
