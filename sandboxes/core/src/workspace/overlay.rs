//! Works round two gaps in overlayfs: renaming a folder of the lower layer, and hard-linking a file
//! of that layer.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, renameat};
use nix::sys::stat::{Mode, fchmod, fstat, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

use super::resolve::{child_names, open_folder};

/// Makes a hard link, as `linkat` does. In a user namespace, a file of the lower layer and its new
/// name get different inode numbers, so a copy from one to the other would empty both. Making the
/// old name again gives both the same number.
pub fn link(from: &OwnedFd, name: &str, to: &OwnedFd, new_name: &str) -> nix::Result<()> {
    linkat(from, name, to, new_name, AtFlags::empty())?;
    let inode =
        |folder, name| fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW).map(|stat| stat.st_ino);
    if inode(from, name)? != inode(to, new_name)? {
        unlinkat(from, name, UnlinkatFlags::NoRemoveDir)?;
        linkat(to, new_name, from, name, AtFlags::empty())?;
    }
    Ok(())
}

/// Renames as `renameat` does. If overlayfs refuses to rename a folder, this moves what the folder
/// holds instead, and moves it all back if a part cannot be moved.
pub fn rename(from: &OwnedFd, name: &OsStr, to: &OwnedFd, new_name: &OsStr) -> nix::Result<()> {
    match renameat(from, name, to, new_name) {
        Err(Errno::EXDEV) if fstat(from)?.st_dev == fstat(to)?.st_dev => {}
        renamed => return renamed,
    }
    let old = open_folder(from, name).map_err(|_| Errno::EXDEV)?;
    let replaced = fstatat(to, new_name, AtFlags::AT_SYMLINK_NOFOLLOW).ok();
    if replaced.is_some() {
        // This fails as a rename would, unless the target is an empty folder.
        unlinkat(to, new_name, UnlinkatFlags::RemoveDir)?;
    }
    mkdirat(to, new_name, Mode::S_IRWXU)?;
    let new = open_folder(to, new_name)?;
    let mut moved = Vec::new();
    let outcome = move_contents(&old, &new, &mut moved)
        .and_then(|()| unlinkat(from, name, UnlinkatFlags::RemoveDir));
    if outcome.is_ok() {
        return fchmod(&new, Mode::from_bits_truncate(fstat(&old)?.st_mode));
    }
    // What has moved is in the upper layer now, where any folder can be renamed.
    for child in &moved {
        renameat(&new, child.as_os_str(), &old, child.as_os_str())?;
    }
    match replaced {
        Some(replaced) => fchmod(&new, Mode::from_bits_truncate(replaced.st_mode))?,
        None => unlinkat(to, new_name, UnlinkatFlags::RemoveDir)?,
    }
    // On EXDEV, `shutil.move` would copy the folder and remove a part of it, so EBUSY is returned
    // instead.
    outcome.map_err(|errno| if errno == Errno::EXDEV { Errno::EBUSY } else { errno })
}

fn move_contents(old: &OwnedFd, new: &OwnedFd, moved: &mut Vec<OsString>) -> nix::Result<()> {
    for name in child_names(old)? {
        rename(old, &name, new, &name)?;
        moved.push(name);
    }
    Ok(())
}
