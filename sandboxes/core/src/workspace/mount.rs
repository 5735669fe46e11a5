//! A folder of this machine, under the name by which a script knows it.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use super::shadow::Shadow;
use super::{Grant, PACKAGES_PATH, WORKSPACE_PATH};
use crate::{FileResult, PrivateFolder};

pub(super) struct Mount {
    pub guest_path: &'static str,
    /// The folder on this machine. Without one, the mount gets an empty private folder.
    pub host_folder: Option<PathBuf>,
    is_shadowed: bool,
    /// The folder is opened, or created, on first use, since most runs never write a file.
    root: OnceLock<Root>,
}

struct Root {
    handle: Arc<OwnedFd>,
    private: Option<PrivateFolder>,
    shadow: Option<Shadow>,
}

fn open(path: &Path) -> nix::Result<OwnedFd> {
    nix::fcntl::open(path, OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())
}

impl Mount {
    pub fn new(guest_path: &'static str, host_folder: Option<PathBuf>) -> Self {
        Self { guest_path, host_folder, is_shadowed: false, root: OnceLock::new() }
    }

    pub fn of_project(grant: &Grant) -> Self {
        Self { is_shadowed: grant.is_shadowed(), ..Self::new(WORKSPACE_PATH, grant.folder.clone()) }
    }

    pub fn of_packages(grant: &Grant) -> Option<Self> {
        Some(Self::new(PACKAGES_PATH, Some(grant.packages.as_ref()?.folder.clone())))
    }

    /// Makes the mount use a folder that is already open.
    pub fn opened_as(self, handle: Arc<OwnedFd>) -> Self {
        Self { root: Root { handle, private: None, shadow: None }.into(), ..self }
    }

    /// Whether this is a private folder that has not been created yet.
    pub fn is_untouched(&self) -> bool {
        self.host_folder.is_none() && self.root.get().is_none()
    }

    pub fn has_private_files(&self) -> bool {
        self.root.get().is_some_and(|root| root.private.is_some())
    }

    pub fn shadow(&self) -> Option<&Shadow> {
        self.root.get()?.shadow.as_ref()
    }

    /// Gives a shadow its placeholders. Call it with a name before that name is looked up in
    /// `folder`, and with `None` before `folder` is listed.
    pub fn prepare(&self, folder: &OwnedFd, name: Option<&str>) -> FileResult<()> {
        self.shadow().map_or(Ok(()), |shadow| shadow.add_placeholders(folder, name))
    }

    pub fn host_path(&self) -> FileResult<&Path> {
        self.handle()?;
        let private = self.root.get().and_then(|root| root.private.as_ref());
        Ok((self.host_folder.as_deref().or(private.map(PrivateFolder::path)))
            .expect("a mount is given or private"))
    }

    pub fn handle(&self) -> FileResult<Arc<OwnedFd>> {
        if let Some(root) = self.root.get() {
            return Ok(root.handle.clone());
        }
        let root = match self.host_folder.as_deref().map(open).transpose()? {
            Some(real) if !self.is_shadowed => {
                Root { handle: real.into(), private: None, shadow: None }
            }
            real => {
                let private = crate::private_folder()?;
                let handle = open(private.path())?;
                let shadow = real.map(|real| Shadow::new(real, &handle)).transpose()?;
                Root { handle: handle.into(), private: Some(private), shadow }
            }
        };
        Ok(self.root.get_or_init(|| root).handle.clone())
    }
}
