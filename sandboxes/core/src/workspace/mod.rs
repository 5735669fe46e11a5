//! The files of one run: `/workspace`, `/mnt/data` and `/tmp`, behind one set of rules.
//!
//! The file tools and the WASI file system both come through here. The rules are checked against
//! the place to which a path really leads, every added byte is counted, and an [`Observer`] is told
//! of each change before it happens.

mod apply;
mod attributes;
mod contents;
mod copies;
mod disk_usage;
mod drafts;
mod exposure;
mod file_checks;
mod git_secrets;
mod git_text;
mod hard_links;
mod inherited_modes;
mod kept_folders;
mod modes;
mod mount;
mod moves;
mod observer;
mod open_file;
mod operations;
mod overlay;
mod resolve;
mod rules;
mod shadow;
mod state;
mod whole_files;
mod write_budget;
mod writers;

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
pub use self::copies::CopiedEntry;
use self::disk_usage::{DiskUsage, Edit};
pub use self::exposure::Watch;
use self::file_checks::FileChecks;
pub use self::file_checks::walk_files;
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
pub use self::state::{
    CHUNK_BYTES, FileId, FileState, Found, PathState, Stamp, chunk_hash, file_id,
};
pub use self::write_budget::WriteBudget;
use crate::FileError;
pub use crate::refusal::Refusal;

/// Where a script finds its workspace.
pub const WORKSPACE_PATH: &str = "/workspace";
/// The private folder for the files that go into a run and come out of it. Without a workspace of
/// the user's, this and [`WORKSPACE_PATH`] are two names of one folder.
pub const DATA_PATH: &str = "/mnt/data";
/// A script's private scratch folder, and its home.
pub const SCRATCH_PATH: &str = "/tmp";
/// Where a script finds the packages that the user has granted it.
pub const PACKAGES_PATH: &str = "/site-packages";

/// This many refusals are enough to tell a model what went wrong, however many paths a script
/// tries.
const MAX_REFUSALS_KEPT: usize = 20;

/// What a run is given to work on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Grant {
    /// The canonical path of the user's folder. Without one, the workspace is an empty, writable,
    /// private folder.
    pub folder: Option<PathBuf>,
    /// A folder on the backend's own machine, which is used instead of `folder`.
    pub remote_folder: Option<String>,
    pub writable: bool,
    /// Whether changes are visible only to the script, and never reach `folder`.
    pub is_dry_run: bool,
    /// Whether changes are visible only to the script until they are approved, and reach `folder`
    /// then.
    pub is_held: bool,
    pub rules: Arc<Rules>,
    /// The paths that the user's rules on `write_file` deny.
    pub denied: Option<DeniedPaths>,
    /// Every process that commits changes to a workspace holds a lock on this file meanwhile.
    pub lock_file: Option<PathBuf>,
    /// Whether the files of a private folder are wanted after the run.
    pub keeps_private_files: bool,
    /// The modules that the script can read, but not change, at [`PACKAGES_PATH`].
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
    pub folder: PathBuf,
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

/// The folders that one run can use, with the rules, limits and observer that apply to them.
pub struct Workspace {
    grant: Grant,
    /// The folder that the script sees at [`WORKSPACE_PATH`].
    project: Mount,
    scratch: Mount,
    /// This is unused if the project is private, since that is then the folder at [`DATA_PATH`].
    data: Mount,
    packages: Option<Mount>,
    disk_usage: Arc<DiskUsage>,
    refusals: Arc<Mutex<BTreeMap<String, Refusal>>>,
    file_checks: FileChecks,
    watch: Mutex<Option<Arc<dyn Watch>>>,
    /// Whether the real workspace is in the terminal's sandbox, where this script cannot reach it.
    is_elsewhere: bool,
    names_by_file: Mutex<Option<NamesByFile>>,
    modes: Mutex<InheritedModes>,
    /// The folders that a replay must not see until the script makes them again.
    kept_folders: RwLock<BTreeSet<String>>,
    /// The reason why changes could not be saved after the script had ended.
    failed_save: Mutex<Option<String>>,
}

impl Workspace {
    pub fn new(grant: Grant, disk_bytes: u64) -> Self {
        Self {
            project: Mount::of_project(&grant),
            scratch: Mount::new(SCRATCH_PATH, None),
            data: Mount::new(DATA_PATH, None),
            packages: Mount::of_packages(&grant),
            grant,
            disk_usage: Arc::new(DiskUsage::new(disk_bytes)),
            refusals: Arc::default(),
            file_checks: FileChecks::default(),
            watch: Mutex::default(),
            is_elsewhere: false,
            names_by_file: Mutex::default(),
            modes: Mutex::default(),
            kept_folders: RwLock::default(),
            failed_save: Mutex::default(),
        }
    }

    /// Returns the view of a script that cannot reach this workspace, because the workspace is in
    /// its terminal's sandbox. The script gets only a scratch folder of its own, and the packages.
    pub fn seen_from_elsewhere(&self) -> Self {
        let grant = Grant { packages: self.grant.packages.clone(), ..Grant::default() };
        Self {
            disk_usage: self.disk_usage.clone(),
            refusals: self.refusals.clone(),
            is_elsewhere: true,
            ..Self::new(grant, self.disk_usage.limit_bytes)
        }
    }

