//! Turns a run's result into the results of the calls that the model made.

use toolcell_runtime::{ResultInternals, RunResult, Status};

use crate::context::images;
use crate::{Agent, Image};

#[derive(Clone)]
pub struct CallResult {
    pub text: String,
    pub has_failed: bool,
    pub images: Vec<Image>,
}

impl CallResult {
    pub fn new(text: String, has_failed: bool) -> Self {
        Self { text, has_failed, images: Vec::new() }
    }

    pub fn failure(why: impl std::fmt::Display) -> Self {
        Self::new(format!("error: {why}"), true)
    }
}

pub fn of_script(agent: &Agent, run: &RunResult) -> CallResult {
    let (images, note) = images::of_run(agent, run);
    let text = Some(run.for_model() + &note).filter(|text| !text.is_empty());
    let has_failed = run.status != Status::Success;
    CallResult { text: text.unwrap_or("(no output)".into()), has_failed, images }
}

/// Returns exactly `count` results, for a run of that many direct calls.
pub fn of_direct_calls(mut run: RunResult, count: usize) -> Vec<CallResult> {
    let mut answers = run.take_direct_answers();
    answers.resize(count, None);

    // The run's output repeats the answers. The rest of its text is about the run as a whole.
    run.output.clear();
    run.hint = run.hint.filter(|_| run.status != Status::Success);
    let notes = run.for_model();
    let has_every_answer = answers.iter().all(Option::is_some);
    let mut results = Vec::from_iter(answers.into_iter().map(|answer| match answer {
        Some(Ok(text)) => CallResult::new(text, false),
        Some(Err(why)) => CallResult::failure(why),
        None => CallResult::new(format!("This call has no result. {notes}"), true),
    }));
    // A run does not say which of its calls has shown an image, so the last result has them all.
    if let Some(last) = results.last_mut() {
        last.images = images::shown_by(&run);
    }
    if has_every_answer
        && !notes.is_empty()
        && let Some(last) = results.last_mut()
    {
        last.text += &format!("\n{notes}");
    }
    results
}
