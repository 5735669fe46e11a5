//! Reads a run's changes to files from the journal, as the old and the new text of each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol::v1::schema::Diff;
use toolcell_runtime::journal::{FileChange, Journal, JournalError, PathState, Record};
use toolcell_runtime::{Executor, Secrets};

pub const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_TOTAL_BYTES: usize = 4 << 20;
const MAX_FILES: usize = 100;

/// What a run and its children have changed, or propose to change. Secrets are masked.
#[derive(Default)]
pub struct Changes {
    pub diffs: Vec<Diff>,
    /// A line for each change that a diff does not show.
    pub notes: Vec<String>,
}

struct Reader {
    executor: Arc<Executor>,
    journal: Arc<dyn Journal>,
    /// The runs that have stored the contents.
    run_ids: Vec<String>,
    /// The secrets that those runs knew, which the settings may have no longer.
    secrets: Secrets,
}

/// A run without a record of its files has no changes here.
pub async fn of_run(executor: &Arc<Executor>, record: &Record) -> Changes {
    read(executor, record).await.unwrap_or_else(|error| Changes {
        diffs: Vec::new(),
        notes: vec![format!("the changes cannot be read: {error}")],
    })
}

async fn read(executor: &Arc<Executor>, record: &Record) -> Result<Changes, JournalError> {
    let (Ok(journal), Some(folder)) = (executor.journal(), record.start.changed_folder()) else {
        return Ok(Changes::default());
    };
    let run_id = &record.summary.run_id;
    let mut run_ids = vec![run_id.clone()];
    let mut known = record.secrets.clone();
    // What children have changed is in the run's own record, but what they propose is not.
    let children = journal.descendants(run_id).await?;
    for child in children.into_iter().filter(|child| child.summary.has_proposal) {
        known.extend(journal.load(&child.summary.run_id).await?.secrets);
        run_ids.push(child.summary.run_id);
    }
    let made = journal.changes(run_id).await?.into_iter();
    let mut changes = BTreeMap::from_iter(made.map(|change| (change.path.clone(), change)));
    for proposer in &run_ids {
        for proposed in journal.proposed(proposer).await? {
            let after = proposed.after.clone();
            changes.entry(proposed.path.clone()).or_insert(proposed).after = after;
        }
    }
    let mut secrets = Secrets::default();
    known.iter().for_each(|(name, value)| secrets.add(name, value));
    let reader = Reader { executor: executor.clone(), journal: journal.clone(), run_ids, secrets };
    let folder = PathBuf::from(folder);
    let reading = tokio::task::spawn_blocking(move || reader.all(&folder, changes.into_values()));
    reading.await.map_err(|panic| JournalError::Failed(panic.to_string()))?
}

impl Reader {
    fn all(
        &self,
        folder: &Path,
        changes: impl Iterator<Item = FileChange>,
    ) -> Result<Changes, JournalError> {
        let mut all = Changes::default();
        let mut bytes = 0;
        for FileChange { path, before, after, .. } in changes {
            let path = self.mask(&path);
            let mut note = |what: &str| all.notes.push(format!("{path}: {what}"));
            let Some(after) = after else {
                note("the run has not recorded how it left this");
                continue;
            };
            if !before.is_non_folder() && !after.is_non_folder() {
                continue;
            } else if all.diffs.len() == MAX_FILES || bytes > MAX_TOTAL_BYTES {
                note("changed, past the limit on one call's diffs");
                continue;
            }
            let (Some(old), Some(new)) = (self.text_of(&before)?, self.text_of(&after)?) else {
                note("changed, and no text file of up to 1 MiB");
                continue;
            };
            if after == PathState::Nothing {
                note("removed");
            } else if old == new && before != PathState::Nothing {
                note("changed in its mode, or in a secret");
                continue;
            }
            bytes += old.len() + new.len();
            let old = Some(old).filter(|_| before != PathState::Nothing);
            all.diffs.push(Diff::new(folder.join(&path), new).old_text(old));
        }
        Ok(all)
    }

    /// Returns the masked text of a file, which is empty if there was no file.
    fn text_of(&self, state: &PathState) -> Result<Option<String>, JournalError> {
        let bytes = match (state, state.chunks()) {
            (PathState::Nothing | PathState::File(_), []) => Some(Vec::new()),
            (PathState::File(_), [hash]) => {
                let stored = |run_id: &String| self.journal.content(run_id, hash).transpose();
                self.run_ids.iter().find_map(stored).transpose()?
            }
            _ => None,
        };
        let bytes = bytes.filter(|bytes| bytes.len() <= MAX_FILE_BYTES && !bytes.contains(&0));
        Ok(bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map(|text| self.mask(&text)))
    }

    fn mask(&self, text: &str) -> String {
        self.secrets.mask(&self.executor.settings.secrets.mask(text).0).0
    }
}
