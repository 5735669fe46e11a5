//! Applies the changes of an overlay or a copy to the real workspace, under its rules. Either all
//! of them are applied or none is.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::time::{Duration, SystemTime};

use toolcell_core::workspace::{
    Applied, ApplyError, CHUNK_BYTES, Change, ChangeSet, Contents, Expected, FileState,
    FolderContents, OnConflict, PathState, SavedContents, Stamp, WORKSPACE_PATH, allowed_mode,
    chunk_hash, link_target_for_host,
};
use toolcell_core::{FileError, FileResult, Files, Workspace};

use crate::files::RemoteFiles;
use crate::workspace::listing::{Difference, Kind, Listing, Node};

const BATCH_FILES: usize = 64;
/// A larger file travels alone, one chunk at a time.
const MAX_BATCHED_BYTES: u64 = 512 << 10;
/// How much each additional hard link to a file counts towards the disk limit.
const NAME_BYTES: u64 = 4096;

/// Where the sandbox's version of a file is read from.
pub enum Source<'a> {
    /// The upper layer of an overlay, on this machine.
    Layer(FolderContents<'a>),
    /// A copy, whose changed files are fetched into a temporary file.
    Copy(&'a RemoteFiles, SavedContents),
}

impl Source<'_> {
    fn contents(&self) -> &dyn Contents {
        match self {
            Self::Layer(contents) => contents,
            Self::Copy(_, contents) => contents,
        }
    }

    /// Reads the files, and returns the hashes of their chunks by inode. No file is read past its
    /// listed size, since the disk limit was checked against that size.
    fn read(&mut self, files: &[(&str, &Node)]) -> Result<HashMap<u64, Vec<String>>, ApplyError> {
        let mut chunks = HashMap::new();
        if let Self::Copy(sandbox, saved) = self {
            let small =
                Vec::from_iter(files.iter().filter(|(_, node)| node.size <= MAX_BATCHED_BYTES));
            for batch in small.chunks(BATCH_FILES) {
                let paths = Vec::from_iter(batch.iter().map(|(path, _)| *path));
                let contents = sandbox.read_many(&paths, MAX_BATCHED_BYTES);
                for ((path, node), content) in batch.iter().zip(contents) {
                    // A file that could not be read, or has grown, is tried again alone below.
                    if let Some(content) =
                        content.ok().filter(|bytes| bytes.len() as u64 <= node.size)
                    {
                        let hash = save(saved, &content).map_err(ApplyError::at(path))?;
                        chunks.insert(node.inode, Vec::from_iter(hash));
                    }
                }
            }
        }
        for (path, node) in files {
            if let Entry::Vacant(unread) = chunks.entry(node.inode) {
                unread.insert(self.read_one(path, node.size).map_err(ApplyError::at(path))?);
            }
        }
        Ok(chunks)
    }

    fn read_one(&mut self, path: &str, size: u64) -> FileResult<Vec<String>> {
        match self {
            Self::Layer(contents) => match contents.add_up_to(path, size)? {
                PathState::File(file) => Ok(file.chunks),
                _ => Err(io::Error::other("it was replaced while it was being read").into()),
            },
            Self::Copy(sandbox, saved) => {
                let mut hashes = Vec::new();
                for offset in (0..size).step_by(CHUNK_BYTES as usize) {
                    let chunk = sandbox.read_range(path, offset, CHUNK_BYTES.min(size - offset))?;
                    hashes.extend(save(saved, &chunk)?);
                }
                Ok(hashes)
            }
        }
    }
}

/// Stores a chunk and returns its hash, or returns `None` for an empty chunk.
fn save(saved: &mut SavedContents, chunk: &[u8]) -> io::Result<Option<String>> {
    if chunk.is_empty() {
        return Ok(None);
    }
    let hash = chunk_hash(chunk);
    saved.save(&hash, chunk)?;
    Ok(Some(hash))
}

