//! Tracks what a script changed in its workspace, and keeps the two sides in step.
//!
//! The changes in an overlay or a copy come back through the host's [`Workspace`], which applies
//! the rules. Changes that the script made directly in a mounted folder are reviewed afterwards.

mod emptied_links;
mod flush;
mod refresh;
mod review;
mod sync_back;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolcell_core::workspace::{ApplyError, FolderContents, OnConflict, SavedContents};
use toolcell_core::{
    Control, Enforcement, FileError, FileResult, Files, Limit, Mechanism, PrivateFolder, Stop,
    Workspace,
};

use self::flush::FailedFlush;
use self::refresh::Refresher;
use self::sync_back::{Source, sync_back};
use crate::Plan;
use crate::connection::Connection;
use crate::files::RemoteFiles;
use crate::plan::FolderUse;
use crate::stream::Stream;
use crate::workspace::layer::Layer;
use crate::workspace::listing::{Difference, Listing, bytes_on_disk, differences};
use crate::workspace::scan::FolderScan;

const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
/// The pause after a sample is this many times as long as the sample took. Sampling therefore uses
/// at most a tenth of one core, however large the workspace is.
const PAUSE_PER_SAMPLE: u32 = 10;
const MAX_PROBLEMS_LISTED: usize = 5;

/// Where the script's writes to the workspace go.
enum WriteTarget {
    ReadOnly,
    /// They go directly to a folder of the host.
    Mounted(PathBuf),
    /// They go directly to a folder of the sandbox's machine.
    Remote,
    /// They are staged in a copy, an overlay or a private folder, until the host syncs them back.
    Staged,
}

pub struct ChangeTracker {
    write_target: WriteTarget,
    workspace: Arc<Workspace>,
    files: Arc<RemoteFiles>,
    stream: Arc<Stream>,
    refresher: Refresher,
    /// The host's folders that the script can write to, which are measured for the disk limit.
    sampled_folders: Vec<PathBuf>,
    /// The total size of `sampled_folders` before the script ran.
    bytes_at_start: u64,
    disk_bytes: u64,
    listings: Mutex<Listings>,
    _folder: Option<Arc<PrivateFolder>>,
}

/// Both sides of the workspace, as they were when changes were last synced or reviewed.
#[derive(Default)]
struct Listings {
    on_host: Listing,
    in_sandbox: Listing,
    layer: Option<Layer>,
    failed_flush: Option<FailedFlush>,
    /// The warnings of the flushes so far, which are reported when the run ends.
    warnings: Vec<String>,
}

impl ChangeTracker {
    pub fn new(
        plan: &Plan,
        workspace: Arc<Workspace>,
        files: Arc<RemoteFiles>,
        on_host: Listing,
        connection: &mut Connection,
    ) -> Self {
        let write_target = match &plan.source {
            _ if !plan.writable => WriteTarget::ReadOnly,
            Some(_) if plan.in_place => WriteTarget::Remote,
            Some(_) if plan.folder_for.is_some() => WriteTarget::Staged,
            Some(folder) => WriteTarget::Mounted(folder.into()),
            None => WriteTarget::Staged,
        };
        let own_data = plan.data.iter().filter(|_| !plan.is_private);
        let mut sampled_folders =
            Vec::from_iter(plan.scratch.iter().chain(own_data).map(PathBuf::from));
        let mut bytes_at_start = 0;
        if let WriteTarget::Mounted(folder) = &write_target {
            sampled_folders.push(folder.clone());
            bytes_at_start = bytes_on_disk(&on_host);
        }
        let folder = connection.folder.clone().filter(|_| plan.writable);
        let is_layer = plan.folder_for == Some(FolderUse::Layer);
        let layer =
            folder.as_ref().filter(|_| is_layer).map(|folder| Layer::in_folder(folder.path()));
        if let Some(folder) = &folder {
            sampled_folders
                .push(layer.as_ref().map_or(folder.path(), |layer| &layer.upper).to_owned());
            bytes_at_start = plan.copied_bytes();
        }
        let in_sandbox = if is_layer { Some(on_host.clone()) } else { connection.listing.take() };
        let in_sandbox = in_sandbox.unwrap_or_default();
        let listings = Listings { on_host, in_sandbox, layer, ..Listings::default() };
        let stream = connection.stream.clone();
        let refresher = Refresher::new(stream.clone(), plan);
        Self {
            write_target,
            workspace,
            files,
            stream,
            refresher,
            sampled_folders,
            bytes_at_start,
            disk_bytes: plan.limits.disk_bytes,
            listings: Mutex::new(listings),
            _folder: folder,
        }
    }

