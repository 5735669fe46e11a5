//! A limit on writes that tool calls and changed paths both count against.

use parking_lot::Mutex;

use crate::{Control, FileError, FileResult, Limit, Stop};

pub struct WriteBudget {
    limit: u64,
    control: Control,
    spent: Mutex<Spent>,
}

#[derive(Clone, Copy, Default)]
struct Spent {
    other_calls: u64,
    file_calls: u64,
    paths: u64,
}

impl WriteBudget {
    /// Creates a budget of `limit` writes. Changing a path beyond the limit stops the run through
    /// `control`.
    pub fn new(limit: u64, control: Control) -> Self {
        Self { limit, control, spent: Mutex::default() }
    }

    /// Counts a tool call with side effects. Returns false, and counts nothing, at the limit.
    pub fn spend_call(&self, changes_only_files: bool) -> bool {
        self.try_to_spend(|spent| match changes_only_files {
            true => spent.file_calls += 1,
            false => spent.other_calls += 1,
        })
    }

    /// Sets the number of paths that the run has changed, or ends the run if that is too many.
    pub(super) fn spend_paths(&self, paths: u64) -> FileResult<()> {
        // Folders are not counted, so that `write_file` stays one write. But a limit of zero allows
        // no change, not even to a folder.
        if self.limit > 0 && self.try_to_spend(|spent| spent.paths = paths) {
            return Ok(());
        }
        self.control.stop(Stop::Limit(Limit::Writes));
        Err(FileError::WriteLimit)
    }

    fn try_to_spend(&self, spend: impl FnOnce(&mut Spent)) -> bool {
        let mut spent = self.spent.lock();
        let mut next = *spent;
        spend(&mut next);
        // A call of a file tool and the path that it changes are one write, not two.
        let fits = next.other_calls + next.file_calls.max(next.paths) <= self.limit;
        if fits {
            *spent = next;
        }
        fits
    }
}