    /// Returns a workspace over `view`, which is a terminal's view of this one. The terminal will
    /// bring the changes back. Both workspaces have the same private folders.
    pub fn seen_through(&self, view: OwnedFd) -> Result<Self, FileError> {
        Ok(Self {
            project: Mount::of_project(&self.grant).opened_as(view.into()),
            scratch: Mount::new(SCRATCH_PATH, None).opened_as(self.scratch.handle()?),
            data: Mount::new(DATA_PATH, None).opened_as(self.data.handle()?),
            refusals: self.refusals.clone(),
            ..Self::new(self.grant.clone(), self.disk_usage.limit_bytes)
        })
    }

    /// Returns the paths on this machine of the workspace, the scratch folder and the data folder,
    /// in that order, for a sandbox that mounts them.
    pub fn host_folders(&self) -> Result<[&Path; 3], FileError> {
        Ok([self.project.host_path()?, self.scratch.host_path()?, self.data_mount().host_path()?])
    }

    /// Checks the rules for a path whose links a sandbox has already resolved. A path outside the
    /// three folders of [`host_folders`](Self::host_folders) is refused.
    pub fn check_resolved(&self, path: &str, is_change: bool) -> Result<(), Refusal> {
        for mount in [&self.project, &self.scratch, self.data_mount()] {
            if let Ok(inside) = Path::new(path).strip_prefix(mount.guest_path) {
                let check = if is_change { Self::check_change } else { Self::check_read };
                return check(self, mount, &inside.to_string_lossy());
            }
        }
        Err(Refusal::Outside)
    }

    /// Records that a sandbox changed `path` directly, and not through this type.
    pub fn note_change(&self, path: &str) {
        self.disk_usage.record(Edit::Modify(path), crate::FileKind::File);
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub fn is_writable(&self) -> bool {
        (self.grant.writable || self.grant.is_private()) && !self.is_elsewhere
    }

    /// Returns the files that were created, changed or removed since the last call.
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

    /// Fails the run because changes could not be saved after the script had ended. The script
    /// never saw an error, so the run must not count as a success.
    pub fn note_failed_save(&self, why: String) {
        self.failed_save.lock().get_or_insert(why);
    }

    /// Returns the first reason that `note_failed_save` was given since the last call.
    pub fn take_failed_save(&self) -> Option<String> {
        self.failed_save.lock().take()
    }

    /// Fails if a set of changes would pass the disk limit. Call it before reading the set's
    /// content.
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

    /// Makes a shadow show the real workspace as it is now. Call it between a session's calls.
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
        self.packages.iter().chain([&self.scratch, &self.project, &self.data])
    }

    fn data_mount(&self) -> &Mount {
        if self.grant.is_private() && !self.is_elsewhere { &self.project } else { &self.data }
    }

    /// Whether nothing has used `/mnt/data` yet.
    pub fn has_no_data(&self) -> bool {
        self.data_mount().is_untouched()
    }

    /// Rewrites an absolute path that uses the private folder's second name to use its first.
    pub fn under_first_name(&self, path: &str) -> String {
        match path.strip_prefix(DATA_PATH).filter(|rest| rest.starts_with('/')) {
            Some(rest) => format!("{}{rest}", self.data_mount().guest_path),
            None => path.to_owned(),
        }
    }

    fn is_project(&self, mount: &Mount) -> bool {
        std::ptr::eq(mount, &self.project)
    }

    /// Whether `mount` is a folder of the user's, and not a private one.
    fn is_user_folder(&self, mount: &Mount) -> bool {
        self.is_project(mount) && !self.grant.is_private()
    }

    fn check_is_here(&self, mount: &Mount) -> Result<(), Refusal> {
        if self.is_elsewhere && self.is_project(mount) { Err(Refusal::Elsewhere) } else { Ok(()) }
    }

    fn check_read(&self, mount: &Mount, path: &str) -> Result<(), Refusal> {
        // A private folder holds only what the script put there.
        if self.is_user_folder(mount) { self.grant.rules.check_read(path) } else { Ok(()) }
    }

    fn check_change(&self, mount: &Mount, path: &str) -> Result<(), Refusal> {
        if self.is_user_folder(mount) {
            self.check_read(mount, path)?;
            if !self.grant.writable {
                return Err(Refusal::ReadOnly);
            }
            self.grant.rules.check_write(path)?;
            if self.grant.denied.as_ref().is_some_and(|denied| denied.0(path)) {
                return Err(Refusal::Denied);
            }
            self.check_file_change(mount, path)
        } else if self.is_project(mount) {
            // The files of a private workspace can be kept as artifacts, so `.git` is protected
            // here too.
            self.grant.rules.check_git(path)
        } else if mount.guest_path == PACKAGES_PATH {
            Err(Refusal::Outside)
        } else {
            Ok(())
        }
    }
}