/// Applies `differences` to the real workspace, and returns warnings.
///
/// `origin` is the real workspace as the sandbox received it, and is brought up to date. `exposure`
/// returns why nothing may be kept, if a credential became readable in the sandbox.
pub fn sync_back(
    differences: &[Difference<'_>],
    mut source: Source<'_>,
    workspace: &Workspace,
    origin: &mut Listing,
    on_conflict: OnConflict,
    exposure: impl FnOnce() -> Option<String>,
) -> Result<Vec<String>, ApplyError> {
    // A path that changed its kind is listed twice: as removed, and then as made.
    let by_path =
        BTreeMap::from_iter(differences.iter().map(|difference| (difference.path, difference)));
    let mut warnings = Vec::new();
    let mut names_by_inode: HashMap<u64, usize> = HashMap::new();
    let mut files = Vec::new();
    let mut added_bytes = 0_u64;
    for (path, Difference { after, .. }) in &by_path {
        let refused = workspace.check_resolved(&format!("{WORKSPACE_PATH}/{path}"), true);
        refused.map_err(ApplyError::at(path))?;
        let Some(node) = after else { continue };
        let mut bytes = node.bytes_on_disk();
        match node.kind {
            Kind::File => {
                let names = names_by_inode.entry(node.inode).or_default();
                *names += 1;
                match names {
                    1 => files.push((*path, *node)),
                    _ => bytes = NAME_BYTES,
                }
            }
            Kind::Special => {
                warnings.push(format!("{path} is a pipe or socket, which has no content to keep."));
            }
            Kind::Unreadable => {
                let cause = io::Error::other("it cannot be read, or its name is not UTF-8");
                return Err(ApplyError::at(path)(cause));
            }
            Kind::Folder | Kind::Link => {}
        }
        added_bytes = added_bytes.saturating_add(bytes);
    }
    let Some(first_path) = by_path.keys().next() else { return Ok(warnings) };
    let replaced = by_path.keys().filter_map(|path| origin.get(*path));
    let freed_bytes = replaced.map(Node::bytes_on_disk).fold(0, u64::saturating_add);
    let largest = files.iter().max_by_key(|(_, node)| node.size).map_or(*first_path, |file| file.0);
    workspace.check_disk(added_bytes, freed_bytes).map_err(ApplyError::at(largest))?;

    let removed = differences.iter().filter(|difference| difference.after.is_none());
    let removed = Vec::from_iter(removed.filter_map(|difference| origin.get(difference.path)));
    let builder = ChangeBuilder {
        workspace,
        chunks: source.read(&files)?,
        names_by_inode,
        removed_modes: removed
            .iter()
            .filter(|node| node.kind != Kind::Link)
            .map(|node| node.mode)
            .collect(),
        removed_links: removed.iter().filter_map(|node| node.target.as_deref()).collect(),
    };
    // A session's background process may still be writing. Whatever it writes after this check does
    // not match the hashes that were just taken, and so cannot be applied.
    if let Some(why) = exposure() {
        return Err(ApplyError::at(first_path)(io::Error::other(why)));
    }
    let changes = by_path.values().map(|difference| {
        let path = difference.path;
        builder.change(difference, origin.get(path)).map_err(ApplyError::at(path))
    });
    let changes = changes.collect::<Result<_, _>>()?;
    let set = ChangeSet { changes, on_conflict, run_id: None };
    let applied = workspace.apply(&set, source.contents())?;
    workspace.count_disk(added_bytes, freed_bytes);
    for change in &set.changes {
        note_narrowed_mode(workspace, by_path[&*change.path], &change.wanted);
    }

    update_origin(origin, &set, &applied);
    for folder in &applied.kept_folders {
        warnings.push(format!("The folder {folder} stays, since others have put files in it."));
    }
    for conflict in &applied.conflicts {
        let path = &conflict.path;
        match &conflict.kept_as {
            Some(beside) => warnings.push(format!(
                "Conflict: {path} changed during the run, so the script's version is {beside}."
            )),
            None => workspace.note_failed_save(format!(
                "{path} was not removed, for a conflict: it was changed during the run"
            )),
        }
    }
    Ok(warnings)
}

fn note_narrowed_mode(workspace: &Workspace, difference: &Difference<'_>, given: &PathState) {
    let (PathState::File(FileState { mode, .. }) | PathState::Folder { mode, .. }) = given else {
        return;
    };
    let wanted = match (difference.before, difference.after) {
        (Some(before), Some(after)) if before.mode != after.mode => after.mode,
        // A new file's group may write just because the sandbox has another umask.
        (None, Some(after)) => after.mode & !0o020,
        _ => return,
    };
    workspace.note_narrowed_mode(Some(difference.path), wanted, *mode);
}

/// Turns the differences that a sandbox listed into changes that are safe to make on the host.
struct ChangeBuilder<'a> {
    workspace: &'a Workspace,
    chunks: HashMap<u64, Vec<String>>,
    names_by_inode: HashMap<u64, usize>,
    /// The modes and link targets of the user's removed entries. An entry that was moved keeps
    /// them.
    removed_modes: HashSet<u32>,
    removed_links: HashSet<&'a str>,
}

