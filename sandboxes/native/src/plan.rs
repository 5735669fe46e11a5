//! Decides everything that a sandbox is set up with, including how it gets its workspace.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use toolcell_core::workspace::{PACKAGES_PATH, read_git_file};
use toolcell_core::{
    BackendError, Limit, PrivateFolder, SandboxSpec, is_shared_file_system, private_folder,
};

use crate::cipher::Key;
use crate::workspace::copy::{MAX_COPY_BYTES, WorkspaceCopy};
use crate::workspace::layer::Layer;
use crate::workspace::listing::{Listing, bytes_on_disk};
use crate::workspace::masks::{Access, Mask, MaskKind};
use crate::workspace::mount_check::{self, ExpectedEntry};
use crate::workspace::scan::FolderScan;
use crate::workspace::watch::{FolderWatch, Watcher};
use crate::{Isolation, LauncherFeatures};

/// How much is added to a container's limits for the supervisor and its file servers.
const SUPERVISOR_BYTES: u64 = 24 << 20;
const SUPERVISOR_PROCESSES: u64 = 2;
/// Packages are sent to this folder if the host's folders cannot be mounted.
pub(crate) const SENT_PACKAGES_PATH: &str = "/tmp/.site-packages";
const UNWATCHED_WARNING: &str = "The workspace is on a network file system and too large to copy, \
    so a credential file that another machine saved there during the run was not hidden.";

/// The setup of a sandbox, which is sent to its supervisor. Sandboxes with equal plans are
/// interchangeable.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plan {
    pub(crate) isolation: Isolation,
    /// Whether the supervisor goes on without confinement if the kernel allows it none. See
    /// [`LauncherFeatures::is_disposable`].
    may_fall_back: bool,
    pub network: bool,
    pub limits: PlannedLimits,
    env: BTreeMap<String, String>,
    /// The folder to mount as the workspace. Without one, the workspace is a tmpfs.
    pub source: Option<String>,
    pub(crate) source_inode: Option<u64>,
    /// The entries by which the sandbox checks that the right folder was mounted as `source`.
    witnesses: Vec<ExpectedEntry>,
    /// The name of a file in the upper layer, which the sandbox must remove through its mount.
    pub(crate) marker: Option<String>,
    /// The folder that holds the `upper` and `work` folders of an overlay on `source`.
    pub layer: Option<String>,
    /// Whether the supervisor sends a handle of the overlay over the socket for tool calls.
    pub(crate) shares_layer: bool,
    /// Why the sandbox needs a private folder on the host, if it does. Each sandbox gets its own.
    #[serde(skip)]
    pub(crate) folder_for: Option<FolderUse>,
    /// The folder to mount as `/tmp`. Without one, `/tmp` is a tmpfs.
    pub scratch: Option<String>,
    scratch_inode: Option<u64>,
    /// Whether the run has no workspace of the user's, so that `/mnt/data` is a second name for it.
    pub is_private: bool,
    /// The folder to mount as `/mnt/data`. Without one, that is a tmpfs.
    pub data: Option<String>,
    /// The folder of packages to mount, read-only, as `/site-packages`.
    pub packages: Option<String>,
    /// Where the script finds its packages, whether they are mounted or sent.
    pub(crate) packages_path: Option<String>,
    pub(crate) writable: bool,
    /// Whether `source` is on the sandbox's own machine. The supervisor then asks for the masks.
    pub(crate) in_place: bool,
    pub(crate) masks: Vec<Mask>,
    pub(crate) copy: Option<WorkspaceCopy>,
    /// The size of a page in the sandbox's kernel, as far as it is known. See [`LargerPages`].
    page_bytes: u64,
    /// A folder of the host that must not show through the system's folders.
    conceal: Option<String>,
    direct_rpc: bool,
    pub(crate) is_pod: bool,
    /// The key that encrypts a pod's stdout. Each sandbox gets its own.
    pub(crate) key: Option<Key>,
    /// Whether the sandbox must run as the user who runs toolcell, because no other user could use
    /// the mounted folders.
    #[serde(skip)]
    pub needs_owner: bool,
}

