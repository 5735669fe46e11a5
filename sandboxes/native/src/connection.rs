//! The handshake that turns a started Python process into a supervised sandbox.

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
use crate::confinement_errors::CannotConfine;
use crate::messages::{self, MAX_LISTING_BYTES, Reader, Writer};
use crate::plan::LargerPages;
use crate::stream::Stream;
use crate::workspace::listing::Listing;
use crate::workspace::masks::{self, Access};
use crate::workspace::mount_check::{self, WrongWorkspace};
use crate::workspace::remote;
use crate::workspace::watch::MaskCoverage;
use crate::{ExitReport, Isolation, Launcher, Plan, Transport};

/// How much output may come before the greeting, since a login may print a banner first.
const MAX_BANNER_BYTES: u64 = 64 << 10;
/// The time limit for each step of the setup. The first step may include a hosted sandbox's cold
/// start.
const STEP_TIMEOUT: Duration = Duration::from_secs(300);

/// What the supervisor can send during the setup.
#[derive(Deserialize)]
enum SetupMessage {
    /// The files of a workspace that is used in place.
    Found(Listing),
    /// The hashes of the file contents that the sandbox still needs for its copy.
    Missing(Vec<String>),
    Ready(Ready),
    CannotConfine(CannotConfine),
    LargerPages(u64),
    WrongWorkspace(String),
    Failed(String),
}

#[derive(Deserialize)]
struct Ready {
    python: String,
    limits: BTreeMap<Limit, (Enforcement, String)>,
    listing: Option<Listing>,
    why_unconfined: Option<String>,
}

/// A sandbox that has been set up. Dropping the connection ends the sandbox.
pub struct Connection {
    pub stream: Arc<Stream>,
    pub direct_rpc: Option<UnixStream>,
    pub mechanisms: BTreeMap<Limit, Mechanism>,
    /// The workspace as the sandbox first saw it. It is `None` unless the workspace is a copy or is
    /// on the sandbox's own machine.
    pub listing: Option<Listing>,
    /// Why the kernel could not confine the sandbox, if its plan let it go on all the same.
    pub why_unconfined: Option<String>,
    /// The host folder that holds this sandbox's overlay or copy. See [`Plan::with_folder`].
    pub folder: Option<Arc<PrivateFolder>>,
    /// A handle of the mounted overlay. See [`Plan::shares_layer`].
    pub layer: Option<OwnedFd>,
    /// Completes when the launcher has cleaned up, which is some time after the stream has ended.
    pub teardown: Shared<BoxFuture<'static, ExitReport>>,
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
        let Transport { reader, writer, rpc, teardown } = launcher.launch(plan).await?;
        let mut setup =
            Setup { reader: BufReader::new(reader), writer, plan, workspace, coverage: None };
        let ready = match setup.run().await {
            Ok(Ok(ready)) => ready,
            failed => {
                setup.writer.shutdown().await.ok();
                drop(setup);
                let stderr_tail = teardown.await.stderr_tail;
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
        let direct_rpc =
            rpc.map(|socket| socket.set_nonblocking(true).and_then(|()| socket.try_into()));
        launcher.found_python(&ready.python);
        let (stream, closed) = Stream::start(setup.reader, setup.writer);
        if let Some(coverage) = setup.coverage {
            stream.end_on_remote_exposure(coverage);
        }
        let in_use = folder.clone();
        let teardown = teardown.inspect(move |_| drop(in_use));
        let teardown = tokio::spawn(closed.then(|()| teardown)).map(Result::unwrap_or_default);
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
            why_unconfined: ready.why_unconfined,
            folder: folder.clone(),
            layer,
            teardown: teardown.boxed().shared(),
        })
    }
}

/// Receives the overlay's handle. The handle can be trusted, because it was sent before the
/// supervisor reported that it was ready, and so before any script ran.
fn receive_handle(socket: &std::os::unix::net::UnixStream) -> Option<OwnedFd> {
    let mut byte = [0];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut byte)], &mut rights, RecvFlags::DONTWAIT).ok()?;
    let RecvAncillaryMessage::ScmRights(mut handles) = rights.drain().next()? else { return None };
    // The duplicate is close-on-exec, so programs that the host starts do not inherit it.
    handles.next()?.try_clone().ok()
}

