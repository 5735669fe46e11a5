//! Checks the rules that a file's name cannot settle: the file may have a second name that is
//! hidden or protected, or git may keep a credential in it.
//!
//! Both checks need a walk of the whole workspace. The walk is put off until a file has several
//! links, or holds a credential in git's syntax.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, FileTimes};
use std::io::{Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::sys::stat::fstat;
use parking_lot::Mutex;

use super::git_secrets::{
    GitFile, find_git_secrets, is_git_text, open_regular, read_bounded, read_git_file,
};
use super::resolve::{Entry, metadata};
use super::{Mount, Refusal, Rules, Workspace, fold_case, git_text};
use crate::{FileResult, Metadata};

/// The times of files come from a clock that may be a few ticks behind.
const CLOCK_SLACK: Duration = Duration::from_millis(50);
/// This many bytes of each file are read to tell whether it starts like a git config.
const HEAD_BYTES: usize = 4096;
/// A larger file is not examined as one that a git config might include.
const MAX_INCLUDED_BYTES: u64 = 1 << 20;

type Identity = (u64, u64);

#[derive(Default)]
pub(super) struct FileChecks(Mutex<Findings>);

/// What the last walk found.
#[derive(Default)]
struct Findings {
    started: Option<SystemTime>,
    /// Files that have several links, with the reason why one of their names is restricted.
    restricted: HashMap<Identity, Refusal>,
    git_texts: Vec<String>,
    /// The number of links of each file that caused a walk, because it had changed too recently for
    /// the walk before. Without this, a script that keeps writing to a linked file would cause a
    /// walk each time.
    checked_links: HashMap<Identity, u64>,
}

impl Findings {
    /// Walks the workspace again, unless the last walk covers the file `found`. A new link or a
    /// rename moves a file's change time, so a file that is older than the walk is as the walk saw
    /// it.
    fn bring_up_to_date(&mut self, root: &Path, rules: &Rules, found: &Metadata) {
        let is_older = self.started.is_some_and(|started| found.changed < started - CLOCK_SLACK);
        let is_checked =
            self.checked_links.get(&found.identity).is_some_and(|links| *links >= found.links);
        if is_older || is_checked {
            return;
        }
        self.started = Some(SystemTime::now());
        self.restricted.clear();
        self.git_texts.clear();
        walk_files(root, "", |path, file| {
            if is_git_text(path) {
                self.git_texts.push(path.to_owned());
            }
            if file.nlink() <= 1 {
                return;
            }
            let identity = (file.dev(), file.ino());
            if rules.check_read(path).is_err() {
                self.restricted.insert(identity, Refusal::Credential);
            } else if rules.check_write(path).is_err() {
                self.restricted.entry(identity).or_insert(Refusal::LinkedToProtected);
            }
        });
        for path in self.git_secrets(root, rules).keys() {
            if let Ok(file) = root.join(path).symlink_metadata()
                && file.nlink() > 1
            {
                self.restricted.insert((file.dev(), file.ino()), Refusal::Credential);
            }
        }
        self.checked_links.insert(found.identity, found.links);
    }

    fn git_secrets(&self, root: &Path, rules: &Rules) -> BTreeMap<String, Vec<u8>> {
        let paths = self.git_texts.iter().map(String::as_str);
        find_git_secrets(paths, rules, |named| read_git_file(root, named))
    }
}

/// Calls `visit` for everything below `folder` that is not itself a folder. `folder` is a path from
/// `root`. The walk follows no link, and enters folders that the rules hide.
pub fn walk_files(root: &Path, folder: &str, mut visit: impl FnMut(&str, &fs::Metadata)) {
    let mut folders = vec![Path::new(folder).to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
            let path = folder.join(entry.file_name());
            match entry.metadata() {
                Ok(found) if found.is_dir() => folders.push(path),
                Ok(found) => visit(&path.to_string_lossy(), &found),
                Err(_) => {}
            }
        }
    }
}

/// Whether the first line that is not a comment opens a section, or is a URL.
fn starts_like_git_text(file: &File) -> bool {
    let mut head = [0; HEAD_BYTES];
    let size = file.read_at(&mut head, 0).unwrap_or(0);
    let head = head[..size].strip_prefix(git_text::BYTE_ORDER_MARK).unwrap_or(&head[..size]);
    let mut lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    match lines.find(|line| !matches!(line.first(), None | Some(b'#' | b';'))) {
        Some([b'[', next, ..]) => next.is_ascii_alphabetic(),
        Some(line) => line.starts_with(b"http"),
        None => size > 0,
    }
}

