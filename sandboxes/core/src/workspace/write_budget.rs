//! A limit on writes that tool calls and changed paths both count against.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Allowance, Control, FileError, FileResult, Limit, Stop};

pub struct WriteBudget {
    pub allowance: Arc<Allowance>,
    control: Control,
    spent: Mutex<Spent>,
}

#[derive(Clone, Copy, Default)]
struct Spent {
    other_calls: u64,
    file_calls: u64,
    paths: u64,
}

impl Spent {
    /// A call of a file tool and the path that it changes are one write, not two.
    fn writes(self) -> u64 {
        self.other_calls + self.file_calls.max(self.paths)
    }
}

impl WriteBudget {
    /// Creates a budget that spends `allowance`. Changing a path beyond its limit stops the run
    /// through `control`.
    pub fn new(allowance: Arc<Allowance>, control: Control) -> Self {
        Self { allowance, control, spent: Mutex::default() }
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
        if self.allowance.limit() > 0 && self.try_to_spend(|spent| spent.paths = paths) {
            return Ok(());
        }
        self.control.stop(Stop::Limit(Limit::Writes));
        Err(FileError::WriteLimit)
    }

    fn try_to_spend(&self, spend: impl FnOnce(&mut Spent)) -> bool {
        let mut spent = self.spent.lock();
        let mut next = *spent;
        spend(&mut next);
        self.allowance.refund(spent.writes().saturating_sub(next.writes()));
        let fits = self.allowance.try_spend(next.writes().saturating_sub(spent.writes()));
        if fits {
            *spent = next;
        }
        fits
    }
}
