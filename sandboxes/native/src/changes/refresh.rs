//! Sends a session's sandbox what others changed in the real workspace between its calls.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::runtime::Handle;
use toolcell_core::workspace::read_git_file;
use toolcell_core::{FileError, FileResult, Workspace};

use crate::stream::{Child, Role, Stream};
use crate::workspace::copy::Chunks;
use crate::workspace::listing::{Kind, Listing, Node};
use crate::workspace::masks::{Access, Mask};
use crate::workspace::scan::FolderScan;
use crate::{Isolation, Plan, messages};

/// If more paths than this have changed, starting a new sandbox is quicker.
const MAX_PATHS: usize = 20_000;
const MAX_REPLY_BYTES: u64 = 16 << 10;
const STEP_TIMEOUT: Duration = Duration::from_secs(300);

/// One changed path. For a file, its chunks follow. If `node` is `None`, the path is removed.
#[derive(Serialize)]
struct Update<'a> {
    path: &'a str,
    node: Option<Node>,
}

pub struct Refresher {
    stream: Arc<Stream>,
    runtime: Handle,
    /// Whether the sandbox has a copy. If not, it has an overlay, whose read-only paths are mounts
    /// of the real ones and need no update.
    is_copy: bool,
    /// Whether read-only paths are marked by their modes, as they are in a copy without mounts.
    uses_modes: bool,
}

impl Refresher {
    pub fn new(stream: Arc<Stream>, plan: &Plan) -> Self {
        let is_copy = plan.copy.is_some();
        let uses_modes = is_copy && plan.isolation != Isolation::Kernel;
        Self { stream, runtime: Handle::current(), is_copy, uses_modes }
    }

    pub fn is_copy(&self) -> bool {
        self.is_copy
    }

    /// Sends what differs between `known` and `scan`, and returns the paths that were sent or
    /// removed. This blocks.
    pub fn send(
        &self,
        known: &Listing,
        scan: &FolderScan,
        root: &Path,
        workspace: &Workspace,
    ) -> FileResult<Vec<String>> {
        let now = &scan.listing;
        let rules = &workspace.grant().rules;
        let is_shown = |path: &str| match self.is_copy {
            true => rules.check_read(path).is_ok(),
            false => rules.check_write(path).is_ok(),
        };
        let is_plain = |node: &Node| matches!(node.kind, Kind::File | Kind::Folder | Kind::Link);
        let removed = known.iter().rev().filter(|(path, old)| {
            is_plain(old) && now.get(*path).is_none_or(|new| new.kind != old.kind) && is_shown(path)
        });
        let made = now.iter().filter(|(path, new)| {
            is_plain(new) && known.get(*path).is_none_or(|old| differs(old, new)) && is_shown(path)
        });
        let removed = removed.map(|(path, _)| Update { path, node: None });
        let made = made.map(|(path, node)| Update { path, node: Some(node.clone()) });
        let updates = Vec::from_iter(removed.chain(made));
        if updates.is_empty() {
            return Ok(Vec::new());
        } else if updates.len() > MAX_PATHS {
            return Err(io::Error::other(format!("more than {MAX_PATHS} paths changed")).into());
        }
        let masks = scan.masks(root, rules, Access::ReadOnly, |named| read_git_file(root, named));
        let masks = masks.map_err(io::Error::other)?;
        let mut child = self.stream.spawn(Role::Refresh, 1, 1);
        let mut sent = Vec::new();
        for update in updates {
            let path = update.path;
            let mask = masks.binary_search_by(|mask| mask.path.as_str().cmp(path));
            let mask = mask.ok().map(|index| &masks[index]);
            if mask.is_none_or(|mask| !mask.kind.hides())
                && self.send_one(&mut child, update, mask, workspace)?
            {
                sent.push(path.to_owned());
            }
        }
        self.write(&mut child, &(), &[])?;
        let reply = messages::receive::<Option<String>>(&mut child.outputs[0], MAX_REPLY_BYTES, 0);
        match self.wait_for(reply)?.0 {
            Some(problem) => Err(io::Error::other(problem).into()),
            None => Ok(sent),
        }
    }

    /// Sends one update. Returns false for a file that has gone since it was listed.
    fn send_one(
        &self,
        child: &mut Child,
        mut update: Update<'_>,
        mask: Option<&Mask>,
        workspace: &Workspace,
    ) -> FileResult<bool> {
        let is_read_only =
            !workspace.is_writable() || workspace.grant().rules.check_write(update.path).is_err();
        if let Some(node) = update.node.as_mut().filter(|_| self.uses_modes && is_read_only) {
            node.mode &= !0o222;
        }
        if update.node.as_ref().is_none_or(|node| node.kind != Kind::File) {
            self.write(child, &update, &[])?;
            return Ok(true);
        }
        let mut chunks =
            match Chunks::open(workspace, update.path, mask.and_then(Mask::replacement)) {
                Err(error) if FileError::is_not_found(&error) => return Ok(false),
                opened => opened?,
            };
        self.write(child, &update, &[])?;
        loop {
            let (chunk, is_last) = chunks.read_next()?;
            self.write(child, &is_last, &chunk)?;
            if is_last {
                return Ok(true);
            }
        }
    }

    fn write(&self, child: &mut Child, header: &impl Serialize, body: &[u8]) -> io::Result<()> {
        self.wait_for(messages::send(&mut child.inputs[0], header, body))
    }

    fn wait_for<T>(&self, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.runtime.block_on(async { tokio::time::timeout(STEP_TIMEOUT, step).await? })
    }
}

fn differs(old: &Node, new: &Node) -> bool {
    old.kind != new.kind
        || (new.kind == Kind::File
            && (old.fingerprint(), old.mode & 0o777) != (new.fingerprint(), new.mode & 0o777))
        || (old.target.is_some() && old.target != new.target)
}