enum Verdict {
    Unrestricted,
    /// The file has another name, to which this refusal applies.
    Restricted(Refusal),
    /// The file holds a credential of git's or leads to one, so a script gets this content instead.
    Redacted(Vec<u8>),
}

impl Workspace {
    fn checked_folder(&self, mount: &Mount) -> Option<&Path> {
        let is_checked = self.is_project(mount) && !self.grant.rules.is_none();
        self.grant.folder.as_deref().filter(|_| is_checked)
    }

    fn inspect(&self, root: &Path, path: &str, file: &File) -> FileResult<Verdict> {
        let rules = &*self.grant.rules;
        let found = metadata(&fstat(file)?);
        if is_git_text(path) {
            // The check is made on the file that was opened, even if another file has its name by
            // now.
            let mut opened = Some(GitFile { path: path.to_owned(), content: read_bounded(file)? });
            let read = |named: &str| opened.take().or_else(|| read_git_file(root, named));
            if let Some(content) = find_git_secrets([path], rules, read).remove(path) {
                return Ok(Verdict::Redacted(content));
            }
        }
        let may_be_included = found.size <= MAX_INCLUDED_BYTES
            && starts_like_git_text(file)
            && read_bounded(file).is_ok_and(|content| git_text::may_hold_secret(&content));
        if found.links <= 1 && !may_be_included {
            return Ok(Verdict::Unrestricted);
        }
        let mut findings = self.file_checks.0.lock();
        findings.bring_up_to_date(root, rules, &found);
        if may_be_included {
            // The configs are read again, since one may have gained an include after the walk.
            let mut shown = findings.git_secrets(root, rules).into_iter();
            if let Some((_, content)) = shown.find(|(own, _)| fold_case(own) == fold_case(path)) {
                return Ok(Verdict::Redacted(content));
            }
        }
        let refusal = findings.restricted.get(&found.identity).filter(|_| found.links > 1);
        Ok(refusal.map_or(Verdict::Unrestricted, |refusal| Verdict::Restricted(*refusal)))
    }

    /// Opens a file that has passed the rules for its name, as a script may see it.
    pub(super) fn open_checked(&self, entry: &Entry<'_>, writes: bool) -> FileResult<File> {
        let file = entry.open(writes)?;
        // A file that is opened for writing has passed `check_file_change`.
        let Some(root) = self.checked_folder(entry.mount).filter(|_| !writes) else {
            return Ok(file);
        };
        // In a terminal's view, a hidden file is an empty one that only root can open.
        let is_masked = entry.metadata.is_some_and(|found| found.mode == 0 && found.size == 0);
        let real = is_masked.then(|| open_regular(&root.join(&entry.path))).flatten();
        match self.inspect(root, &entry.path, real.as_ref().unwrap_or(&file))? {
            Verdict::Restricted(Refusal::Credential) => Err(Refusal::Credential.into()),
            Verdict::Unrestricted | Verdict::Restricted(_) => Ok(file),
            Verdict::Redacted(content) => {
                let original = file.metadata()?;
                let mut substitute = tempfile::tempfile()?;
                substitute.write_all(&content)?;
                substitute.rewind()?;
                substitute.set_permissions(original.permissions())?;
                substitute.set_times(FileTimes::new().set_modified(original.modified()?))?;
                Ok(substitute)
            }
        }
    }

    /// Checks that the file at `path` may be changed. It inspects the user's own file, even where
    /// the change goes to a shadow, an overlay or a copy.
    pub(super) fn check_file_change(&self, mount: &Mount, path: &str) -> Result<(), Refusal> {
        let Some(root) = self.checked_folder(mount) else { return Ok(()) };
        let Some(file) = open_regular(&root.join(path)) else { return Ok(()) };
        match self.inspect(root, path, &file) {
            Ok(Verdict::Unrestricted) => Ok(()),
            Ok(Verdict::Restricted(refusal)) => Err(refusal),
            Ok(Verdict::Redacted(_)) | Err(_) => Err(Refusal::GitSecret),
        }
    }

    /// Notes that the script has just made a hard link to a file that it may change, so that the
    /// new link causes no walk.
    pub(super) fn note_own_link(&self, original: &Metadata) {
        let mut findings = self.file_checks.0.lock();
        findings.restricted.remove(&original.identity);
        findings.checked_links.insert(original.identity, original.links + 1);
    }
}
