//! Everything that a sandbox is set up with. Sandboxes with equal plans are interchangeable.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use toolcell_core::workspace::read_git_file;
use toolcell_core::{BackendError, Limit, PrivateFolder, SandboxSpec, private_folder};

use crate::cipher::Key;
use crate::workspace::copy::{Copy, MAX_COPY_BYTES};
use crate::workspace::layer::Layer;
use crate::workspace::listing::{Listing, bytes_on_disk};
use crate::workspace::masks::{Access, Mask, MaskKind};
use crate::workspace::proof::{self, Witness};
use crate::workspace::survey::Survey;
use crate::workspace::watch::{FolderWatch, Watcher, is_shared_file_system};
use crate::{Isolation, LauncherFeatures};

/// What the supervisor and its file servers may take of a container's limits.
const SUPERVISOR_BYTES: u64 = 24 << 20;
const SUPERVISOR_PROCESSES: u64 = 2;
const UNWATCHED: &str = "The workspace is on a network file system and too large to copy, so a \
    credential file that another machine saved there during the run was not hidden.";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plan {
    pub(crate) isolation: Isolation,
    pub network: bool,
    pub limits: PlannedLimits,
    env: BTreeMap<String, String>,
    /// The folder to mount as the workspace. Without one it is a tmpfs.
    pub source: Option<String>,
    pub(crate) source_inode: Option<u64>,
    /// What the sandbox must find in `source`.
    witnesses: Vec<Witness>,
    /// A file in the upper layer, which the sandbox must remove.
    pub(crate) marker: Option<String>,
    /// Holds the `upper` and `work` folders of an overlay on `source`.
    pub layer: Option<String>,
    /// The supervisor sends a handle of that overlay over the socket for calls.
    pub(crate) shares_layer: bool,
    /// What a sandbox needs a folder of this machine for. Each gets its own.
    #[serde(skip)]
    pub(crate) folder_for: Option<FolderUse>,
    /// The same as `source`, for `/tmp`.
    pub scratch: Option<String>,
    scratch_inode: Option<u64>,
    pub(crate) writable: bool,
    /// `source` is on the sandbox's machine, which will ask for the masks.
    pub(crate) in_place: bool,
    pub(crate) masks: Vec<Mask>,
    pub(crate) copy: Option<Copy>,
    /// A folder of the host that must not show through the system's folders.
    conceal: Option<String>,
    direct_rpc: bool,
    pub(crate) is_pod: bool,
    /// Encrypts a pod's stdout. Each sandbox gets its own.
    pub(crate) key: Option<Key>,
    /// What is mounted cannot be used by any user but the one who runs toolcell.
    #[serde(skip)]
    pub needs_owner: bool,
}

/// The workspace on this machine, as a plan found it.
#[derive(Default)]
pub(crate) struct Found {
    pub listing: Listing,
    /// Present if it is mounted. It has every change since the listing.
    pub watch: Option<Arc<FolderWatch>>,
    pub warning: Option<String>,
}

/// Whether a plan may mount the user's folder, or a mount has been tried and must not be again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placement {
    Best,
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
    /// Where [`LauncherFeatures::has_cgroup`].
    pub container_memory_bytes: Option<u64>,
    pub container_processes: Option<u64>,
}

