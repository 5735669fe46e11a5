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
use crate::workspace::survey::Survey;

const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
/// Sampling may take a tenth of one core, however large the workspace.
const PAUSE_PER_SAMPLE: u32 = 10;
const MAX_PROBLEMS_LISTED: usize = 5;

enum Place {
    ReadOnly,
    /// A folder of this machine.
    Mounted(PathBuf),
    /// A folder of the sandbox's machine.
    Remote,
    /// A copy of a folder of this machine, an overlay on one, or a private folder.
    Inside,
}

pub struct Tracker {
    place: Place,
    workspace: Arc<Workspace>,
    files: Arc<RemoteFiles>,
    stream: Arc<Stream>,
    refresher: Refresher,
    /// The folders of this machine that the script can write to, and their size at the start.
    sampled: (Vec<PathBuf>, u64),
    disk_bytes: u64,
    listings: Mutex<Listings>,
    _folder: Option<Arc<PrivateFolder>>,
}

/// The workspace when it was last accounted for.
#[derive(Default)]
struct Listings {
    on_host: Listing,
    in_sandbox: Listing,
    layer: Option<Layer>,
    failed_flush: Option<FailedFlush>,
    /// What the flushes so far have to report when the run ends.
    warnings: Vec<String>,
}

impl Tracker {
    pub fn new(
        plan: &Plan,
        workspace: Arc<Workspace>,
        files: Arc<RemoteFiles>,
        on_host: Listing,
        connection: &mut Connection,
    ) -> Self {
        let place = match &plan.source {
            _ if !plan.writable => Place::ReadOnly,
            Some(_) if plan.in_place => Place::Remote,
            Some(_) if plan.folder_for.is_some() => Place::Inside,
            Some(folder) => Place::Mounted(folder.into()),
            None => Place::Inside,
        };
        let mut sampled = (Vec::from_iter(plan.scratch.iter().map(PathBuf::from)), 0);
        if let Place::Mounted(folder) = &place {
            sampled.0.push(folder.clone());
            sampled.1 = bytes_on_disk(&on_host);
        }
        let folder = connection.folder.clone().filter(|_| plan.writable);
        let is_layer = plan.folder_for == Some(FolderUse::Layer);
        let layer = folder.as_ref().filter(|_| is_layer).map(|it| Layer::in_folder(it.path()));
        if let Some(folder) = &folder {
            sampled.0.push(layer.as_ref().map_or(folder.path(), |layer| &layer.upper).to_owned());
            sampled.1 = plan.copied_bytes();
        }
        let in_sandbox = if is_layer { Some(on_host.clone()) } else { connection.listing.take() };
        let in_sandbox = in_sandbox.unwrap_or_default();
        let listings = Listings { on_host, in_sandbox, layer, ..Listings::default() };
        let (disk_bytes, listings) = (plan.limits.disk_bytes, Mutex::new(listings));
        let stream = connection.stream.clone();
        let refresher = Refresher::new(stream.clone(), plan);
        Self {
            place,
            workspace,
            files,
            stream,
            refresher,
            sampled,
            disk_bytes,
            listings,
            _folder: folder,
        }
    }

    /// The supervisor speaks only for its own tmpfs.
    pub fn amend(&self, mechanisms: &mut BTreeMap<Limit, Mechanism>) {
        let mechanism = match self.place {
            Place::Remote => {
                Mechanism::new(Enforcement::NotEnforced, "a remote workspace has no quota")
            }
            _ if self.sampled.0.is_empty() => return,
            _ => Mechanism::new(Enforcement::Sampled, "the host measures the mounted folders"),
        };
        mechanisms.insert(Limit::Disk, mechanism);
    }

