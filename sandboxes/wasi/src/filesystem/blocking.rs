//! Keeps changes that may wait for the journal off the async runtime's threads.

use std::io;
use std::sync::Arc;

use toolcell_core::workspace::OpenFile;
use toolcell_core::{FileResult, Workspace};

pub async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> FileResult<T> + Send + 'static,
) -> FileResult<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

/// Makes a change to names. Without an observer nothing can wait, so it needs no thread.
pub async fn change<T: Send + 'static>(
    workspace: &Arc<Workspace>,
    work: impl FnOnce(&Workspace) -> FileResult<T> + Send + 'static,
) -> FileResult<T> {
    if !workspace.is_observed() {
        return work(workspace);
    }
    let workspace = workspace.clone();
    on_thread(move || work(&workspace)).await
}

/// Waits until the observer has saved the file's old content. After that, a change to the file does
/// not block.
pub async fn announce(file: Arc<OpenFile>) -> FileResult<()> {
    if !file.needs_announcing() {
        return Ok(());
    }
    on_thread(move || file.announce()).await
}
