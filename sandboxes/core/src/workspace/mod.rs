//! The files of one run: `/workspace` and `/tmp`, behind one set of rules.
//!
//! The file tools and the WASI file system both come through here. A path is judged where it
//! really leads, every byte added is counted, and each change is announced before it happens.

mod apply;
mod attributes;
mod contents;
mod disk_usage;
mod drafts;
mod exposure;
mod git_secrets;
mod git_text;
mod hard_links;
mod inherited_modes;
mod modes;
mod mount;
mod moves;
mod observer;
mod open_file;
mod operations;
mod overlay;
mod resolve;
mod rules;
mod screen;
mod shadow;
mod state;
mod unmade_folders;
mod whole_files;
mod write_budget;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

pub use self::apply::{
    Applied, ApplyError, Change, ChangeSet, Conflict, Expected, OnConflict, Plan,
};
pub use self::attributes::Attributes;
pub use self::contents::{Contents, FolderContents, SavedContents};
use self::disk_usage::{DiskUsage, Edit};
pub use self::exposure::Watch;
pub use self::git_secrets::{
    GitFile, MAX_GIT_FILE_BYTES, find_git_secrets, is_git_text, read_git_file,
};
use self::hard_links::NamesByFile;
use self::inherited_modes::InheritedModes;
pub use self::modes::allowed_mode;
use self::mount::Mount;
pub use self::observer::{Observer, Transition};
pub use self::open_file::{OpenFile, OpenOptions};
pub use self::operations::{check_link_stays_inside, link_target_for_host};
pub use self::resolve::Follow;
pub use self::rules::{CREDENTIAL_PATTERNS, PatternError, Rules, fold as fold_case};
use self::screen::Screen;
pub use self::screen::walk_files;
pub use self::state::{
    CHUNK_BYTES, FileId, FileState, Found, PathState, Stamp, chunk_hash, file_id,
};
pub use self::write_budget::WriteBudget;
pub use crate::refusal::Refusal;
use crate::{FileError, PrivateFolder};

/// Where a script finds its workspace. It is also its current directory.
pub const WORKSPACE_PATH: &str = "/workspace";
/// A script's private scratch folder, and its home.
pub const SCRATCH_PATH: &str = "/tmp";
pub const PACKAGES_PATH: &str = "/site-packages";

/// Enough to tell a model what went wrong, however many paths a script tries.
const MAX_REFUSALS_KEPT: usize = 20;

/// What a run is given to work on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Grant {
    /// A canonical path. Without one, the workspace is an empty, writable, private folder.
    pub folder: Option<PathBuf>,
    /// Instead of `folder`, one on the backend's own machine.
    pub remote_folder: Option<String>,
    pub writable: bool,
    /// The script sees its changes, and `folder` never does.
    pub is_dry_run: bool,
    /// The script sees its changes, and `folder` gets them once they are approved.
    pub is_held: bool,
    pub rules: Arc<Rules>,
    /// The paths that the user's rules on `write_file` deny.
    pub denied: Option<DeniedPaths>,
    /// Every process that commits changes to a workspace holds a lock on this file meanwhile.
    pub lock_file: Option<PathBuf>,
    /// The files of a private folder are wanted after the run.
    pub keeps_private_files: bool,
    /// Shown read-only at [`PACKAGES_PATH`].
    pub packages: Option<Arc<Packages>>,
}

/// Tells whether a change to a path, which is relative to the workspace, is denied.
#[derive(Clone)]
pub struct DeniedPaths(pub Arc<dyn Fn(&str) -> bool + Send + Sync>);

impl fmt::Debug for DeniedPaths {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("DeniedPaths")
    }
}

/// A folder of importable modules.
#[derive(Debug)]
pub struct Packages {
    pub folder: PrivateFolder,
    pub names: Vec<String>,
}

impl Grant {
    pub fn new(folder: Option<PathBuf>, writable: bool, rules: Rules) -> Self {
        Self { folder, writable, rules: Arc::new(rules), ..Self::default() }
    }

