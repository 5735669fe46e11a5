//! Acting on a recorded run: showing it, answering its question, and resuming, undoing or applying
//! it.

mod apply;
pub mod history;
mod resume;
mod undo;

pub use self::apply::ApplyReport;
pub use self::resume::Finding;
pub use self::undo::UndoReport;
