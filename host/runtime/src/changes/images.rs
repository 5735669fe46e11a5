//! Images of what is at a path, and how a workspace now compares with what a run left.

use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::SystemTime;

use toolcell_core::Workspace;
use toolcell_core::workspace::{Follow, Found, Grant, Rules};

use crate::journal::{FileChange, Image};

/// Bounds memory, and lets a large file's unchanged part be stored once.
const CHUNK_BYTES: u64 = 4 << 20;

/// `keep` gets each chunk of a file, with its hash.
pub fn of(
    found: Found,
    mut keep: impl FnMut(&str, Vec<u8>) -> io::Result<()>,
) -> io::Result<Image> {
    let file = match found {
        Found::Nothing => return Ok(Image::Nothing),
        Found::Folder { mode } => return Ok(Image::Folder { mode }),
        Found::Link { target } => return Ok(Image::Link { target }),
        Found::Special => return Ok(Image::Special),
        Found::File(file) => file,
    };
    let (about, mut chunks) = (file.metadata()?, Vec::new());
    for offset in (0..about.len()).step_by(CHUNK_BYTES as usize) {
        let mut chunk = vec![0; CHUNK_BYTES.min(about.len() - offset) as usize];
        file.read_exact_at(&mut chunk, offset)?;
        let hash = blake3::hash(&chunk).to_hex()[..32].to_owned();
        keep(&hash, chunk)?;
        chunks.push(hash);
    }
    Ok(Image::File { mode: about.mode() & 0o7777, owner: (about.uid(), about.gid()), chunks })
}

pub fn at(workspace: &Workspace, path: &str) -> io::Result<Image> {
    let found = workspace.look(path).map_err(|error| io::Error::other(format!("{path}: {error}")));
    of(found?, |_, _| Ok(()))
}

/// Whoever owns them.
pub fn are_alike(one: &Image, other: &Image) -> bool {
    match (one, other) {
        (Image::File { mode, chunks, .. }, Image::File { mode: other_mode, chunks: other, .. }) => {
            (mode, chunks) == (other_mode, other)
        }
        _ => one == other,
    }
}

/// For the host's own work on a run's workspace.
pub fn open_folder(folder: &str) -> io::Result<Workspace> {
    let problem = |error| io::Error::other(format!("its workspace {folder}: {error}"));
    if Path::new(folder).canonicalize().map_err(problem)? != Path::new(folder) {
        return Err(problem(io::Error::other("it now leads elsewhere")));
    }
    Ok(Workspace::new(Grant::new(Some(folder.into()), true, Rules::none()), u64::MAX))
}

#[derive(Default)]
pub struct Comparison {
    /// The paths that are as the run left them, each with what it was before.
    pub restorable: Vec<(String, Image)>,
    /// The others that are not as they were before, each with the reason.
    pub conflicts: Vec<(String, String)>,
}

/// `pulse` is when a run that recorded no end last changed something.
pub fn compare(
    workspace: &Workspace,
    changes: &[FileChange],
    pulse: Option<SystemTime>,
) -> io::Result<Comparison> {
    let mut comparison = Comparison::default();
    for FileChange { path, before, after, conflict, is_mixed } in changes {
        let now = at(workspace, path)?;
        let is_as_left = match (after, &now) {
            _ if are_alike(&now, before) => continue,
            (Some(after), _) => are_alike(&now, after),
            // Neither holds an edit that could be lost, and a folder's time says nothing.
            (None, Image::Nothing | Image::Folder { .. }) => true,
            (None, _) => (workspace.stat(path, Follow::Never).ok().zip(pulse))
                .is_some_and(|(found, pulse)| found.changed <= pulse),
        };
        let reason = match conflict.as_ref().filter(|_| *is_mixed) {
            Some(other) => Some(format!("run {other} changed it at the same time")),
            None => (!is_as_left).then(|| "it was changed after the run".into()),
        };
        match reason {
            Some(reason) => comparison.conflicts.push((path.clone(), reason)),
            None => comparison.restorable.push((path.clone(), before.clone())),
        }
    }
    Ok(comparison)
}

impl Comparison {
    pub fn check(&self) -> Result<(), String> {
        let listed = self.conflicts.iter().take(20).map(|(path, why)| format!("\n  {path}: {why}"));
        match self.conflicts.len() {
            0 => Ok(()),
            1 => {
                Err(format!("there is a conflict with a later edit:{}", String::from_iter(listed)))
            }
            count => Err(format!(
                "there are {count} conflicts with later edits:{}",
                String::from_iter(listed)
            )),
        }
    }
}
