//! Runs that a tool starts on behalf of the run that calls it.

mod approvals;
mod crashes;
mod host;
mod limits;
mod recovery;
mod shared_files;
mod undo;