impl Plan {
    /// It blocks.
    pub(crate) fn new(
        spec: &SandboxSpec,
        features: &LauncherFeatures,
        placement: Placement,
    ) -> Result<(Self, Found), BackendError> {
        let (workspace, limits) = (&spec.workspace, &spec.limits);
        let grant = workspace.grant();
        let mut plan = Self {
            isolation: features.isolation,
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
            writable: workspace.is_writable(),
            in_place: grant.remote_folder.is_some(),
            masks: Vec::new(),
            copy: None,
            conceal: grant.folder.as_deref().map(text).transpose()?,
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
        let found = plan.place_files(spec, features, placement)?;
        if features.has_cgroup {
            // A tmpfs counts as memory, and the copy is not the script's doing.
            let allowance = SUPERVISOR_BYTES + plan.copied_bytes();
            plan.limits.container_memory_bytes = Some(plan.limits.memory_bytes + allowance);
            plan.limits.container_processes = Some(plan.limits.processes + SUPERVISOR_PROCESSES);
        }
        Ok((plan, found))
    }

    fn place_files(
        &mut self,
        spec: &SandboxSpec,
        features: &LauncherFeatures,
        placement: Placement,
    ) -> Result<Found, BackendError> {
        let (workspace, grant) = (&spec.workspace, spec.workspace.grant());
        let may_mount = features.mounts && placement == Placement::Best;
        let watcher = grant.folder.as_deref().filter(|_| may_mount).map(Watcher::new);
        let mut watcher = watcher.and_then(|made| made.inspect_err(log_unwatched).ok());
        let survey = grant.folder.as_deref().map(|root| {
            Survey::announcing(root, &grant.rules, |folder| {
                if let Some(watcher) = &mut watcher {
                    watcher.watch_folder(folder);
                }
            })
        });
        let survey =
            survey.transpose().map_err(BackendError::while_trying("list the workspace"))?;
        // Only a tmpfs has a fixed size.
        let needs_tmpfs = features.has_tmpfs && spec.limits.is_chosen(Limit::Disk);
        let is_transaction = spec.is_transaction && self.writable;
        // Commas and colons would split the mount's options.
        let layers = features.layers
            && survey
                .as_ref()
                .is_some_and(|it| it.suits_a_layer(features.isolation == Isolation::Kernel))
            && !self.conceal.as_ref().is_some_and(|it| {
                it.contains([',', ':', '\\']) && features.isolation != Isolation::Kernel
            });
        let is_shared =
            watcher.is_some() && grant.folder.as_deref().is_some_and(is_shared_file_system);
        let can_copy =
            || survey.iter().all(|survey| bytes_on_disk(&survey.listing) <= MAX_COPY_BYTES);
        // A mount cannot guard a name that does not exist yet, and the rules for a copy can.
        let must_copy = (self.writable && (needs_tmpfs || grant.rules.has_reserved_paths()))
            || (is_transaction && !layers)
            || (survey.is_some() && watcher.is_none())
            || (is_shared && can_copy())
            || survey.as_ref().is_some_and(|it| !it.suits_a_mount(self.writable));
        let mounts = features.mounts && !self.in_place && !must_copy;

        if (mounts && spec.share_files && !needs_tmpfs) || (features.mounts && !features.has_tmpfs)
        {
            let folders = workspace.host_folders();
            let [folder, scratch] = folders.map_err(BackendError::while_trying("make a folder"))?;
            (self.scratch, self.needs_owner) = (Some(text(scratch)?), true);
            self.scratch_inode = Some(inode(scratch)?);
            if grant.is_private() {
                self.source = Some(text(folder)?);
                self.source_inode = Some(inode(folder)?);
            }
        }
        let (Some(folder), Some(survey)) = (&grant.folder, survey) else {
            return Ok(Found::default());
        };
        let access = match self.writable {
            false => Access::ReadOnly,
            true if mounts && !is_transaction => Access::WritesInPlace,
            true => Access::WritesApart,
        };
        self.masks = survey.masks(folder, &grant.rules, access, |named| match &mut watcher {
            Some(watcher) => watcher.read_git_file(named),
            None => read_git_file(folder, named),
        })?;
        let mut found = Found::default();
        if let Some(watcher) = watcher.filter(|_| mounts) {
            let watch = watcher.finish(&self.masks, grant.rules.clone()).inspect_err(log_unwatched);
            let Ok(watch) = watch else {
                self.scratch = None;
                self.scratch_inode = None;
                return self.place_files(spec, features, Placement::Copy);
            };
            found.watch = Some(Arc::new(watch));
            found.warning = is_shared.then(|| UNWATCHED.into());
            self.witnesses = proof::witnesses(&survey.listing, &self.masks);
            (self.source, self.source_inode) = (Some(text(folder)?), Some(survey.inode));
            self.needs_owner |= self.writable || !survey.is_readable_by_all;
            if is_transaction {
                (self.folder_for, self.shares_layer) = (Some(FolderUse::Layer), spec.share_files);
                // The real folders are never renamed, and a writable mount would bypass the layer.
                self.masks.retain(|mask| mask.kind != MaskKind::Pinned);
            }
        } else {
            self.folder_for = (features.mounts && !features.has_tmpfs).then_some(FolderUse::Copy);
            // Elsewhere nothing could make a stand-in unreadable, so these are simply absent.
            let has_stand_ins = features.isolation == Isolation::Kernel;
            self.copy = Some(Copy::of(workspace, &survey.listing, &self.masks, has_stand_ins)?);
            self.masks.retain(|mask| has_stand_ins || !mask.kind.hides());
            for mask in self.masks.iter_mut().filter(|mask| mask.kind == MaskKind::Replaced) {
                // The copy has the replacement itself.
                mask.kind = MaskKind::ReadOnly;
                mask.content.clear();
            }
        }
        Ok(Found { listing: survey.listing, ..found })
    }

    pub fn copied_bytes(&self) -> u64 {
        self.copy.as_ref().map_or(0, Copy::bytes_on_disk)
    }

    /// The plan of one sandbox, with the key and the folder that it needs.
    pub(crate) fn with_folder(&self) -> io::Result<(Self, Option<Arc<PrivateFolder>>)> {
        let mut plan = Self { key: self.is_pod.then(rand::random), ..self.clone() };
        let Some(purpose) = self.folder_for else { return Ok((plan, None)) };
        let folder = private_folder()?;
        let path = Some(text(folder.path()).map_err(io::Error::other)?);
        match (purpose, &self.source) {
            (FolderUse::Layer, Some(source)) => {
                Layer::prepare(folder.path(), source.as_ref())?;
                plan.marker = path.as_deref().map(proof::place_marker).transpose()?;
                plan.layer = path;
            }
            _ => {
                plan.source = path;
                plan.source_inode = Some(folder.path().metadata()?.ino());
            }
        }
        Ok((plan, Some(folder.into())))
    }

    /// Whether both folders are those of the host's `Workspace`.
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

fn text(path: &Path) -> Result<String, BackendError> {
    let refused = || BackendError::Refused(format!("the name of {} is not UTF-8", path.display()));
    path.to_str().map(String::from).ok_or_else(refused)
}