struct Setup<'a> {
    reader: BufReader<Reader>,
    writer: Writer,
    plan: &'a Plan,
    workspace: Arc<Workspace>,
    /// The masks of a workspace that is used in place.
    coverage: Option<MaskCoverage>,
}

fn wrong_workspace(problem: WrongWorkspace) -> BackendError {
    BackendError::while_trying("set up the sandbox")(problem)
}

async fn with_timeout<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(STEP_TIMEOUT, step).await?
}

impl Setup<'_> {
    /// Runs the handshake. The outer error is a failure of the stream, which the [`ExitReport`]
    /// usually explains better. The inner error is already fit to show to the user.
    async fn run(&mut self) -> io::Result<Result<Ready, BackendError>> {
        with_timeout(self.greet()).await?;
        if let Some(key) = self.plan.key {
            let plain =
                std::mem::replace(&mut self.reader, BufReader::new(Box::pin(tokio::io::empty())));
            self.reader = BufReader::new(Box::pin(Decrypting::new(Box::pin(plain), key)));
        }
        // Only a supervisor that mounts its own masks needs the content of replaced files. In a
        // container, the launcher mounts them.
        let needs_contents = self.plan.isolation == Isolation::Kernel;
        let contents = if needs_contents { masks::contents(&self.plan.masks) } else { Vec::new() };
        with_timeout(messages::send(&mut self.writer, self.plan, &contents)).await?;
        let mut found = None;
        // The supervisor asks at most one question, and then reports the outcome.
        for _ in 0..2 {
            let (message, _) =
                with_timeout(messages::receive(&mut self.reader, MAX_LISTING_BYTES, 0)).await?;
            let answered = match message {
                SetupMessage::Found(listing) => self.send_masks(found.insert(listing)).await?,
                SetupMessage::Missing(hashes) => self.send_contents(hashes).await?,
                SetupMessage::Ready(ready) => {
                    if let Some((layer, marker)) =
                        self.plan.layer.as_ref().zip(self.plan.marker.as_ref())
                        && let Err(problem) = mount_check::check_marker_is_gone(layer, marker)
                    {
                        return Ok(Err(wrong_workspace(problem)));
                    }
                    return Ok(Ok(Ready { listing: ready.listing.or(found), ..ready }));
                }
                SetupMessage::CannotConfine(report) => Err(report.into_error(self.plan.isolation)),
                SetupMessage::LargerPages(bytes) => {
                    Err(BackendError::while_trying("set up the sandbox")(LargerPages(bytes)))
                }
                SetupMessage::WrongWorkspace(cause) => Err(wrong_workspace(WrongWorkspace(cause))),
                SetupMessage::Failed(cause) => {
                    Err(BackendError::while_trying("set up the sandbox")(cause))
                }
            };
            if let Err(refusal) = answered {
                return Ok(Err(refusal));
            }
        }
        Err(io::Error::other("it does not follow the protocol"))
    }

    /// Waits for the boot script's greeting, and sends the bundle unless the sandbox has it cached.
    async fn greet(&mut self) -> io::Result<()> {
        let mut lines = (&mut self.reader).take(MAX_BANNER_BYTES).split(b'\n');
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
        let coverage = with_timeout(sending).await?;
        Ok(coverage.map(|coverage| self.coverage = Some(coverage)))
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
        let files = hashes.len();
        let mut bytes = 0;
        while let Some((chunk, is_last)) = chunks.recv().await {
            bytes += chunk.len();
            with_timeout(messages::send(&mut self.writer, &is_last, &chunk)).await?;
        }
        if let Err(refusal) = reading.await? {
            return Ok(Err(refusal));
        }
        tracing::info!(files, bytes, "workspace sent");
        Ok(Ok(()))
    }
}
