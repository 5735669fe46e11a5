//! Makes the changes of a copy in the real workspace, under its rules.

use std::io;
use std::path::PathBuf;

use toolcell_core::workspace::{Follow, OpenOptions};
use toolcell_core::{Control, FileError, FileResult, Files, Limit, Stop, Workspace};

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
                    target.warnings.push(format!("{} did not come back: {error}.", change.path))
                }
            }
        }
    }
    target.warnings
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
        let is_untouched = now.as_ref().map(fingerprint) == was.as_ref().map(fingerprint);
        match (change.after, now.map(|node| node.kind)) {
            (None, None) => {}
            (None, Some(Kind::Folder)) => workspace.remove_folder(path)?,
            (None, Some(_)) if is_untouched => workspace.remove_file(path)?,
            (None, Some(_)) => {
                return Err(io::Error::other("it was removed there, and changed here").into());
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
                if !is_same {
                    workspace.write(path, &content)?;
                }
                if change.before.is_none_or(|before| before.mode != node.mode) {
                    let writing = OpenOptions { write: true, ..OpenOptions::default() };
                    workspace.open(path, Follow::No, writing)?.set_mode(node.mode & 0o755)?;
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
        let place: PathBuf = self.workspace.host_folders()?[0].join(path);
        Ok(place.symlink_metadata().ok().as_ref().map(Node::of))
    }

    fn keep_both(&mut self, path: &str, content: &[u8]) -> FileResult<()> {
        let beside = format!("{path}.conflict-{}", &blake3::hash(content).to_hex()[..8]);
        self.workspace.write(&beside, content)?;
        self.warnings
            .push(format!("{path} changed during the run, so the script's version is {beside}."));
        Ok(())
    }
}

fn fingerprint(node: &Node) -> (u64, u64, u64) {
    (node.inode, node.size, node.modified)
}
