//! The images that a model is shown.

use toolcell_runtime::RunResult;

use crate::{Agent, Image};

/// Returns the images of a run that go into its result for the model, and a note to add to the text.
pub fn of_run(_agent: &Agent, result: &RunResult) -> (Vec<Image>, String) {
    let note = format!(
        "\nYou cannot see images here. The user gets them with `toolcell runs files {} --out DIR`.",
        result.run_id
    );
    (Vec::new(), if result.images.is_empty() { String::new() } else { note })
}
