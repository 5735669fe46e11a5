//! Implements [`Files`] for a running sandbox.
//!
//! A file server in the sandbox resolves paths and moves bytes. The host applies the rules.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use nix::errno::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use toolcell_core::workspace::Refusal;
use toolcell_core::{DirEntry, FileError, FileKind, FileResult, Files, Metadata, Workspace};

use crate::messages::{self, MAX_LISTING_BYTES};
use crate::stream::{Child, Role, Stream};
use crate::workspace::listing::{Listing, Node};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
/// The most bytes that one request may return, unless the caller allows a larger single file.
const MAX_BATCH_BYTES: u64 = 256 << 20;
/// A folder is sent in requests of about this size.
const SENT_BATCH_BYTES: usize = 4 << 20;

#[derive(Serialize)]
#[serde(tag = "operation", rename_all = "snake_case")]
enum Request<'a> {
    Resolve { path: &'a str, follow: bool },
    List { path: &'a str },
    Survey,
    SurveyIfChanged,
    Read { paths: &'a [&'a str], max_bytes: u64 },
    ReadRange { path: &'a str, offset: u64, length: u64 },
    Write { path: &'a str },
    WriteMany { files: &'a [(String, usize)] },
    Remove { path: &'a str },
    Rename { path: &'a str, to: &'a str },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Failure {
    NotFound,
    DiskFull,
    Outside,
    LinkLeadsOut,
    Special,
    TooLarge(u64),
    Other(String),
}

#[derive(Deserialize)]
struct Resolved {
    path: String,
    node: Option<Node>,
}

#[derive(Deserialize)]
struct ReadReply {
    path: String,
    size: Result<usize, Failure>,
}

pub struct RemoteFiles {
    stream: Arc<Stream>,
    workspace: Arc<Workspace>,
    runtime: Handle,
    /// The file server. It is started on first use, and started again if it was killed.
    server: Mutex<Option<Child>>,
}

impl Failure {
    fn into_error(self, max_bytes: u64) -> FileError {
        match self {
            Self::NotFound => Errno::ENOENT.into(),
            Self::DiskFull => FileError::DiskLimit,
            Self::Outside => Refusal::Outside.into(),
            Self::LinkLeadsOut => Refusal::LinkLeadsOut.into(),
            Self::Special => Refusal::Special.into(),
            Self::TooLarge(size) => FileError::TooLarge { size, max_bytes },
            Self::Other(cause) => io::Error::other(cause).into(),
        }
    }
}

impl RemoteFiles {
    pub fn new(stream: Arc<Stream>, workspace: Arc<Workspace>) -> Self {
        Self { stream, workspace, runtime: Handle::current(), server: Mutex::default() }
    }

    /// Lists the whole workspace as the sandbox sees it.
    pub fn scan(&self) -> FileResult<Listing> {
        self.request(&Request::Survey, &[])
    }

    /// Lists the whole workspace, or returns `None` if nothing has changed since the last call.
    pub fn scan_if_changed(&self) -> FileResult<Option<Listing>> {
        self.request(&Request::SurveyIfChanged, &[])
    }

    /// Reads part of a file, so that a large file is never whole in memory.
    pub fn read_range(&self, path: &str, offset: u64, length: u64) -> FileResult<Vec<u8>> {
        let ((), bytes) =
            self.exchange(&Request::ReadRange { path, offset, length }, &[], length)?;
        Ok(bytes)
    }

    /// Copies the files of a host folder into the sandbox, many in each round trip.
    pub fn send_folder(&self, source: &Path, target: &str) -> FileResult<()> {
        let (mut files, mut body) = (Vec::new(), Vec::new());
        let mut folders = vec![(source.to_owned(), target.to_owned())];
        while let Some((source, target)) = folders.pop() {
            for entry in fs::read_dir(source)? {
                let entry = entry?;
                let path = format!("{target}/{}", entry.file_name().to_string_lossy());
                if entry.file_type()?.is_dir() {
                    folders.push((entry.path(), path));
                    continue;
                }
                let content = fs::read(entry.path())?;
                files.push((path, content.len()));
                body.extend(content);
                if body.len() >= SENT_BATCH_BYTES {
                    self.request::<()>(&Request::WriteMany { files: &files }, &body)?;
                    (files, body) = Default::default();
                }
            }
        }
        self.request(&Request::WriteMany { files: &files }, &body)
    }

    fn request<T: DeserializeOwned>(&self, request: &Request<'_>, body: &[u8]) -> FileResult<T> {
        Ok(self.exchange(request, body, 0)?.0)
    }

    fn exchange<T: DeserializeOwned>(
        &self,
        request: &Request<'_>,
        body: &[u8],
        max_reply_bytes: u64,
    ) -> FileResult<(T, Vec<u8>)> {
        let exchange = async {
            let mut slot = self.server.lock().await;
            let alive = slot.take().filter(|server| server.exited.is_empty());
            let mut server = alive.unwrap_or_else(|| self.stream.spawn(Role::Files, 1, 1));
            let reply = tokio::time::timeout(REQUEST_TIMEOUT, async {
                messages::send(&mut server.inputs[0], request, body).await?;
                messages::receive(&mut server.outputs[0], MAX_LISTING_BYTES, max_reply_bytes).await
            });
            let reply = reply.await??;
            *slot = Some(server);
            io::Result::Ok(reply)
        };
        let failed = |error| io::Error::other(format!("the sandbox's file server failed: {error}"));
        let (reply, body): (Result<T, Failure>, _) =
            self.runtime.block_on(exchange).map_err(failed)?;
        Ok((reply.map_err(|failure| failure.into_error(0))?, body))
    }

    fn resolve_to_change(&self, path: &str, follow: bool) -> FileResult<Resolved> {
        let resolved: Resolved = self.request(&Request::Resolve { path, follow }, &[])?;
        self.workspace.check_resolved(&resolved.path, true)?;
        Ok(resolved)
    }

    fn resolve_to_write(&self, path: &str) -> FileResult<String> {
        let resolved = self.resolve_to_change(path, true)?;
        match resolved.node.map(|node| node.metadata().kind) {
            _ if path.ends_with('/') => Err(Errno::EISDIR.into()),
            Some(FileKind::Folder) => Err(Errno::EISDIR.into()),
            Some(FileKind::Special) => Err(Refusal::Special.into()),
            _ => Ok(resolved.path),
        }
    }
}

impl Files for RemoteFiles {
    fn metadata(&self, path: &str) -> FileResult<Metadata> {
        let resolved: Resolved = self.request(&Request::Resolve { path, follow: true }, &[])?;
        Ok(resolved.node.ok_or(Errno::ENOENT)?.metadata())
    }

    fn list(&self, path: &str) -> FileResult<Vec<DirEntry>> {
        let (resolved, entries): (String, Result<BTreeMap<String, Node>, Failure>) =
            self.request(&Request::List { path }, &[])?;
        self.workspace.check_resolved(&resolved, false)?;
        let entries = entries.map_err(|failure| failure.into_error(0))?.into_iter();
        Ok(entries.map(|(name, node)| DirEntry { name, metadata: node.metadata() }).collect())
    }

    fn read(&self, path: &str, max_bytes: u64) -> FileResult<Vec<u8>> {
        self.read_many(&[path], max_bytes).remove(0)
    }

    fn read_many(&self, paths: &[&str], max_bytes: u64) -> Vec<FileResult<Vec<u8>>> {
        if paths.is_empty() {
            return Vec::new();
        }
        let request = Request::Read { paths, max_bytes };
        let replied = self.exchange(&request, &[], max_bytes.max(MAX_BATCH_BYTES));
        let (reads, body): (Vec<Result<ReadReply, Failure>>, _) = match replied {
            Ok(reply) => reply,
            Err(error) => {
                return paths
                    .iter()
                    .map(|_| Err(io::Error::other(error.to_string()).into()))
                    .collect();
            }
        };
        let mut reads = reads.into_iter();
        let mut rest = body.as_slice();
        let mut next = || {
            let short = || io::Error::other("the sandbox's reply is incomplete");
            let read =
                reads.next().ok_or_else(short)?.map_err(|failure| failure.into_error(max_bytes))?;
            let content = read.size.map(|size| rest.split_off(..size));
            self.workspace.check_resolved(&read.path, false)?;
            Ok(content
                .map_err(|failure| failure.into_error(max_bytes))?
                .ok_or_else(short)?
                .to_vec())
        };
        paths.iter().map(|_| next()).collect()
    }

    fn write(&self, path: &str, content: &[u8]) -> FileResult<(String, bool)> {
        let path = self.resolve_to_write(path)?;
        let made_folder = self.request(&Request::Write { path: &path }, content)?;
        Ok((path, made_folder))
    }

    fn check_write(&self, path: &str) -> FileResult<()> {
        self.resolve_to_write(path).map(drop)
    }

    fn real_path(&self, path: &str) -> FileResult<String> {
        Ok(self.request::<Resolved>(&Request::Resolve { path, follow: true }, &[])?.path)
    }

    fn remove(&self, path: &str) -> FileResult<()> {
        self.request(&Request::Remove { path: &self.resolve_to_change(path, false)?.path }, &[])
    }

    fn rename(&self, from: &str, to: &str) -> FileResult<()> {
        let from = self.resolve_to_change(from, false)?;
        let to = self.resolve_to_change(to, false)?;
        self.request(&Request::Rename { path: &from.path, to: &to.path }, &[])
    }
}
