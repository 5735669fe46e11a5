//! Keeps output that a result had no room for, so that a later script can read it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::tools::{READ_OUTPUT, Tool, ToolError};
use crate::util::output::BoundedText;

const MAX_TOTAL_BYTES: usize = 32 << 20;
const MAX_RUNS: usize = 100;

/// The outputs of recent runs with their run ids, newest first. The text is already masked.
#[derive(Default)]
pub struct CutOutputs(Mutex<VecDeque<(String, BoundedText)>>);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    run_id: String,
}

#[derive(Serialize, JsonSchema)]
struct WholeOutput {
    content: String,
    /// Even this lacks the middle, since the output had more than 4 MiB.
    truncated: bool,
}

impl CutOutputs {
    pub(crate) fn keep(&self, run_id: &str, output: BoundedText) {
        let mut kept = self.0.lock();
        kept.push_front((run_id.to_owned(), output));
        while kept.len() > MAX_RUNS
            || kept.iter().map(|(_, output)| output.text.len()).sum::<usize>() > MAX_TOTAL_BYTES
        {
            kept.pop_back();
        }
    }

    fn read(&self, run_id: &str) -> Result<WholeOutput, ToolError> {
        let kept = self.0.lock();
        let gone = || {
            ToolError::not_found("no output of that run is kept; only the latest that were cut are")
        };
        let (_, output) = kept.iter().find(|(id, _)| id == run_id).ok_or_else(gone)?;
        Ok(WholeOutput { content: output.text.clone(), truncated: output.omitted_bytes > 0 })
    }

    pub fn tool(self: Arc<Self>) -> Tool {
        let read = move |arguments: Arguments| std::future::ready(self.read(&arguments.run_id));
        Tool::new(READ_OUTPUT, "Read the whole output of an earlier run that was cut.", read)
            .read_only()
    }
}
