//! An overlay does not rename a folder of its lower layer, and leaves that to the program.

use std::ffi::CStr;
use std::os::fd::OwnedFd;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, fchmod, fstat, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// Like `renameat`. Where that refuses a folder, it moves what the folder holds instead.
pub fn rename(from: &OwnedFd, name: &CStr, to: &OwnedFd, new_name: &CStr) -> nix::Result<()> {
    match renameat(from, name, to, new_name) {
        Err(Errno::EXDEV) if fstat(from)?.st_dev == fstat(to)?.st_dev => {}
        renamed => return renamed,
    }
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let old = openat(from, name, flags, Mode::empty()).map_err(|_| Errno::EXDEV)?;
    // It fails as a rename would, unless there is nothing or an empty folder.
    match unlinkat(to, new_name, UnlinkatFlags::RemoveDir) {
        Ok(()) | Err(Errno::ENOENT) => mkdirat(to, new_name, Mode::S_IRWXU)?,
        Err(other) => return Err(other),
    }
    let new = openat(to, new_name, flags, Mode::empty())?;
    let children = Dir::openat(&old, c".", flags, Mode::empty())?
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;
    for child in children.iter().map(|it| it.file_name()).filter(|it| ![c".", c".."].contains(it)) {
        rename(&old, child, &new, child)?;
    }
    fchmod(&new, Mode::from_bits_truncate(fstat(&old)?.st_mode))?;
    unlinkat(from, name, UnlinkatFlags::RemoveDir)
}