impl ChangeBuilder<'_> {
    fn change(&self, difference: &Difference<'_>, on_host: Option<&Node>) -> FileResult<Change> {
        let Difference { path, before, after } = *difference;
        let expected = match on_host {
            None => Expected::State(PathState::Nothing),
            Some(Node { target: Some(target), .. }) => {
                Expected::State(PathState::Link { target: target.clone(), owner: None })
            }
            Some(Node { kind: Kind::Folder, mode, .. }) => {
                Expected::State(PathState::Folder { mode: *mode, owner: None })
            }
            Some(node) => Expected::Stamp(Stamp::from(&node.metadata())),
        };
        let mut change = Change::new(path, expected, PathState::Nothing);
        let Some(node) = after else { return Ok(change) };
        match (node.kind, &node.target) {
            (Kind::Folder, _) => {
                change.wanted =
                    PathState::Folder { mode: self.mode(before, node, on_host), owner: None };
            }
            (Kind::Link, Some(target)) => {
                // An absolute link that the user made means the same wherever it is moved.
                let target = match target.starts_with('/') && self.removed_links.contains(&**target)
                {
                    true => target.clone(),
                    false => link_target_for_host(
                        WORKSPACE_PATH,
                        path,
                        &self.workspace.under_first_name(target),
                    )?,
                };
                change.wanted = PathState::Link { target, owner: None };
            }
            (Kind::File, _) => {
                change.wanted = PathState::File(FileState {
                    mode: self.mode(before, node, on_host) & 0o777,
                    chunks: self.chunks[&node.inode].clone(),
                    hard_link: (self.names_by_inode[&node.inode] > 1).then_some((0, node.inode, 0)),
                    ..FileState::default()
                });
                // The modification time is kept because build tools compare it.
                change.modified =
                    Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(node.modified));
            }
            (Kind::Special, _) => {}
            _ => return Err(FileError::from(io::Error::other("it is no file, folder or link"))),
        }
        Ok(change)
    }

    fn mode(&self, before: Option<&Node>, node: &Node, on_host: Option<&Node>) -> u32 {
        let host_mode =
            on_host.filter(|existing| existing.kind == node.kind).map(|existing| existing.mode);
        match host_mode {
            // A copy may have other modes than the workspace, so only a change of mode counts.
            Some(host_mode) if before.is_some_and(|before| before.mode == node.mode) => host_mode,
            _ if self.removed_modes.contains(&node.mode) => node.mode,
            _ => allowed_mode(node.mode, host_mode),
        }
    }
}

/// Records the applied changes in `origin`, with which a session's next call compares the
/// workspace.
fn update_origin(origin: &mut Listing, set: &ChangeSet, applied: &Applied) {
    let wanted =
        HashMap::<_, _>::from_iter(set.changes.iter().map(|change| (&change.path, &change.wanted)));
    for (path, metadata) in &applied.paths {
        // The extra file that a conflict leaves is not recorded. The sandbox does not have it, so
        // the next refresh must send it like any other new file.
        let Some(wanted) = wanted.get(path) else { continue };
        let Some(metadata) = metadata else {
            origin.remove(path);
            continue;
        };
        let mut node = Node::from(metadata);
        if let PathState::Link { target, .. } = wanted {
            node.target = Some(target.clone());
        }
        origin.insert(path.clone(), node);
    }
}