    /// Corrects how the disk limit is said to be enforced. The supervisor knows only its own tmpfs.
    pub fn correct_disk_mechanism(&self, mechanisms: &mut BTreeMap<Limit, Mechanism>) {
        let mechanism = match self.write_target {
            WriteTarget::Remote => {
                Mechanism::new(Enforcement::NotEnforced, "a remote workspace has no quota")
            }
            _ if self.sampled_folders.is_empty() => return,
            _ => Mechanism::new(Enforcement::Sampled, "the host measures the mounted folders"),
        };
        mechanisms.insert(Limit::Disk, mechanism);
    }

    pub async fn watch_disk(self: Arc<Self>, control: Control) {
        let mut pause = MIN_SAMPLE_INTERVAL;
        while !self.sampled_folders.is_empty() {
            tokio::time::sleep(pause).await;
            let tracker = self.clone();
            let started = Instant::now();
            if tokio::task::spawn_blocking(move || tracker.is_over_disk_limit())
                .await
                .unwrap_or(true)
            {
                return control.stop(Stop::Limit(Limit::Disk));
            }
            pause = MIN_SAMPLE_INTERVAL.max(started.elapsed() * PAUSE_PER_SAMPLE);
        }
    }

    fn is_over_disk_limit(&self) -> bool {
        let size = |folder: &PathBuf| self.scan(folder).map(|listing| bytes_on_disk(&listing));
        // A folder that cannot be measured counts as over the limit, since it has too many files or
        // the script is hiding it.
        let total = self
            .sampled_folders
            .iter()
            .try_fold(0u64, |total, folder| Some(total.saturating_add(size(folder).ok()?)));
        total.is_none_or(|total| total.saturating_sub(self.bytes_at_start) > self.disk_bytes)
    }

    fn scan(&self, folder: &std::path::Path) -> FileResult<Listing> {
        Ok(FolderScan::of(folder, &self.workspace.grant().rules)?.listing)
    }

    /// Syncs back or reviews an execution's changes, and returns warnings. `has_files` is `None` if
    /// the sandbox was lost. This blocks.
    pub fn collect_changes(&self, has_files: Option<bool>, control: &Control) -> Vec<String> {
        let mut problems = self.try_collect_changes(has_files, control).unwrap_or_else(|error| {
            if matches!(self.write_target, WriteTarget::Staged) {
                self.note_failed_save(&error);
                return Vec::new();
            }
            vec![format!("The script's changes to files could not be checked: {error}.")]
        });
        problems.append(&mut self.listings.lock().warnings);
        if problems.len() > MAX_PROBLEMS_LISTED {
            let more = problems.split_off(MAX_PROBLEMS_LISTED).len();
            problems.push(format!("There were problems with {more} more paths."));
        }
        problems
    }

    /// Returns why nothing that the script wrote may be kept, if a credential became readable to
    /// it.
    pub fn exposure(&self) -> Option<String> {
        self.stream.exposure()
    }

    /// Whether the script's changes reach the workspace only through a flush or
    /// [`Self::collect_changes`].
    pub fn holds_changes(&self) -> bool {
        matches!(self.write_target, WriteTarget::Staged)
    }

    /// Brings a copy or an overlay up to date with the real workspace. This blocks.
    pub fn refresh(&self) -> FileResult<()> {
        let grant = self.workspace.grant();
        let is_separate = (self.holds_changes() || self.refresher.is_copy()) && !grant.is_dry_run;
        let Some(folder) = grant.folder.as_ref().filter(|_| is_separate) else { return Ok(()) };
        let Listings { on_host, in_sandbox, layer, .. } = &mut *self.listings.lock();
        let scan = FolderScan::of(folder, &grant.rules)?;
        let sent = self.refresher.send(on_host, &scan, folder, &self.workspace)?;
        let now = scan.listing;
        if sent.is_empty() {
            return Ok(());
        }
        let seen = match layer {
            Some(layer) => layer.merged(in_sandbox, &self.workspace.grant().rules)?,
            None => self.files.scan()?,
        };
        for path in sent {
            if let (Some(host_node), Some(sandbox_node)) = (now.get(&path), seen.get(&path)) {
                on_host.insert(path.clone(), host_node.clone());
                in_sandbox.insert(path, sandbox_node.clone());
            } else {
                on_host.remove(&path);
                in_sandbox.remove(&path);
            }
        }
        Ok(())
    }

