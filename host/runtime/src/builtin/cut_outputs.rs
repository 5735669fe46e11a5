//! Keeps output that a result had no room for, so that a later script can read it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::tools::{READ_OUTPUT, Tool, ToolError};
use crate::util::output::BoundedText;

const MAX_TOTAL_BYTES: usize = 32 << 20;
const MAX_RUNS: usize = 100;

/// Where several hosts keep the outputs of their recent runs for each other. Both methods block.
pub trait OutputStore: Send + Sync {
    fn keep(&self, run_id: &str, output: &WholeOutput) -> io::Result<()>;
    fn read(&self, run_id: &str) -> io::Result<Option<WholeOutput>>;
}

pub struct CutOutputs {
    /// The outputs of recent runs with their run ids, newest first. The text is already masked.
    kept: Mutex<VecDeque<(String, BoundedText)>>,
    store: Option<Arc<dyn OutputStore>>,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    run_id: String,
}

#[derive(Serialize, JsonSchema)]
pub struct WholeOutput {
    pub content: String,
    /// Even this lacks the middle, since the output had more than 4 MiB.
    pub truncated: bool,
}

impl CutOutputs {
    pub fn new(store: Option<Arc<dyn OutputStore>>) -> Arc<Self> {
        Arc::new(Self { kept: Mutex::default(), store })
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.store.is_some()
    }

    pub(crate) fn keep(&self, run_id: &str, output: BoundedText) {
        let mut kept = self.kept.lock();
        kept.push_front((run_id.to_owned(), output));
        while kept.len() > MAX_RUNS
            || kept.iter().map(|(_, output)| output.text.len()).sum::<usize>() > MAX_TOTAL_BYTES
        {
            kept.pop_back();
        }
    }

    /// Puts a run's output in the shared store, if it was cut and there is such a store.
    pub(crate) async fn share(&self, run_id: &str) {
        let Some(store) = self.store.clone() else { return };
        let Some(output) = self.own(run_id) else { return };
        let run_id = run_id.to_owned();
        if let Err(error) = on_thread(move || store.keep(&run_id, &output)).await {
            tracing::warn!("only this node can read the whole output of a run: {error}");
        }
    }

    fn own(&self, run_id: &str) -> Option<WholeOutput> {
        let kept = self.kept.lock();
        let (_, output) = kept.iter().find(|(id, _)| id == run_id)?;
        Some(WholeOutput { content: output.text.clone(), truncated: output.omitted_bytes > 0 })
    }

    async fn read(self: Arc<Self>, run_id: String) -> Result<WholeOutput, ToolError> {
        let found = match (self.own(&run_id), self.store.clone()) {
            (None, Some(store)) => on_thread(move || store.read(&run_id))
                .await
                .map_err(|error| ToolError::new(error.to_string()))?,
            (own, _) => own,
        };
        found.ok_or_else(|| {
            ToolError::not_found("no output of that run is kept; only the latest that were cut are")
        })
    }

    pub fn tool(self: Arc<Self>) -> Tool {
        let read = move |arguments: Arguments| self.clone().read(arguments.run_id);
        Tool::new(READ_OUTPUT, "Read the whole output of an earlier run that was cut.", read)
            .read_only()
    }
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
