//! Names drafts. A draft is a file under a temporary name, which a rename puts in its place.

use super::Workspace;

/// Returns the prefix with which the names of a run's drafts start. For a child run, `run_id` has
/// a line for each ancestor first, so that looking for an ancestor's drafts finds the child's too.
pub(super) fn prefix(run_id: &str) -> String {
    let part = |id: &str| format!("{}-", &blake3::hash(id.as_bytes()).to_hex()[..12]);
    format!(".toolcell-{}", String::from_iter(run_id.split('\n').map(part)))
}

pub(super) fn new_name(prefix: &str) -> String {
    format!("{prefix}{:012x}", rand::random::<u64>() >> 16)
}

impl Workspace {
    /// Returns the prefix for the run that is being observed. Without an observer no run id is
    /// needed, since nothing will look for leftover drafts.
    pub(super) fn draft_prefix(&self) -> String {
        prefix(self.disk_usage.observer.lock().as_ref().map_or("", |observer| observer.run_id()))
    }
}