    fn try_collect_changes(
        &self,
        has_files: Option<bool>,
        control: &Control,
    ) -> FileResult<Vec<String>> {
        let workspace = &*self.workspace;
        let grant = workspace.grant();
        let Listings { on_host, in_sandbox, layer, failed_flush, .. } = &mut *self.listings.lock();
        let last_seen = failed_flush.take().map(|failed| failed.in_sandbox);
        if let Some(layer) = layer {
            let now = layer.merged(last_seen.as_ref().unwrap_or(in_sandbox), &grant.rules)?;
            let before = std::mem::replace(in_sandbox, now);
            let changes = differences(&before, in_sandbox)?;
            return Ok(self.save_or_fail_run(&changes, Some(layer), on_host, control));
        }
        let is_dropped = grant.is_private() && !grant.keeps_private_files;
        let (before, now, files): (_, _, &dyn Files) = match (&self.write_target, has_files) {
            (WriteTarget::ReadOnly, _) => return Ok(Vec::new()),
            (WriteTarget::Mounted(folder), _) => (&mut *on_host, self.scan(folder)?, workspace),
            (_, None) if is_dropped => return Ok(Vec::new()),
            (_, None) => return Err(std::io::Error::other("the sandbox was lost").into()),
            (_, Some(false)) => (&mut *in_sandbox, Listing::new(), &*self.files),
            (_, Some(true)) => (&mut *in_sandbox, self.files.scan()?, &*self.files),
        };
        let before = std::mem::replace(before, now.clone());
        let changes = differences(&before, &now)?;
        if matches!(self.write_target, WriteTarget::Staged) && !is_dropped {
            return Ok(self.save_or_fail_run(&changes, None, on_host, control));
        }
        Ok(review::review(&changes, files, workspace))
    }

    /// Applies the changes to the real workspace, and returns warnings. They are read from the
    /// overlay's `layer`, or from the sandbox's copy if there is none.
    fn save(
        &self,
        changes: &[Difference<'_>],
        layer: Option<&Layer>,
        on_host: &mut Listing,
        on_conflict: OnConflict,
    ) -> Result<Vec<String>, ApplyError> {
        let upper = layer.map(Layer::files);
        let source = match &upper {
            Some(upper) => {
                emptied_links::check(changes, &*self.files)?;
                Source::Layer(FolderContents::new(upper))
            }
            None => Source::Copy(&self.files, SavedContents::default()),
        };
        sync_back(changes, source, &self.workspace, on_host, on_conflict, || self.exposure())
    }

    /// Saves the changes and returns warnings. If they cannot all be made, none is, and the run
    /// fails.
    fn save_or_fail_run(
        &self,
        changes: &[Difference<'_>],
        layer: Option<&Layer>,
        on_host: &mut Listing,
        control: &Control,
    ) -> Vec<String> {
        let error = match self.save(changes, layer, on_host, OnConflict::KeepBoth) {
            Ok(warnings) => return warnings,
            Err(error) => error,
        };
        match &error {
            ApplyError::Path { cause: FileError::DiskLimit, .. } => {
                control.stop(Stop::Limit(Limit::Disk));
                self.note_failed_save(&error);
            }
            ApplyError::Path { cause: FileError::Refused(_), .. } => {
                self.note_failed_save(&format!(
                    "{error}. One refused path costs all the changes, so leave it alone, or make \
                     it under /tmp"
                ));
            }
            _ => self.note_failed_save(&error),
        }
        Vec::new()
    }

    fn note_failed_save(&self, cause: &dyn std::fmt::Display) {
        let why = format!("the script's changes to files were not kept: {cause}");
        self.workspace.note_failed_save(why);
    }
}
