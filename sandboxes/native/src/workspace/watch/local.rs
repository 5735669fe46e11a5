//! Watches a mounted workspace on the host's machine for new credential files.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use toolcell_core::workspace::{GitFile, Rules, Watch, find_git_secrets, read_git_file};

use super::coverage::{MaskCoverage, exposure_message};
use super::inotify::{Event, Inotify};
use crate::workspace::hard_links::linked_inside;
use crate::workspace::listing::Node;
use crate::workspace::masks::{Mask, MaskKind};

/// Adds a watch to each folder and each of git's files, just before the scan reads it.
pub struct Watcher {
    inotify: Arc<Inotify>,
    root: PathBuf,
    /// The path of each watch. A folder's path is empty or ends with a slash.
    paths: HashMap<i32, String>,
    named_by_git: HashSet<String>,
    failure: Option<io::Error>,
}

impl Watcher {
    pub fn new(root: &Path) -> io::Result<Self> {
        Ok(Self {
            inotify: Arc::new(Inotify::new()?),
            root: root.to_owned(),
            paths: HashMap::new(),
            named_by_git: HashSet::new(),
            failure: None,
        })
    }

    pub fn watch_folder(&mut self, folder: &str) {
        let added = self.inotify.watch_folder(&self.root.join(folder.trim_end_matches('/')));
        self.record_watch(added, folder);
    }

    pub fn read_git_file(&mut self, named: &str) -> Option<GitFile> {
        let full_path = self.root.join(named);
        let folder = full_path.parent().and_then(|folder| folder.canonicalize().ok());
        let full_path =
            full_path.canonicalize().ok().or_else(|| Some(folder?.join(full_path.file_name()?)));
        if let Some(full_path) = full_path
            && let Some(path) = full_path.strip_prefix(&self.root).ok().and_then(Path::to_str)
        {
            if full_path.is_file() {
                self.record_watch(self.inotify.watch_file(&full_path), path);
            }
            self.named_by_git.insert(path.to_owned());
        }
        read_git_file(&self.root, named)
    }

    fn record_watch(&mut self, added: io::Result<i32>, path: &str) {
        use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        match added {
            Ok(watch) => drop(self.paths.insert(watch, path.to_owned())),
            // The sandbox cannot read a path that the host cannot, so it needs no watch.
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {}
            Err(error) => self.failure = Some(error),
        }
    }

    /// Combines the watches with the masks. Fails if any path could not be watched, as happens when
    /// the user's inotify watches are used up.
    pub fn finish(mut self, masks: &[Mask], rules: Arc<Rules>) -> io::Result<FolderWatch> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        let coverage = MaskCoverage::new(masks, rules, std::mem::take(&mut self.named_by_git));
        let state = State::Watching(Box::new(Watching { watcher: self, coverage }));
        Ok(FolderWatch { state: Mutex::new(state), closed: CancellationToken::new() })
    }
}

pub struct FolderWatch {
    state: Mutex<State>,
    closed: CancellationToken,
}

enum State {
    Watching(Box<Watching>),
    Exposed(String),
    Closed,
}

struct Watching {
    watcher: Watcher,
    coverage: MaskCoverage,
}

impl Watch for FolderWatch {
    fn exposure(&self) -> Option<String> {
        let mut state = self.state.lock();
        if let State::Watching(watching) = &mut *state
            && let Err(exposure) = watching.catch_up()
        {
            *state = State::Exposed(exposure);
        }
        match &*state {
            State::Exposed(exposure) => Some(exposure.clone()),
            State::Watching(_) | State::Closed => None,
        }
    }
}