    pub async fn watch_disk(self: Arc<Self>, control: Control) {
        let mut pause = MIN_SAMPLE_INTERVAL;
        while !self.sampled.0.is_empty() {
            tokio::time::sleep(pause).await;
            let (tracker, started) = (self.clone(), Instant::now());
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
        let (folders, at_start) = &self.sampled;
        let size = |folder: &PathBuf| self.survey(folder).map(|listing| bytes_on_disk(&listing));
        // One that cannot be measured has too many files, or is being hidden.
        let total =
            folders.iter().try_fold(0u64, |total, it| Some(total.saturating_add(size(it).ok()?)));
        total.is_none_or(|total| total.saturating_sub(*at_start) > self.disk_bytes)
    }

    fn survey(&self, folder: &std::path::Path) -> FileResult<Listing> {
        Ok(Survey::of(folder, &self.workspace.grant().rules)?.listing)
    }

    /// Returns warnings. `has_files` is unknown if the sandbox was lost. It blocks.
    pub fn account(&self, has_files: Option<bool>, control: &Control) -> Vec<String> {
        let mut problems = self.try_account(has_files, control).unwrap_or_else(|error| {
            if matches!(self.place, Place::Inside) {
                self.fail(&error);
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

    /// Why nothing that the script wrote may be kept, if a credential has come into its view.
    pub fn exposure(&self) -> Option<String> {
        self.stream.exposure()
    }

    /// Whether the script's changes reach the workspace only through a flush or [`Self::account`].
    pub fn holds_changes(&self) -> bool {
        matches!(self.place, Place::Inside)
    }

    /// Brings a copy or an overlay up to date with the workspace. It blocks.
    pub fn refresh(&self) -> FileResult<()> {
        let grant = self.workspace.grant();
        let is_apart = (self.holds_changes() || self.refresher.is_copy()) && !grant.is_dry_run;
        let Some(folder) = grant.folder.as_ref().filter(|_| is_apart) else { return Ok(()) };
        let Listings { on_host, in_sandbox, layer, .. } = &mut *self.listings.lock();
        let survey = Survey::of(folder, &grant.rules)?;
        let sent = self.refresher.send(on_host, &survey, folder, &self.workspace)?;
        let now = survey.listing;
        if sent.is_empty() {
            return Ok(());
        }
        let seen = match layer {
            Some(layer) => layer.merged(in_sandbox, &self.workspace.grant().rules)?,
            None => self.files.survey()?,
        };
        for path in sent {
            let in_both = now.get(&path).zip(seen.get(&path));
            for (listing, node) in
                [(&mut *on_host, in_both.map(|it| it.0)), (in_sandbox, in_both.map(|it| it.1))]
            {
                match node {
                    Some(node) => listing.insert(path.clone(), node.clone()),
                    None => listing.remove(&path),
                };
            }
        }
        Ok(())
    }

    fn try_account(&self, has_files: Option<bool>, control: &Control) -> FileResult<Vec<String>> {
        let (workspace, grant) = (&*self.workspace, self.workspace.grant());
        let Listings { on_host, in_sandbox, layer, failed_flush, .. } = &mut *self.listings.lock();
        let last_seen = failed_flush.take().map(|failed| failed.in_sandbox);
        if let Some(layer) = layer {
            let now = layer.merged(last_seen.as_ref().unwrap_or(in_sandbox), &grant.rules)?;
            let before = std::mem::replace(in_sandbox, now);
            let changes = differences(&before, in_sandbox)?;
            return Ok(self.bring_back(&changes, Some(layer), on_host, control));
        }
        let is_dropped = grant.is_private() && !grant.keeps_private_files;
        let (before, now, files): (_, _, &dyn Files) = match (&self.place, has_files) {
            (Place::ReadOnly, _) => return Ok(Vec::new()),
            (Place::Mounted(folder), _) => (&mut *on_host, self.survey(folder)?, workspace),
            (_, None) if is_dropped => return Ok(Vec::new()),
            (_, None) => return Err(std::io::Error::other("the sandbox was lost").into()),
            (_, Some(false)) => (&mut *in_sandbox, Listing::new(), &*self.files),
            (_, Some(true)) => (&mut *in_sandbox, self.files.survey()?, &*self.files),
        };
        let before = std::mem::replace(before, now.clone());
        let changes = differences(&before, &now)?;
        if matches!(self.place, Place::Inside) && !is_dropped {
            return Ok(self.bring_back(&changes, None, on_host, control));
        }
        Ok(review::review(&changes, files, workspace))
    }

    /// Makes the changes of an overlay's `layer`, or else of a copy, in the workspace. Returns warnings.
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

    /// Returns warnings. If the changes cannot all be made, none is, and the run fails.
    fn bring_back(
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
                self.fail(&error);
            }
            ApplyError::Path { cause: FileError::Refused(_), .. } => self.fail(&format!(
                "{error}. One refused path costs all the changes, so leave it alone, or make it \
                 under /tmp"
            )),
            _ => self.fail(&error),
        }
        Vec::new()
    }

    fn fail(&self, cause: &dyn std::fmt::Display) {
        let why = format!("the script's changes to files were not kept: {cause}");
        self.workspace.note_failed_save(why);
    }
}
