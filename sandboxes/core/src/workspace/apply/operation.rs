//! The single operations on the file system that staging and committing are made of.

use std::fs::{File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt, fchown};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{Gid, Uid, UnlinkatFlags, fchownat, linkat, symlinkat, unlinkat};

use crate::workspace::resolve::{Entry, open_folder};
use crate::workspace::state::Owner;
use crate::workspace::{Attributes, Contents, FileState, Workspace};
use crate::{FileKind, FileResult};

/// One operation on the file system. Its paths are relative to the workspace, and no link in them
/// is followed.
#[derive(Clone, Debug)]
pub(super) enum Operation {
    MakeFolder(String),
    RemoveFolder(String),
    MakeLink {
        path: String,
        target: String,
        owner: Option<Owner>,
    },
    /// Gives a file a second name.
    HardLink {
        from: String,
        to: String,
    },
    /// Keeps an old file under a spare name: by a hard link where the file system allows that, and
    /// otherwise by a rename.
    KeepSpare {
        from: String,
        to: String,
    },
    Rename {
        from: String,
        to: String,
    },
    Remove(String),
    /// Copies content into a file that is there already, so that all its names get it.
    Overwrite {
        from: String,
        to: String,
    },
    SetMode {
        path: String,
        mode: u32,
        owner: Option<Owner>,
    },
    SetModified {
        path: String,
        time: SystemTime,
    },
}

impl Workspace {
    /// Each operation starts here, so this is where tests fail it, or stop as a kill would.
    fn entry_to_change(&self, path: &str) -> FileResult<Entry<'_>> {
        #[cfg(test)]
        super::tests::reach_step()?;
        Ok(self.entry_if_reachable(path)?.ok_or(Errno::ENOENT)?)
    }

    pub(super) fn perform(&self, operation: &Operation) -> FileResult<()> {
        match operation {
            Operation::MakeFolder(path) => {
                let entry = self.entry_to_change(path)?;
                mkdirat(&entry.parent, entry.name(), Mode::S_IRWXU)?;
            }
            Operation::RemoveFolder(path) => self.remove(path, UnlinkatFlags::RemoveDir)?,
            Operation::Remove(path) => self.remove(path, UnlinkatFlags::NoRemoveDir)?,
            Operation::MakeLink { path, target, owner } => {
                let entry = self.entry_to_change(path)?;
                symlinkat(target.as_str(), &entry.parent, entry.name())?;
                if let Some((user, group)) = *owner {
                    let user = Some(Uid::from_raw(user));
                    let group = Some(Gid::from_raw(group));
                    // Only root may give a link away.
                    fchownat(
                        &entry.parent,
                        entry.name(),
                        user,
                        group,
                        AtFlags::AT_SYMLINK_NOFOLLOW,
                    )
                    .ok();
                }
            }
            Operation::HardLink { from, to } => {
                hard_link(&self.entry_to_change(from)?, &self.entry_to_change(to)?)?;
            }
            Operation::KeepSpare { from, to } => {
                let from = self.entry_to_change(from)?;
                let to = self.entry_to_change(to)?;
                hard_link(&from, &to).or_else(|_| rename(&from, &to))?;
            }
            Operation::Rename { from, to } => {
                rename(&self.entry_to_change(from)?, &self.entry_to_change(to)?)?;
            }
            Operation::Overwrite { from, to } => {
                let mut source = self.entry_to_change(from)?.open(false)?;
                let mut target = self.entry_to_change(to)?.open(true)?;
                let size = io::copy(&mut source, &mut target)?;
                #[cfg(test)]
                super::tests::reach_step()?;
                target.set_len(size)?;
            }
            Operation::SetMode { path, mode, owner } => {
                let handle = self.open_to_set_attributes(path)?;
                let is_folder = handle.metadata()?.is_dir();
                let kept_bits = match owner {
                    None if is_folder => handle.metadata()?.permissions().mode() & 0o7000,
                    _ => 0,
                };
                set_owner_and_mode(&handle, *owner, mode | kept_bits)?;
            }
            Operation::SetModified { path, time } => {
                let times = FileTimes::new().set_modified(*time);
                self.open_to_set_attributes(path)?.set_times(times)?;
            }
        }
        Ok(())
    }

    fn remove(&self, path: &str, flags: UnlinkatFlags) -> FileResult<()> {
        let entry = self.entry_to_change(path)?;
        let was = entry.existing()?;
        unlinkat(&entry.parent, entry.name(), flags)?;
        if let Some(shadow) = self.project.shadow() {
            shadow.forget(&was);
        }
        Ok(())
    }

    fn open_to_set_attributes(&self, path: &str) -> FileResult<File> {
        let entry = self.entry_to_change(path)?;
        if entry.existing()?.kind == FileKind::Folder {
            return Ok(open_folder(&entry.parent, entry.name())?.into());
        }
        entry.copy_up()?;
        entry.open(false)
    }

    /// Writes a new file, chunk by chunk. `replaces` is the path of the file that it will replace.
    pub(super) fn write_draft(
        &self,
        draft: &str,
        wanted: &FileState,
        modified: Option<SystemTime>,
        replaces: Option<&str>,
        contents: &dyn Contents,
    ) -> FileResult<()> {
        let entry = self.entry_to_change(draft)?;
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let private = Mode::S_IRUSR | Mode::S_IWUSR;
        let file = File::from(openat(&entry.parent, entry.name(), flags, private)?);

        let mut size = 0;
        let mut ends_in_hole = false;
        for hash in &wanted.chunks {
            #[cfg(test)]
            super::tests::reach_step()?;
            let missing =
                || io::Error::other("its content was not stored, or has changed meanwhile");
            let chunk = contents.chunk(hash)?.ok_or_else(missing)?;
            // A sparse file stays sparse.
            ends_in_hole = chunk.iter().all(|byte| *byte == 0);
            if !ends_in_hole {
                file.write_all_at(&chunk, size)?;
            }
            size += chunk.len() as u64;
        }
        if ends_in_hole {
            file.set_len(size)?;
        }
        if let Some(old) = replaces {
            Attributes::of(&self.entry_to_change(old)?.open(false)?).copy_to(&file);
        }
        wanted.attributes.copy_to(&file);
        set_owner_and_mode(&file, wanted.owner, wanted.mode)?;
        if let Some(time) = modified {
            file.set_modified(time)?;
        }
        Ok(())
    }
}

fn hard_link(from: &Entry<'_>, to: &Entry<'_>) -> nix::Result<()> {
    linkat(&from.parent, from.name(), &to.parent, to.name(), AtFlags::empty())
}

fn rename(from: &Entry<'_>, to: &Entry<'_>) -> nix::Result<()> {
    renameat(&from.parent, from.name(), &to.parent, to.name())
}

fn set_owner_and_mode(handle: &File, owner: Option<Owner>, mode: u32) -> io::Result<()> {
    if let Some((user, group)) = owner {
        // Only root may give a file away. For anyone else it becomes theirs, as with an editor.
        fchown(handle, Some(user), Some(group)).ok();
    }
    handle.set_permissions(Permissions::from_mode(mode))
}
