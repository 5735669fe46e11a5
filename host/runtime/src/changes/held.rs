//! Holds a run's changes to files back while the user's rules ask about `write_file`.
//!
//! The script works in a shadow. A change that no rule objects to, or that an approved call made,
//! reaches the workspace before the next host tool is called, or when the run ends. Any other waits
//! until the diff is approved, and so do those that come with it or after it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use toolcell_core::workspace::{
    ApplyError, CHUNK_BYTES, Contents, PathState, WORKSPACE_PATH, chunk_hash,
};
use toolcell_core::{DirEntry, FileResult, Files, Metadata, Workspace};

use super::proposal::{Proposal, Proposed, change_set};
use crate::approval::Verdict;
use crate::changes::FileRules;
use crate::journal::FileChange;

pub struct HeldChanges {
    pub proposal: Arc<Proposal>,
    pub shadow: Arc<Workspace>,
    pub real: Workspace,
    rules: FileRules,
    /// What approved calls have put at each path: a file's chunk hashes, or `None` for a removal.
    approved: Mutex<HashSet<(String, Option<Vec<String>>)>>,
    /// Set once a change has been held back. There is then no use in trying to commit again before
    /// the run ends.
    is_waiting: AtomicBool,
    committing: Mutex<()>,
}

impl HeldChanges {
    pub fn new(
        proposal: Arc<Proposal>,
        shadow: Arc<Workspace>,
        real: Workspace,
        rules: FileRules,
    ) -> Self {
        Self {
            proposal,
            shadow,
            real,
            rules,
            approved: Mutex::default(),
            is_waiting: AtomicBool::new(false),
            committing: Mutex::default(),
        }
    }

    /// Commits the changes so far if the rules permit them, and returns false if they are held
    /// back. Call this before a tool that runs on the host, which may read what the script has
    /// written.
    pub async fn commit_if_permitted(self: &Arc<Self>) -> bool {
        if self.is_waiting.load(Relaxed) {
            return false;
        } else if !self.proposal.is_touched() && !self.committing.is_locked() {
            return true;
        }
        let held = self.clone();
        let commit = move || {
            let _one_at_a_time = held.committing.lock();
            // Whatever fails here is tried again, and reported, when the run ends.
            let Ok(proposed) = held.proposal.take(&held.shadow) else { return };
            if held.judge(&proposed) != Verdict::Allow || held.commit(&proposed).is_err() {
                held.proposal.keep(&proposed);
                held.is_waiting.store(true, Relaxed);
            }
        };
        tokio::task::spawn_blocking(commit).await.ok();
        !self.is_waiting.load(Relaxed)
    }

    /// Shows the script what others have changed in the real workspace, and returns whether it
    /// could. Call it only while the script waits for a tool.
    pub async fn take_in(self: &Arc<Self>) -> bool {
        let held = self.clone();
        let refresh = move || {
            let _one_at_a_time = held.committing.lock();
            held.proposal.refresh(&held.shadow)
        };
        tokio::task::spawn_blocking(refresh).await.unwrap_or(false)
    }

    /// Refuses new changes, and blocks until any commit that has begun has finished.
    pub fn close(&self) {
        self.proposal.close();
        self.is_waiting.store(true, Relaxed);
        drop(self.committing.lock());
    }

    pub fn judge(&self, proposed: &Proposed<'_>) -> Verdict {
        self.rules.judge_changes(&proposed.changes, proposed, |change| self.is_approved(change))
    }

    /// Applies the changes to the real workspace. This blocks while it writes the files.
    pub fn commit(&self, proposed: &Proposed<'_>) -> Result<(), ApplyError> {
        let mut set = change_set(&proposed.changes, None);
        for change in &mut set.changes {
            let in_shadow = self.shadow.metadata_if_present(&change.path).ok().flatten();
            change.modified = in_shadow.map(|file| file.modified);
        }
        self.real.apply(&set, proposed as &dyn Contents)?;
        self.proposal.rebase(proposed);
        Ok(())
    }

    fn is_approved(&self, FileChange { path, before, after, .. }: &FileChange) -> bool {
        let chunks = match after {
            Some(PathState::Nothing) => None,
            // The file tools keep a file's mode, so a changed mode did not come from an approved
            // call.
            Some(PathState::File(new)) if before.file().is_none_or(|old| old.mode == new.mode) => {
                Some(new.chunks.clone())
            }
            _ => return false,
        };
        self.approved.lock().contains(&(path.clone(), chunks))
    }

    /// Wraps the files for a call that a person has approved. The call's changes then count as
    /// approved, so that nobody is asked twice about them.
    pub fn files_for_approved_call(self: &Arc<Self>, files: Arc<dyn Files>) -> Arc<dyn Files> {
        Arc::new(ApprovedFiles {
            files,
            held: self.clone(),
            all_reads_approved: AtomicBool::new(true),
        })
    }
}

struct ApprovedFiles {
    files: Arc<dyn Files>,
    held: Arc<HeldChanges>,
    /// False once the call has read content that nobody has approved. The call could copy that
    /// content, so its later changes do not count as approved.
    all_reads_approved: AtomicBool,
}

fn chunks_of(content: &[u8]) -> Vec<String> {
    content.chunks(CHUNK_BYTES as usize).map(chunk_hash).collect()
}

impl ApprovedFiles {
    /// Returns a path relative to the workspace, or `None` if it is outside the workspace.
    fn workspace_path(&self, path: &str) -> Option<String> {
        let real = self.files.real_path(path).ok()?;
        Some(real.strip_prefix(WORKSPACE_PATH)?.strip_prefix('/')?.to_owned())
    }

    fn approve(&self, path: &str, content: Option<&[u8]>) {
        if let Some(path) =
            self.workspace_path(path).filter(|_| self.all_reads_approved.load(Relaxed))
        {
            self.held.approved.lock().insert((path, content.map(chunks_of)));
        }
    }
}

impl Files for ApprovedFiles {
    fn metadata(&self, path: &str) -> FileResult<Metadata> {
        self.files.metadata(path)
    }

    fn list(&self, path: &str) -> FileResult<Vec<DirEntry>> {
        self.files.list(path)
    }

    fn real_path(&self, path: &str) -> FileResult<String> {
        self.files.real_path(path)
    }

    fn check_write(&self, path: &str) -> FileResult<()> {
        self.files.check_write(path)
    }

    fn read(&self, path: &str, max_bytes: u64) -> FileResult<Vec<u8>> {
        let content = self.files.read(path, max_bytes)?;
        let chunks = chunks_of(&content);
        let is_known = self.workspace_path(path).is_some_and(|path| {
            let real = self.held.real.state_of(&path);
            real.is_ok_and(|real| real.file().is_some_and(|file| file.chunks == chunks))
                || self.held.approved.lock().contains(&(path, Some(chunks)))
        });
        self.all_reads_approved.fetch_and(is_known, Relaxed);
        Ok(content)
    }

    fn write(&self, path: &str, content: &[u8]) -> FileResult<(String, bool)> {
        let written = self.files.write(path, content)?;
        self.approve(&written.0, Some(content));
        Ok(written)
    }

    fn remove(&self, path: &str) -> FileResult<()> {
        self.files.remove(path)?;
        self.approve(path, None);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> FileResult<()> {
        // Moving a file that is too large to read here is not marked as approved, so the user is
        // asked about it with the diff.
        let content = self.read(from, 4 * CHUNK_BYTES);
        self.files.rename(from, to)?;
        if let Ok(content) = content {
            self.approve(from, None);
            self.approve(to, Some(&content));
        }
        Ok(())
    }
}
