//! Prepares a job for a server, which reads no file of its client's.

use std::fs::File;
use std::path::Path;

use toolcell_runtime::exit_codes::BAD_USAGE;
use toolcell_runtime::{MAX_JOB_BYTES, ResultInternals, ScriptInternals, parse_exact, tags, word};

use super::job::at_line;
use crate::source::{language_of, name_in_workspace, read_text};
use crate::{Job, JobResult, Language, RunResult};

/// A job must leave this much of a request for what surrounds it.
const ENVELOPE_BYTES: usize = 1024;

impl Job {
    /// Returns the job as JSON, with its script in place of a `file`, which starts from `folder`.
    /// `line` is what the job was read from.
    pub(crate) fn for_server(&self, line: &[u8], folder: &Path) -> Result<String, String> {
        let convert = || {
            let request = self.request.as_ref().map_err(String::clone)?;
            let text = String::from_utf8_lossy(line);
            let mut json = text.trim_start_matches('\u{feff}').trim().to_owned();
            if let Some(path) = request.file.as_ref().map(|file| folder.join(file)) {
                let cannot_run = |why: String| format!("cannot run {}: {why}", path.display());
                let language = request.script.chosen_language().or_else(|| language_of(&path));
                if language == Some(Language::Wasm) {
                    return Err(cannot_run("a server takes no compiled program".into()));
                }
                let code = File::open(&path).and_then(read_text);
                let mut fields = parse_exact(&json)?;
                fields["code"] = code.map_err(|error| cannot_run(error.to_string()))?.into();
                fields["lang"] = language.map(word).into();
                fields["name"] = name_in_workspace(&path, None).into();
                fields["file"].take();
                json = tags::exact_json(&fields);
            }
            let limit = MAX_JOB_BYTES - ENVELOPE_BYTES;
            if json.len() > limit {
                return Err(format!("it is longer than a server's limit of {limit} bytes"));
            }
            Ok(json)
        };
        convert().map_err(|why| at_line(self.line, &why))
    }

    /// Returns the result of a job that cannot be run.
    pub(crate) fn refusal(&self, why: String, is_dry_run: bool) -> JobResult {
        self.blank_result(is_dry_run).with_result(RunResult::not_run(why, BAD_USAGE))
    }
}
