//! Tells an observer, such as the undo log, of each change before it happens.

use std::io;
use std::sync::Arc;

use super::{Contents, Found, PathState, Workspace};
use crate::{FileResult, Metadata};

/// Sees changes to the workspace before they happen. An error prevents the change.
///
/// Changes come in two ways: a script makes one in place, between `begin` and `end`, or
/// [`Workspace::apply`] makes a set, between `before_commit` and `after_commit`. Paths are relative
/// to the workspace. Any method may block the first time that it hears of a path.
pub trait Observer: Send + Sync {
    /// Returns the id of the run. Drafts are named after it, so that those which a kill leaves
    /// behind can be found.
    fn run_id(&self) -> &str;

    /// Reports that a change in place is starting, and lasts until `end`. Changes may overlap.
    fn begin(&self) -> io::Result<()> {
        Ok(())
    }

    fn end(&self) {}

    /// Reports that `path` is about to change in place. `now` and `look` describe what is still
    /// there.
    fn before(
        &self,
        path: &str,
        now: Option<&Metadata>,
        look: &dyn Fn() -> FileResult<Found>,
    ) -> io::Result<()>;

    /// Reports the metadata of a file that the run itself has just written. If the file is still
    /// open, more writes may follow.
    fn wrote(&self, _file: &Metadata, _is_open: bool) {}

    /// Reports that a file which the run had open for writing has been closed.
    fn closed(&self, _file: &Metadata) {}

    /// Reports that a set is about to be staged. `contents` has the chunks of both sides of each
    /// transition.
    fn before_commit(&self, set: &[Transition<'_>], contents: &dyn Contents) -> io::Result<()>;

    /// Reports whether the set was made. It is made either whole or not at all.
    fn after_commit(&self, _set: &[Transition<'_>], _was_made: bool) {}
}

/// One path of a set of changes.
pub struct Transition<'a> {
    pub path: &'a str,
    pub before: &'a PathState,
    /// The size of the file that is there now, or zero.
    pub bytes_before: u64,
    pub after: &'a PathState,
}

/// A change in place that is under way. Dropping it calls [`Observer::end`].
#[derive(Default)]
pub(super) struct ChangeGuard(Option<Arc<dyn Observer>>);

impl ChangeGuard {
    pub fn begin(observer: Option<Arc<dyn Observer>>) -> FileResult<Self> {
        if let Some(observer) = &observer {
            observer.begin()?;
        }
        Ok(Self(observer))
    }

    pub fn observer(&self) -> Option<&Arc<dyn Observer>> {
        self.0.as_ref()
    }

    pub fn announce(
        &self,
        path: &str,
        now: Option<&Metadata>,
        look: &dyn Fn() -> FileResult<Found>,
    ) -> FileResult<()> {
        match &self.0 {
            Some(observer) => Ok(observer.before(path, now, look)?),
            None => Ok(()),
        }
    }
}

impl Drop for ChangeGuard {
    fn drop(&mut self) {
        if let Some(observer) = &self.0 {
            observer.end();
        }
    }
}

impl Workspace {
    /// Sets the observer of this workspace's changes, in place of any earlier one.
    pub fn observe(&self, observer: Arc<dyn Observer>) {
        *self.disk_usage.observer.lock() = Some(observer);
        *self.names_by_file.lock() = None;
    }

    /// Whether a change may have to wait for an observer, and so belongs on a thread that can
    /// block.
    pub fn is_observed(&self) -> bool {
        self.disk_usage.observer.lock().is_some()
    }
}