/// A container's kernel has larger pages than its plan assumed, as an AArch64 kernel may. Its tmpfs
/// is then too small for the copy, and only a new container can have a larger one.
#[derive(Debug, thiserror::Error)]
#[error("its kernel has pages of {0} bytes")]
pub(crate) struct LargerPages(pub u64);

/// What the host learned about its own workspace while it made a plan.
#[derive(Default)]
pub(crate) struct LocalWorkspace {
    pub listing: Listing,
    /// The watch on a mounted workspace. It has seen every change since `listing` was made.
    pub watch: Option<Arc<FolderWatch>>,
    pub warning: Option<String>,
}

/// Whether a plan may mount the user's folder, or must copy it because a mount has failed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placement {
    PreferMount,
    Copy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FolderUse {
    Layer,
    Copy,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PlannedLimits {
    cpu_seconds: f64,
    memory_bytes: u64,
    pub disk_bytes: u64,
    processes: u64,
    /// The limits of the whole container. Both are set only with [`LauncherFeatures::has_cgroup`].
    pub container_memory_bytes: Option<u64>,
    pub container_processes: Option<u64>,
}

impl Plan {
    /// Makes the plan for `spec`. This blocks while it scans the workspace.
    pub(crate) fn new(
        spec: &SandboxSpec,
        features: &LauncherFeatures,
        placement: Placement,
        page_bytes: u64,
    ) -> Result<(Self, LocalWorkspace), BackendError> {
        let SandboxSpec { workspace, limits, .. } = spec;
        let grant = workspace.grant();
        let mut plan = Self {
            isolation: features.isolation,
            may_fall_back: features.is_disposable && features.isolation == Isolation::Kernel,
            network: spec.network,
            limits: PlannedLimits {
                cpu_seconds: limits.cpu_time.as_secs_f64().min(1e9),
                memory_bytes: limits.memory_bytes.min(1 << 60),
                disk_bytes: limits.disk_bytes.min(1 << 40),
                processes: limits.max_processes.min(1 << 20),
                container_memory_bytes: None,
                container_processes: None,
            },
            env: spec.env.clone(),
            source: grant.remote_folder.clone(),
            source_inode: None,
            witnesses: Vec::new(),
            marker: None,
            scratch_inode: None,
            layer: None,
            shares_layer: false,
            folder_for: None,
            scratch: None,
            is_private: grant.is_private(),
            data: None,
            packages: None,
            packages_path: None,
            writable: workspace.is_writable(),
            in_place: grant.remote_folder.is_some(),
            masks: Vec::new(),
            copy: None,
            page_bytes,
            conceal: grant.folder.as_deref().map(utf8_path).transpose()?,
            direct_rpc: features.direct_rpc,
            is_pod: features.is_pod,
            key: None,
            needs_owner: false,
        };
        if plan.in_place && features.isolation == Isolation::None && !plan.writable {
            return Err(BackendError::Refused(
                "--unconfined cannot keep a remote workspace read-only; add --write".into(),
            ));
        }
        if let Some(packages) = grant.packages.as_ref().filter(|_| spec.has_packages) {
            let folder = utf8_path(&packages.folder)?;
            plan.packages_path = Some(match features.isolation {
                _ if !features.mounts => SENT_PACKAGES_PATH.into(),
                Isolation::None => folder.clone(),
                _ => PACKAGES_PATH.into(),
            });
            plan.packages = features.mounts.then_some(folder);
        }
        let local = plan.place_files(spec, features, placement)?;
        if features.has_cgroup {
            plan.limits.container_memory_bytes = Some(plan.total_memory_bytes());
            plan.limits.container_processes = Some(plan.limits.processes + SUPERVISOR_PROCESSES);
        }
        Ok((plan, local))
    }

    /// Chooses between a mount, an overlay and a copy, and makes the masks that go with the choice.
    fn place_files(
        &mut self,
        spec: &SandboxSpec,
        features: &LauncherFeatures,
        placement: Placement,
    ) -> Result<LocalWorkspace, BackendError> {
        let workspace = &spec.workspace;
        let grant = workspace.grant();
        let may_mount = features.mounts && placement == Placement::PreferMount;
        let watcher = grant.folder.as_deref().filter(|_| may_mount).map(Watcher::new);
        let mut watcher = watcher.and_then(|made| made.inspect_err(log_unwatched).ok());
        let scan = grant.folder.as_deref().map(|root| {
            FolderScan::with_folder_hook(root, &grant.rules, |folder| {
                if let Some(watcher) = &mut watcher {
                    watcher.watch_folder(folder);
                }
            })
        });
        let scan = scan.transpose().map_err(BackendError::while_trying("list the workspace"))?;
        // Only a tmpfs has a fixed size, which a disk limit that the user chose needs.
        let needs_tmpfs = features.has_tmpfs && spec.limits.is_chosen(Limit::Disk);
        let is_transaction = spec.is_transaction && self.writable;
        // A comma, colon or backslash in the path would break the options of an engine's mount.
        let layers = features.layers
            && scan
                .as_ref()
                .is_some_and(|scan| scan.suits_a_layer(features.isolation == Isolation::Kernel))
            && !self.conceal.as_ref().is_some_and(|path| {
                path.contains([',', ':', '\\']) && features.isolation != Isolation::Kernel
            });
        let is_shared =
            watcher.is_some() && grant.folder.as_deref().is_some_and(is_shared_file_system);
        let can_copy = || scan.iter().all(|scan| bytes_on_disk(&scan.listing) <= MAX_COPY_BYTES);
        // A mount cannot protect a name that does not exist yet. A copy can, since the rules are
        // applied when its changes come back.
        let must_copy = (self.writable && (needs_tmpfs || grant.rules.has_reserved_paths()))
            || (is_transaction && !layers)
            || (scan.is_some() && watcher.is_none())
            || (is_shared && can_copy())
            || scan.as_ref().is_some_and(|scan| !scan.suits_a_mount(self.writable));
        let mounts = features.mounts && !self.in_place && !must_copy;

        if (mounts && spec.share_files && !needs_tmpfs) || (features.mounts && !features.has_tmpfs)
        {
            let folders = workspace.host_folders();
            let [folder, scratch, data] =
                folders.map_err(BackendError::while_trying("make a folder"))?;
            self.data = Some(utf8_path(data)?);
            self.scratch = Some(utf8_path(scratch)?);
            self.needs_owner = true;
            self.scratch_inode = Some(inode(scratch)?);
            if grant.is_private() {
                self.source = Some(utf8_path(folder)?);
                self.source_inode = Some(inode(folder)?);
            }
        }
        let (Some(folder), Some(scan)) = (&grant.folder, scan) else {
            return Ok(LocalWorkspace::default());
        };
        let access = match self.writable {
            false => Access::ReadOnly,
            true if mounts && !is_transaction => Access::WritesInPlace,
            true => Access::WritesStaged,
        };
        self.masks = scan.masks(folder, &grant.rules, access, |named| match &mut watcher {
            Some(watcher) => watcher.read_git_file(named),
            None => read_git_file(folder, named),
        })?;
        let mut local = LocalWorkspace::default();
        if let Some(watcher) = watcher.filter(|_| mounts) {
            let watch = watcher.finish(&self.masks, grant.rules.clone()).inspect_err(log_unwatched);
            let Ok(watch) = watch else {
                self.scratch = None;
                self.data = None;
                self.scratch_inode = None;
                return self.place_files(spec, features, Placement::Copy);
            };
            local.watch = Some(Arc::new(watch));
            local.warning = is_shared.then(|| UNWATCHED_WARNING.into());
            self.witnesses = mount_check::expected_entries(&scan.listing, &self.masks);
            self.source = Some(utf8_path(folder)?);
            self.source_inode = Some(scan.inode);
            self.needs_owner |= self.writable || !scan.is_readable_by_all;
            if is_transaction {
                self.folder_for = Some(FolderUse::Layer);
                self.shares_layer = spec.share_files;
                // An overlay needs no pinned folders: the real folders are never renamed, and a
                // writable mount would bypass the upper layer.
                self.masks.retain(|mask| mask.kind != MaskKind::Pinned);
            }
        } else {
            self.folder_for = (features.mounts && !features.has_tmpfs).then_some(FolderUse::Copy);
            // Only a supervisor that mounts its own masks can make a placeholder unreadable. In any
            // other copy, hidden paths are left out.
            let has_placeholders = features.isolation == Isolation::Kernel && !self.may_fall_back;
            self.copy =
                Some(WorkspaceCopy::of(workspace, &scan.listing, &self.masks, has_placeholders)?);
            self.masks.retain(|mask| has_placeholders || !mask.kind.hides());
            for mask in self.masks.iter_mut().filter(|mask| mask.kind == MaskKind::Replaced) {
                // The copy already holds the replacement, so the file only has to be read-only.
                mask.kind = MaskKind::ReadOnly;
                mask.content.clear();
            }
        }
        Ok(LocalWorkspace { listing: scan.listing, ..local })
    }

    /// Returns the memory that the whole sandbox needs. A tmpfs counts as memory, and the copied
    /// workspace must not use up the script's share.
    pub fn total_memory_bytes(&self) -> u64 {
        self.limits.memory_bytes + SUPERVISOR_BYTES + self.copied_tmpfs_bytes()
    }

    pub fn copied_bytes(&self) -> u64 {
        self.copy.as_ref().map_or(0, WorkspaceCopy::bytes_on_disk)
    }

    /// Returns the size of the copy in a tmpfs, where each file takes whole pages of the kernel.
    pub fn copied_tmpfs_bytes(&self) -> u64 {
        self.copy.as_ref().map_or(0, |copy| copy.bytes_in_pages(self.page_bytes))
    }

    /// Returns the plan for one particular sandbox, with its own key and private folder if needed.
    pub(crate) fn with_folder(&self) -> io::Result<(Self, Option<Arc<PrivateFolder>>)> {
        let mut plan = Self { key: self.is_pod.then(rand::random), ..self.clone() };
        let Some(purpose) = self.folder_for else { return Ok((plan, None)) };
        let folder = private_folder()?;
        let path = Some(utf8_path(folder.path()).map_err(io::Error::other)?);
        match (purpose, &self.source) {
            (FolderUse::Layer, Some(source)) => {
                Layer::prepare(folder.path(), source.as_ref())?;
                plan.marker = path.as_deref().map(mount_check::place_marker).transpose()?;
                plan.layer = path;
            }
            _ => {
                plan.source = path;
                plan.source_inode = Some(folder.path().metadata()?.ino());
            }
        }
        Ok((plan, Some(folder.into())))
    }

    /// Whether the workspace, `/mnt/data` and `/tmp` are the folders of the host's `Workspace`.
    pub(crate) fn shares_files(&self) -> bool {
        self.source.is_some() && self.scratch.is_some() && self.folder_for.is_none()
    }
}

fn log_unwatched(error: &io::Error) {
    tracing::info!("the workspace is copied, since it cannot be watched: {error}");
}

fn inode(folder: &Path) -> Result<u64, BackendError> {
    Ok(folder.metadata().map_err(BackendError::while_trying("make a folder"))?.ino())
}

fn utf8_path(path: &Path) -> Result<String, BackendError> {
    let refused = || BackendError::Refused(format!("the name of {} is not UTF-8", path.display()));
    path.to_str().map(String::from).ok_or_else(refused)
}