    /// Whether changes go to a shadow of `folder`, and not to the folder itself.
    pub fn is_shadowed(&self) -> bool {
        self.is_dry_run || self.is_held
    }

    pub fn is_private(&self) -> bool {
        self.folder.is_none() && self.remote_folder.is_none()
    }
}

pub struct Workspace {
    grant: Grant,
    project: Mount,
    scratch: Mount,
    packages: Option<Mount>,
    disk_usage: Arc<DiskUsage>,
    refusals: Arc<Mutex<BTreeMap<String, Refusal>>>,
    screen: Screen,
    watch: Mutex<Option<Arc<dyn Watch>>>,
    is_elsewhere: bool,
    names_by_file: Mutex<Option<NamesByFile>>,
    modes: Mutex<InheritedModes>,
    unmade_folders: RwLock<BTreeSet<String>>,
    /// Why changes that were to be saved after the script had ended were not.
    failed_save: Mutex<Option<String>>,
}

impl Workspace {
    pub fn new(grant: Grant, disk_bytes: u64) -> Self {
        Self {
            project: Mount::of_project(&grant),
            scratch: Mount::new(SCRATCH_PATH, None),
            packages: Mount::of_packages(&grant),
            grant,
            disk_usage: Arc::new(DiskUsage::new(disk_bytes)),
            refusals: Arc::default(),
            screen: Screen::default(),
            watch: Mutex::default(),
            is_elsewhere: false,
            names_by_file: Mutex::default(),
            modes: Mutex::default(),
            unmade_folders: RwLock::default(),
            failed_save: Mutex::default(),
        }
    }

    /// For a script whose terminal has this workspace: only a scratch folder of its own.
    pub fn seen_from_elsewhere(&self) -> Self {
        Self {
            project: Mount::new(WORKSPACE_PATH, None),
            scratch: Mount::new(SCRATCH_PATH, None),
            packages: Mount::of_packages(&self.grant),
            grant: Grant { packages: self.grant.packages.clone(), ..Grant::default() },
            disk_usage: self.disk_usage.clone(),
            refusals: self.refusals.clone(),
            screen: Screen::default(),
            watch: Mutex::default(),
            is_elsewhere: true,
            names_by_file: Mutex::default(),
            modes: Mutex::default(),
            unmade_folders: RwLock::default(),
            failed_save: Mutex::default(),
        }
    }

    /// For a script that works on its terminal's view of this workspace, whose changes that
    /// terminal will bring back. The scratch folder is the same.
    pub fn seen_through(&self, view: OwnedFd) -> Result<Self, FileError> {
        Ok(Self {
            project: Mount::of_project(&self.grant).opened_as(view.into()),
            scratch: Mount::new(SCRATCH_PATH, None).opened_as(self.scratch.handle()?),
            refusals: self.refusals.clone(),
            ..Self::new(self.grant.clone(), self.disk_usage.limit_bytes)
        })
    }

    /// The workspace and the scratch folder on this machine, for a sandbox that mounts them.
    pub fn host_folders(&self) -> Result<[&Path; 2], FileError> {
        Ok([self.project.host_path()?, self.scratch.host_path()?])
    }

    /// The rules for a path that was resolved elsewhere, and starts with [`WORKSPACE_PATH`] or
    /// [`SCRATCH_PATH`].
    pub fn check_resolved(&self, path: &str, is_change: bool) -> Result<(), Refusal> {
        for mount in [&self.project, &self.scratch] {
            if let Ok(inside) = Path::new(path).strip_prefix(mount.guest_path) {
                let check = if is_change { Self::check_change } else { Self::check_read };
                return check(self, mount, &inside.to_string_lossy());
            }
        }
        Err(Refusal::Outside)
    }

