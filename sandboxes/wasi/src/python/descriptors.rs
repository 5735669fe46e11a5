//! The table of a guest's file descriptors.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use toolcell_core::{DirEntry, OutputStream};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::library::LibraryFile;
use crate::filesystem::Handle;

/// This is the usual limit of a Linux process.
const MAX_DESCRIPTORS: usize = 1024;
/// The C library reaches every path through this descriptor, which stands for `/`.
pub const ROOT: u32 = 3;

pub enum Target {
    /// Something in the workspace, a device, or a folder of the library.
    Handle(Handle),
    LibraryFile(LibraryFile),
}

/// What `open` makes, and `dup` shares.
pub struct Description {
    pub target: Target,
    /// The path by which it was opened, with which a copy of the sandbox opens it again.
    pub path: String,
    pub can_read: bool,
    pub can_write: bool,
    pub position: AtomicU64,
    pub appends: AtomicBool,
    /// The entries of a folder, as they were when the guest began to read them.
    pub listing: Mutex<Vec<DirEntry>>,
}

impl Description {
    pub fn new(target: Target, can_read: bool, can_write: bool) -> Self {
        let (path, position, appends, listing) = Default::default();
        Self { target, path, can_read, can_write, position, appends, listing }
    }

    /// Returns the handle through which this can be changed, which no file of the library has.
    pub fn handle(&self) -> FsResult<&Handle> {
        match &self.target {
            Target::Handle(handle) => Ok(handle),
            Target::LibraryFile(_) => Err(ErrorCode::ReadOnly.into()),
        }
    }
}

pub struct Descriptors(pub(super) Vec<Option<Arc<Description>>>);

impl Default for Descriptors {
    fn default() -> Self {
        let standard = [
            (Handle::Stdin, true),
            (Handle::Output(OutputStream::Stdout), false),
            (Handle::Output(OutputStream::Stderr), false),
            (Handle::Folder("/".into()), true),
        ];
        let open = |(handle, reads): (Handle, bool)| {
            Description::new(Target::Handle(handle), reads, !reads)
        };
        Self(standard.map(open).map(Arc::new).map(Some).into())
    }
}

impl Descriptors {
    pub fn get(&self, descriptor: u32) -> FsResult<Arc<Description>> {
        self.0.get(descriptor as usize).cloned().flatten().ok_or(ErrorCode::BadDescriptor.into())
    }

    pub fn all(&self) -> impl Iterator<Item = &Description> {
        self.0.iter().flatten().map(|description| &**description)
    }

    /// Gives a description the lowest free number.
    pub fn add(&mut self, description: Arc<Description>) -> FsResult<u32> {
        let free = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
        if free >= MAX_DESCRIPTORS {
            return Err(ErrorCode::Quota.into());
        }
        self.put(free as u32, description)?;
        Ok(free as u32)
    }

    /// Gives a description the number `descriptor`, and closes whatever had that.
    pub fn put(&mut self, descriptor: u32, description: Arc<Description>) -> FsResult<()> {
        let index = descriptor as usize;
        if index >= MAX_DESCRIPTORS || descriptor == ROOT {
            return Err(ErrorCode::BadDescriptor.into());
        }
        self.0.resize(self.0.len().max(index + 1), None);
        self.0[index] = Some(description);
        Ok(())
    }

    /// Closes a descriptor. [`ROOT`] is refused, as a script does not know that it is in use.
    pub fn close(&mut self, descriptor: u32) -> FsResult<()> {
        let slot = self.0.get_mut(descriptor as usize).filter(|_| descriptor != ROOT);
        slot.and_then(Option::take).map(drop).ok_or(ErrorCode::BadDescriptor.into())
    }
}
