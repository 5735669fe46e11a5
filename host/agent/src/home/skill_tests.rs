//! Runs a skill's tests in the sandbox, as a dry run, against files that need not be on disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use serde::Deserialize;
use serde_json::{Map, json};
use toolcell_runtime::{
    Language, MAX_INPUT_BYTES, Restrictions, Script, ScriptInternals, Status, clip,
};
use toolcell_store::archive::TestReport;

use super::skill_folders::is_script;
use super::{Draft, Home};
use crate::AgentError;
use crate::error::blocking;

/// The name that these runs have in the journal.
pub const TEST_RUN: &str = "skill tests";
const RUNNER: &str = include_str!("scripts/run_tests.py");
const MAX_FAILURE_BYTES: usize = 3000;

/// The value of the runner's last expression.
#[derive(Deserialize)]
struct Verdict {
    count: u32,
    failures: Vec<String>,
}

fn is_test(file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file);
    (file.starts_with("tests/") || file.starts_with("scripts/"))
        && (name.starts_with("test_") && name.ends_with(".py") || name.ends_with("_test.py"))
}

/// Returns the result of a skill's tests in words.
pub fn describe_tests(report: &TestReport) -> String {
    match report {
        TestReport { has_passed: false, failures, .. } => format!("Tests failed:\n{failures}"),
        TestReport { count: 0, .. } => "Its scripts compile, and it has no tests.".into(),
        TestReport { count, .. } => format!("Tests passed: {count}."),
    }
}

impl Home {
    /// Tests a skill as it is on disk. Returns `None` if it has neither scripts nor tests.
    pub async fn test_skill(
        self: &Arc<Self>,
        name: &str,
    ) -> Result<Option<TestReport>, AgentError> {
        let mut draft = Draft::of(self.skill_folder(name)?);
        for file in self.draft_files(&draft)?.into_iter().filter(|file| is_script(file)) {
            let text = self.draft_text(&draft, &file)?;
            draft.changes.insert(file, Some(text));
        }
        self.test_draft(draft, &Restrictions::default()).await
    }

    /// Tests that cannot be run have failed, so that nothing is released untested.
    pub(super) async fn test_draft(
        self: &Arc<Self>,
        draft: Draft,
        bounds: &Restrictions,
    ) -> Result<Option<TestReport>, AgentError> {
        let home = self.clone();
        let Some(script) = blocking(move || home.test_script(draft)).await? else {
            return Ok(None);
        };
        let executor = self.executor()?;
        // If the caller is stopped, the run is interrupted and records that, instead of vanishing.
        let (_keeps_running, abandoned) = tokio::sync::oneshot::channel::<()>();
        let script = script.within(bounds).interrupt_on(abandoned.map(drop));
        let executed = tokio::spawn(async move { executor.execute(script).await }).await;
        let executed = executed.map_err(|panic| AgentError::Storage(panic.to_string()))?;
        let run = executed.unwrap_or_else(|error| error.to_result());
        let verdict = (run.value.as_ref().filter(|_| run.status == Status::Success))
            .and_then(|value| serde_json::from_str(value.get()).ok());
        let Verdict { count, failures } = verdict.unwrap_or_else(|| {
            let why = run.error.as_deref().unwrap_or("a test ended the script");
            Verdict { count: 0, failures: vec![format!("they did not run to their end: {why}")] }
        });
        Ok(Some(TestReport {
            has_passed: failures.is_empty(),
            count,
            failures: clip(failures.join("\n").trim_end(), MAX_FAILURE_BYTES).into(),
            run_id: Some(run.run_id).filter(|id| !id.is_empty()),
        }))
    }

    /// Returns the script that compiles the draft's changed modules and runs all of its tests.
    fn test_script(&self, draft: Draft) -> Result<Option<Script>, AgentError> {
        let files = self.draft_files(&draft)?;
        let tests = Vec::from_iter(files.iter().filter(|file| is_test(file)));
        let changed = draft.changes.iter().filter(|(file, text)| is_script(file) && text.is_some());
        let changed = BTreeMap::from_iter(changed);
        if draft.is_deleted() || (tests.is_empty() && changed.is_empty()) {
            return Ok(None);
        }
        let request = json!({"changed": changed, "tests": tests}).to_string();
        let mut script =
            Script::new(RUNNER).language(Language::Python).name(TEST_RUN).input(request);
        if tests.is_empty() {
            return Ok(Some(script.isolated()));
        }
        let mut room = MAX_INPUT_BYTES as u64;
        for file in files.iter().chain([&draft.folder.main_file]) {
            script = script.file(&format!("skill/{file}"), self.bytes_of(&draft, file, &mut room)?);
        }
        let offline = Restrictions::from_json(Map::from_iter([("network".into(), false.into())]))?;
        let context = tokio::sync::OnceCell::new_with(Some(Arc::new(draft) as _));
        Ok(Some(script.dry_run(true).within(&offline).context(Arc::new(context))))
    }

    /// Reads a draft's file, which may be a test's data and no text. Its size is taken from `room`.
    fn bytes_of(&self, draft: &Draft, file: &str, room: &mut u64) -> Result<Vec<u8>, AgentError> {
        if let Some(Some(text)) = draft.changes.get(file) {
            return Ok(text.clone().into_bytes());
        }
        let bytes = self.bytes(&draft.folder.path_of(file), *room)?;
        let bytes = bytes.ok_or_else(|| AgentError::Storage(format!("{file} is gone")))?;
        *room = room.checked_sub(bytes.len() as u64).ok_or_else(|| {
            AgentError::Invalid(format!("a skill with tests may have {MAX_INPUT_BYTES} bytes"))
        })?;
        Ok(bytes)
    }
}