    /// Counts a change that a sandbox made without this layer.
    pub fn note_change(&self, path: &str) {
        self.disk_usage.record(Edit::Modify(path), crate::FileKind::File);
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn is_writable(&self) -> bool {
        (self.grant.writable || self.grant.is_private()) && !self.is_elsewhere
    }

    /// The files that were created, changed or removed since the last call.
    pub fn take_changed_files(&self) -> Vec<String> {
        self.disk_usage.take_changed_files()
    }

    /// Whether dropping this will have folders to remove, which may take a while.
    pub fn has_private_files(&self) -> bool {
        self.mounts().any(Mount::has_private_files)
    }

    /// Remembers a refusal that the script sees only as an error number.
    pub fn note_refusal(&self, path: &str, refusal: Refusal) {
        let mut refusals = self.refusals.lock();
        if refusals.len() < MAX_REFUSALS_KEPT {
            let relative = path.strip_prefix("/workspace/").unwrap_or(path);
            refusals.insert(relative.to_owned(), refusal);
        }
    }

    /// Fails the run, for changes that were to be saved after the script had ended. The script
    /// never saw an error, so it must not count as a success.
    pub fn note_failed_save(&self, why: String) {
        self.failed_save.lock().get_or_insert(why);
    }

    /// The first such failure since the last call.
    pub fn take_failed_save(&self) -> Option<String> {
        self.failed_save.lock().take()
    }

    /// Fails if a set of changes would pass the disk limit. Call before any of it is read.
    pub fn check_disk(&self, added_bytes: u64, freed_bytes: u64) -> Result<(), FileError> {
        self.disk_usage.check_room(added_bytes.saturating_sub(freed_bytes))
    }

    /// Counts a set of changes against the disk limit, once it has been made.
    pub fn count_disk(&self, added_bytes: u64, freed_bytes: u64) {
        self.disk_usage.count_set(added_bytes, freed_bytes);
    }

    /// Counts the paths that change from now on against a run's limit on writes.
    pub fn limit_writes(&self, budget: Option<Arc<WriteBudget>>) {
        *self.disk_usage.budget.lock() = budget;
    }

    /// Between a session's calls, lets a shadow show the real workspace as it is now.
    pub fn refresh_shadow(&self) -> Result<(), FileError> {
        match self.project.shadow() {
            Some(shadow) => shadow.refresh(&*self.project.handle()?, &self.disk_usage),
            None => Ok(()),
        }
    }

    pub fn take_refusals(&self) -> BTreeMap<String, Refusal> {
        std::mem::take(&mut self.refusals.lock())
    }

    fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.packages.iter().chain([&self.scratch, &self.project])
    }

    fn is_project(&self, mount: &Mount) -> bool {
        std::ptr::eq(mount, &self.project)
    }

    fn is_given(&self, mount: &Mount) -> bool {
        self.is_project(mount) && !self.grant.is_private()
    }

    fn check_is_here(&self, mount: &Mount) -> Result<(), Refusal> {
        if self.is_elsewhere && self.is_project(mount) { Err(Refusal::Elsewhere) } else { Ok(()) }
    }

    fn check_read(&self, mount: &Mount, path: &str) -> Result<(), Refusal> {
        // A private folder holds only what the script put there.
        if self.is_given(mount) { self.grant.rules.check_read(path) } else { Ok(()) }
    }

    fn check_change(&self, mount: &Mount, path: &str) -> Result<(), Refusal> {
        if self.is_given(mount) {
            self.check_read(mount, path)?;
            if !self.grant.writable {
                return Err(Refusal::ReadOnly);
            }
            self.grant.rules.check_write(path)?;
            if self.grant.denied.as_ref().is_some_and(|denied| denied.0(path)) {
                return Err(Refusal::Denied);
            }
            self.screen_change(mount, path)
        } else if self.is_project(mount) {
            // Its files can be kept as artifacts.
            self.grant.rules.check_git(path)
        } else if mount.guest_path == PACKAGES_PATH {
            Err(Refusal::Outside)
        } else {
            Ok(())
        }
    }
}