impl FolderWatch {
    /// Follows the events as they come, so that the queue never fills and new folders are watched
    /// at once. Returns when there is an exposure, or once the watch is closed.
    pub async fn follow(self: Arc<Self>) -> io::Result<()> {
        let inotify = match &*self.state.lock() {
            State::Watching(watching) => watching.watcher.inotify.clone(),
            State::Exposed(_) | State::Closed => return Ok(()),
        };
        let readiness = inotify.readiness()?;
        while let Some(arrived) = self.closed.run_until_cancelled(readiness.next()).await {
            arrived?;
            let watch = self.clone();
            if tokio::task::spawn_blocking(move || watch.exposure()).await?.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Lets a host that exits right after the run do so without waiting for the kernel.
    pub fn outlive_host(&self) {
        if let State::Watching(watching) = &*self.state.lock() {
            watching.watcher.inotify.outlive_host();
        }
    }

    /// Stops watching. Call it once no process of the script is left. An exposure that happened
    /// earlier is still reported.
    pub fn close(&self) {
        if self.exposure().is_none() {
            *self.state.lock() = State::Closed;
        }
        self.closed.cancel();
    }
}

impl Watching {
    /// Handles all queued events. The error describes an exposure, or a failure to watch.
    fn catch_up(&mut self) -> Result<(), String> {
        let lost =
            |error| format!("the workspace could not be watched for credential files: {error}");
        let mut linked = Vec::new();
        let mut git_files = Vec::new();
        for Event { watch, name } in self.watcher.inotify.take_events().map_err(lost)? {
            let Some(path) = self.watcher.paths.get(&watch) else { continue };
            match name {
                Some(name) => self.examine(format!("{path}{name}"), &mut linked, &mut git_files)?,
                None => git_files.push(path.clone()),
            }
        }
        self.check_git_files(git_files)?;
        self.check_links(&linked)?;
        self.watcher.failure.take().map(lost).map_or(Ok(()), Err)
    }

    /// Checks a new name against the rules, and everything inside it if it is a folder.
    fn examine(
        &mut self,
        path: String,
        linked: &mut Vec<(String, (u64, u64))>,
        git_files: &mut Vec<String>,
    ) -> Result<(), String> {
        let mut pending = vec![path];
        while let Some(path) = pending.pop() {
            let full_path = self.watcher.root.join(&path);
            let metadata = full_path.symlink_metadata().ok();
            let node = metadata.as_ref().map(Node::of);
            if self.coverage.is_new_credential(&path, node.as_ref()) {
                return Err(exposure_message(&path));
            }
            let Some(metadata) = metadata.filter(|_| !self.coverage.covers(node.as_ref())) else {
                continue;
            };
            if metadata.is_dir() {
                self.watcher.watch_folder(&format!("{path}/"));
                let entries = fs::read_dir(full_path).into_iter().flatten().flatten();
                pending
                    .extend(entries.map(|entry| format!("{path}/{}", entry.file_name().display())));
                continue;
            }
            if metadata.nlink() > 1 {
                linked.push((path.clone(), (metadata.dev(), metadata.ino())));
            }
            if self.coverage.is_git_file(&path) {
                git_files.push(path);
            }
        }
        Ok(())
    }

    fn check_git_files(&mut self, mut paths: Vec<String>) -> Result<(), String> {
        if paths.is_empty() {
            return Ok(());
        }
        // An included file is found only through the config that names it.
        let configs = self.coverage.named_by_git.iter().filter(|path| path.contains("config"));
        paths.extend(configs.cloned());
        paths.sort();
        paths.dedup();
        let read = |named: &str| self.watcher.read_git_file(named);
        let secrets =
            find_git_secrets(paths.iter().map(String::as_str), &self.coverage.rules, read);
        self.coverage.named_by_git.extend(self.watcher.named_by_git.drain());
        let uncovered = secrets.keys().find(|path| !self.coverage.masked.contains_key(*path));
        uncovered.map_or(Ok(()), |path| Err(exposure_message(path)))
    }

    /// Fails if one of these new hard links leads to a masked file.
    fn check_links(&self, linked: &[(String, (u64, u64))]) -> Result<(), String> {
        if linked.is_empty() {
            return Ok(());
        }
        let root = &self.watcher.root;
        let mut hidden = HashSet::new();
        for (path, kind) in &self.coverage.masked {
            if *kind == MaskKind::HiddenFolder {
                let inside = linked_inside(root, [path.as_str()].into_iter());
                hidden.extend(inside.into_iter().map(|(_, key)| key));
            } else if let Ok(metadata) = root.join(path).symlink_metadata() {
                hidden.insert((metadata.dev(), metadata.ino()));
            }
        }
        let exposed = linked.iter().find(|(_, key)| hidden.contains(key));
        exposed.map_or(Ok(()), |(path, _)| Err(exposure_message(path)))
    }
}
