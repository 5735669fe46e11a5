//! Decides which permission bits a script may give to a file or folder, and sets them in place.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use super::resolve::{Follow, Place, open_folder};
use super::{Edit, Refusal, Workspace};
use crate::{FileKind, FileResult};

/// The permissions that this process's umask leaves to a new file or folder.
static DEFAULT_MODE: LazyLock<u32> = LazyLock::new(|| {
    // The umask cannot be read without setting it, which would affect other threads.
    let probe = || {
        let folder = crate::private_folder()?;
        fs::create_dir(folder.path().join("probe"))?;
        folder.path().join("probe").metadata()
    };
    probe().map_or(0o755, |probe| probe.permissions().mode() & 0o777)
});

/// Returns the part of the `wanted` mode that a script may set. The group and others never gain a
/// right to write that the user had not given them, by the `present` mode or else by the umask.
pub fn allowed_mode(wanted: u32, present: Option<u32>) -> u32 {
    if wanted & 0o022 == 0 {
        return wanted & 0o755;
    }
    wanted & (0o755 | present.unwrap_or_else(|| *DEFAULT_MODE) & 0o777)
}

/// Adds the owner's rights that the journal needs to read a file, or to undo changes in a folder.
pub(super) fn with_owner_access(mode: u32, kind: FileKind) -> u32 {
    mode & 0o777 | if kind == FileKind::Folder { 0o700 } else { 0o400 }
}

/// Returns the mode to set in place on a file or folder that has the `present` mode.
pub(super) fn changed_mode(wanted: u32, present: u32, kind: FileKind) -> u32 {
    with_owner_access(allowed_mode(wanted, Some(present | *DEFAULT_MODE)), kind)
}

impl Workspace {
    /// Adds a warning to the run's result if a path of the workspace did not get the write
    /// permissions that were `wanted`.
    pub fn note_narrowed_mode(&self, path: Option<&str>, wanted: u32, given: u32) {
        if let Some(path) = path.filter(|_| wanted & !given & 0o022 != 0) {
            self.note_refusal(path, Refusal::WiderMode);
        }
    }

    /// Sets the permission bits of what `path` leads to, as far as [`allowed_mode`] lets it.
    pub fn set_mode(&self, path: &str, wanted: u32) -> FileResult<()> {
        let found = self.stat(path, Follow::Yes)?;
        if matches!(self.resolve(path, Follow::Yes)?, Place::MountRoot(_)) {
            // `shutil.copytree` into the current directory ends with this call, so it must not
            // fail.
            return Ok(());
        }
        let entry = self.resolve_to_change(path, Follow::Yes)?;
        let mode = changed_mode(wanted, found.mode, found.kind);
        self.note_narrowed_mode(self.watched_path(&entry).as_deref(), wanted, mode);
        match found.kind {
            FileKind::File => self.open_to_set_mode(&entry)?.set_mode(wanted).map(drop),
            FileKind::Folder if mode == found.mode => Ok(()),
            FileKind::Folder => self.change(&entry, Edit::Modify, found.kind, || {
                let folder = File::from(open_folder(&entry.parent, entry.name())?);
                // A script cannot see the set-group-ID and sticky bits, so it must not clear them.
                let special_bits = folder.metadata()?.permissions().mode() & 0o7000;
                Ok(folder.set_permissions(Permissions::from_mode(mode | special_bits))?)
            }),
            FileKind::Link | FileKind::Special => Err(Refusal::Special.into()),
        }
    }
}
