//! Makes the changes of a copy in the real workspace, under its rules.

use std::io;
use std::time::{Duration, SystemTime};

use toolcell_core::workspace::Follow;
use toolcell_core::{Control, FileError, FileKind, FileResult, Files, Limit, Stop, Workspace};

use super::copy::MAX_COPY_BYTES;
use super::listing::{Difference, Kind, Listing, Node};

const BATCH_FILES: usize = 256;
/// A larger file travels alone.
const MAX_BATCHED_BYTES: u64 = 512 << 10;

struct Target<'a> {
    workspace: &'a Workspace,
    /// The real workspace as the copy was made from it.
    origin: &'a mut Listing,
    warnings: Vec<String>,
}

/// Returns warnings.
pub fn apply(
    changes: &[Difference<'_>],
    sandbox: &dyn Files,
    workspace: &Workspace,
    origin: &mut Listing,
    control: &Control,
) -> Vec<String> {
    let mut target = Target { workspace, origin, warnings: Vec::new() };
    let is_small = |it: &&Difference<'_>| {
        it.after.is_some_and(|node| node.kind == Kind::File && node.size <= MAX_BATCHED_BYTES)
    };
    for batch in changes.chunks(BATCH_FILES) {
        let small = Vec::from_iter(batch.iter().filter(is_small).map(|change| change.path));
        let mut contents = sandbox.read_many(&small, MAX_BATCHED_BYTES).into_iter();
        for change in batch {
            let fetched = if is_small(&change) { contents.next() } else { None };
            let content = || fetched.unwrap_or_else(|| sandbox.read(change.path, MAX_COPY_BYTES));
            match target.make(change, content) {
                Ok(()) => {}
                Err(FileError::Refused(refusal)) => workspace.note_refusal(change.path, refusal),
                Err(FileError::DiskLimit) => {
                    control.stop(Stop::Limit(Limit::Disk));
                    target
                        .warnings
                        .push(format!("{} and later changes did not come back.", change.path));
                    return target.warnings;
                }
                Err(error) => {
                    workspace.note_failed_save(&error);
                    target.warnings.push(format!("{} did not come back: {error}.", change.path))
                }
            }
        }
    }
    // Last and from the inside out, since a folder may become read-only.
    for Difference { path, before, after } in changes.iter().rev() {
        if let Some(node) = after.filter(|node| node.kind == Kind::Folder)
            && workspace.stat(path, Follow::Never).is_ok_and(|own| own.kind == FileKind::Folder)
            && workspace.check_resolved(&format!("/workspace/{path}"), true).is_ok()
            && let Err(error) = set_mode(workspace, path, *before, node)
        {
            target.warnings.push(format!("The mode of {path} did not come back: {error}."));
        }
    }
    target.warnings
}

/// Others never gain the right to write.
fn set_mode(
    workspace: &Workspace,
    path: &str,
    before: Option<&Node>,
    node: &Node,
) -> FileResult<()> {
    let own = workspace.stat(path, Follow::Never)?.mode;
    let wanted = node.mode & (0o755 | own);
    let is_chosen = before.is_none_or(|before| before.mode != node.mode);
    if is_chosen && wanted != own { workspace.set_mode(path, wanted) } else { Ok(()) }
}

impl Target<'_> {
    fn make(
        &mut self,
        change: &Difference<'_>,
        content: impl FnOnce() -> FileResult<Vec<u8>>,
    ) -> FileResult<()> {
        let (workspace, path) = (self.workspace, change.path);
        workspace.check_resolved(&format!("/workspace/{path}"), true)?;
        let (now, was) = (self.look(path)?, self.origin.get(path).cloned());
        let is_untouched =
            now.as_ref().map(Node::fingerprint) == was.as_ref().map(Node::fingerprint);
        match (change.after, now.map(|node| node.kind)) {
            (None, None) => {}
            (None, Some(Kind::Folder)) => workspace.remove_folder(path)?,
            (None, Some(_)) if is_untouched => workspace.remove_file(path)?,
            (None, Some(_)) => {
                return Err(
                    io::Error::other("a conflict: it was removed there, and changed here").into()
                );
            }
            (Some(Node { kind: Kind::Folder, .. }), Some(Kind::Folder)) => {}
            (Some(Node { kind: Kind::Folder, .. }), _) => workspace.create_folder(path)?,
            (Some(Node { target: Some(target), .. }), _) => workspace.create_link(target, path)?,
            (Some(node @ Node { kind: Kind::File, .. }), _) => {
                let content = content()?;
                let is_same = workspace.read(path, node.size).is_ok_and(|own| own == content);
                if !is_same && !is_untouched {
                    return self.keep_both(path, &content);
                }
                let read_only =
                    was.map(|was| was.mode).filter(|mode| !is_same && mode & 0o200 == 0);
                read_only.iter().try_for_each(|mode| workspace.set_mode(path, mode | 0o200))?;
                if !is_same {
                    workspace.write(path, &content)?;
                }
                read_only.iter().try_for_each(|mode| workspace.set_mode(path, *mode))?;
                set_mode(workspace, path, change.before, node)?;
                // Build tools compare these.
                if change.before.is_none_or(|before| before.modified != node.modified) {
                    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(node.modified);
                    workspace.set_times(path, Follow::Never, None, Some(time))?;
                }
            }
            (Some(_), _) => {
                return Err(io::Error::other("it is no readable file, folder or link").into());
            }
        }
        match self.look(path)? {
            Some(node) => self.origin.insert(path.to_owned(), node),
            None => self.origin.remove(path),
        };
        Ok(())
    }

    fn look(&self, path: &str) -> FileResult<Option<Node>> {
        Ok(self.workspace.stat(path, Follow::Never).ok().as_ref().map(Node::from))
    }

    fn keep_both(&mut self, path: &str, content: &[u8]) -> FileResult<()> {
        let beside = format!("{path}.conflict-{}", &blake3::hash(content).to_hex()[..8]);
        self.workspace.write(&beside, content)?;
        self.warnings.push(format!(
            "Conflict: {path} changed during the run, so the script's version is {beside}."
        ));
        Ok(())
    }
}
