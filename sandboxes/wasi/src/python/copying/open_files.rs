//! Describes a guest's open files, and opens them again in a copy of its sandbox.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use toolcell_core::workspace::{Follow, OpenFile, OpenOptions, SCRATCH_PATH};
use toolcell_core::{FileError, FileResult, OutputStream, Workspace};

use crate::filesystem::{Content, GuestFiles, Handle};
use crate::python::descriptors::{Description, Descriptors, Target};
use crate::python::library::LibraryFile;

/// The content of an open file that has lost its name is held in memory, up to this size.
const MAX_UNNAMED_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SavedDescriptor {
    Closed,
    /// The descriptor is a duplicate of the one with this number.
    Duplicate(usize),
    Open {
        target: SavedTarget,
        can_read: bool,
        can_write: bool,
        appends: bool,
        position: u64,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SavedTarget {
    Stdin,
    Stdout,
    Stderr,
    Null,
    Random,
    Folder(String),
    Library(String),
    File(String),
    /// The content, in base64, of a file that was removed or renamed after it was opened.
    Unnamed(String),
}

pub fn describe(open: &Descriptors, workspace: &Workspace) -> FileResult<Vec<SavedDescriptor>> {
    let describe_one = |(number, slot): (usize, &Option<Arc<Description>>)| {
        let Some(description) = slot else { return Ok(SavedDescriptor::Closed) };
        let is_same =
            |other: &Option<_>| other.as_ref().is_some_and(|other| Arc::ptr_eq(other, description));
        if let Some(first) = open.0[..number].iter().position(is_same) {
            return Ok(SavedDescriptor::Duplicate(first));
        }
        let target = match &description.target {
            Target::LibraryFile(file) => SavedTarget::Library(file.path().into()),
            Target::Handle(Handle::Stdin) => SavedTarget::Stdin,
            Target::Handle(Handle::Output(OutputStream::Stdout)) => SavedTarget::Stdout,
            Target::Handle(Handle::Output(OutputStream::Stderr)) => SavedTarget::Stderr,
            Target::Handle(Handle::Folder(path)) => SavedTarget::Folder(path.clone()),
            Target::Handle(Handle::Bytes(Content::Null)) => SavedTarget::Null,
            Target::Handle(Handle::Bytes(Content::Random(_))) => SavedTarget::Random,
            Target::Handle(Handle::Bytes(Content::File(file, _))) => {
                describe_file(file, &description.path, workspace)?
            }
        };
        Ok(SavedDescriptor::Open {
            target,
            can_read: description.can_read,
            can_write: description.can_write,
            appends: description.appends.load(Relaxed),
            position: description.position.load(Relaxed),
        })
    };
    open.0.iter().enumerate().map(describe_one).collect()
}

fn describe_file(file: &OpenFile, path: &str, workspace: &Workspace) -> FileResult<SavedTarget> {
    let metadata = file.metadata()?;
    // The path is opened and not just looked at, since a shadow shows a stand-in for a real file.
    let named = workspace.open(path, Follow::Yes, OpenOptions::default());
    if named
        .and_then(|named| named.metadata())
        .is_ok_and(|found| found.identity == metadata.identity)
    {
        return Ok(SavedTarget::File(path.into()));
    }
    if metadata.size > MAX_UNNAMED_BYTES {
        return Err(FileError::TooLarge { size: metadata.size, max_bytes: MAX_UNNAMED_BYTES });
    }
    let mut content = vec![0; metadata.size as usize];
    let length = file.read_at(&mut content, 0)?;
    Ok(SavedTarget::Unnamed(BASE64_STANDARD.encode(&content[..length])))
}

pub fn reopen(saved: Vec<SavedDescriptor>, files: &GuestFiles) -> Descriptors {
    let mut slots = Vec::<Option<Arc<Description>>>::new();
    for descriptor in saved {
        slots.push(match descriptor {
            SavedDescriptor::Closed => None,
            SavedDescriptor::Duplicate(first) => slots.get(first).cloned().flatten(),
            SavedDescriptor::Open { target, can_read, can_write, appends, position } => {
                // A file that is gone keeps its number, so that using it fails and never reaches
                // another file.
                let gone = || Target::Handle(Handle::Folder(String::new()));
                let opened = open(&target, can_write, files).unwrap_or_else(gone);
                let mut description = Description::new(opened, can_read, can_write);
                (description.appends, description.position) = (appends.into(), position.into());
                if let SavedTarget::File(path) = target {
                    description.path = path;
                }
                Some(Arc::new(description))
            }
        });
    }
    Descriptors(slots)
}

fn open(target: &SavedTarget, write: bool, files: &GuestFiles) -> Option<Target> {
    let GuestFiles { workspace, replay_log, .. } = files;
    let of_file = |file| Handle::Bytes(Content::File(Arc::new(file), replay_log.clone()));
    Some(Target::Handle(match target {
        SavedTarget::Library(path) => return LibraryFile::find(path).map(Target::LibraryFile),
        SavedTarget::Stdin => Handle::Stdin,
        SavedTarget::Stdout => Handle::Output(OutputStream::Stdout),
        SavedTarget::Stderr => Handle::Output(OutputStream::Stderr),
        SavedTarget::Null => Handle::Bytes(Content::Null),
        SavedTarget::Random => Handle::Bytes(Content::Random(replay_log.clone())),
        SavedTarget::Folder(path) => Handle::Folder(path.clone()),
        SavedTarget::File(path) => {
            let options = OpenOptions { write, ..OpenOptions::default() };
            of_file(workspace.open(path, Follow::Yes, options).ok()?)
        }
        SavedTarget::Unnamed(content) => {
            let path = format!("{SCRATCH_PATH}/.toolcell-unnamed");
            let options =
                OpenOptions { write: true, create: true, exclusive: true, ..Default::default() };
            let file = workspace.open(&path, Follow::No, options).ok()?;
            workspace.remove_file(&path).ok()?;
            file.write_at(&BASE64_STANDARD.decode(content).ok()?, Some(0)).ok()?;
            of_file(file)
        }
    }))
}
