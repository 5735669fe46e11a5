//! Keeps the results that a server sends, and their jobs' files.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use reqwest::Method;
use serde_json::value::RawValue;
use toolcell_core::{Files, Workspace};
use toolcell_runtime::{Scores, as_text, folder_name};
use toolcell_store::BatchIndex;

use super::client::Client;
use crate::batch::results::{ResultSummary, ResultsFile};
use crate::builder::grant::FolderRules;
use crate::cli::batch::progress_bar::BatchDisplay;
use crate::{BatchProgress, Error};

pub struct Collected {
    /// Without a file, the results go to stdout.
    file: Option<ResultsFile>,
    pub index: BatchIndex,
    pub progress: BatchProgress,
    pub scores: Scores,
    pub display: BatchDisplay,
    artifacts: Option<PathBuf>,
    pub has_lost_files: bool,
}

impl Collected {
    /// `run_id_prefix` is that of the unfinished batch on the server, if one is being resumed.
    pub fn open(
        out: Option<&Path>,
        resume: bool,
        run_id_prefix: Option<&str>,
        artifacts: Option<PathBuf>,
    ) -> Result<Self, Error> {
        if let Some(path) = &artifacts {
            let role = "artifacts folder";
            let unusable = |cause| Error::Folder { role, path: path.clone(), cause };
            std::fs::create_dir_all(path).map_err(unusable)?;
        }
        let index = BatchIndex::new().map_err(Error::failed)?;
        let (mut progress, mut scores) = Default::default();
        let counts = (&mut progress, &mut scores);
        let file = out.map(|path| ResultsFile::open(path, resume, run_id_prefix, &index, counts));
        let (file, display) = (file.transpose()?, BatchDisplay::new(None));
        Ok(Self { file, index, progress, scores, display, artifacts, has_lost_files: false })
    }

    /// Writes a result's line, and counts it.
    pub fn add(&mut self, line: &RawValue, result: &ResultSummary) -> Result<(), Error> {
        match &mut self.file {
            Some(file) => file.add(&line)?,
            None => (io::stdout().write_all(format!("{line}\n").as_bytes()))
                .map_err(|error| Error::failed(format!("cannot write a result: {error}")))?,
        }
        result.count(&self.index, (&mut self.progress, &mut self.scores))?;
        self.display.count_result(self.progress);
        Ok(())
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.file.as_ref().map_or(Ok(()), ResultsFile::sync)
    }

    /// Copies a job's files to its folder of artifacts. A script named them, so they are written
    /// under the rules of a workspace.
    pub async fn fetch_files(
        &mut self,
        client: &Client,
        batch: &str,
        result: &ResultSummary,
    ) -> Result<(), Error> {
        let has_files = !result.files.is_empty() && !result.dry_run;
        let Some(artifacts) = self.artifacts.as_ref().filter(|_| has_files) else { return Ok(()) };
        let job = as_text(&result.id);
        let folder = artifacts.join(folder_name(&job));
        std::fs::create_dir_all(&folder)?;
        let grant = FolderRules::default().grant("artifacts folder", &folder, true)?;
        let workspace = Workspace::new(grant, u64::MAX);
        for file in &result.files {
            let mut query = url::form_urlencoded::Serializer::new(String::new());
            let query = query.append_pair("job", &job).append_pair("path", &file.path).finish();
            let inside = format!("./{}", file.path);
            let problem = match client
                .bytes(Method::GET, &format!("/{batch}/file?{query}"), "")
                .await
            {
                Err(error) if error.is_not_found() => {
                    "it is past the limit on a result's files".into()
                }
                bytes => match workspace.check_write(&inside) {
                    Err(refusal) => refusal.to_string(),
                    // A full disk ends the batch, so that the job's files are fetched on --resume.
                    Ok(()) => match workspace.write(&inside, &bytes?) {
                        Ok(_) => continue,
                        Err(error) => {
                            let path = folder.join(&file.path);
                            return Err(Error::failed(format!("cannot write {path:?}: {error}")));
                        }
                    },
                },
            };
            self.has_lost_files = true;
            self.display
                .tell(&format!("job {}: {:?} is not kept: {problem}", result.id, file.path));
        }
        Ok(())
    }
}
