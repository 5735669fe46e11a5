//! Gathers the charts and files that runs have made, for a reply that goes to somebody elsewhere.

use std::collections::BTreeMap;

use toolcell_core::workspace::PathState;
use toolcell_core::{Files, Workspace};

use crate::journal::{FileRole, JournalError, stored_file};
use crate::run::Executor;
use crate::util::{clip, plain_text};

const MAX_ATTACHMENTS: usize = 10;
const MAX_TOTAL_BYTES: u64 = 25 << 20;
const MAX_NOTES: usize = 5;

/// A file that goes with a message.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    /// The name has no folder. A script or a stranger has chosen it.
    pub name: String,
    pub mime: String,
    pub content: Vec<u8>,
}

impl Attachment {
    /// Names the attachment after the last part of `path`, which also suggests its media type.
    pub fn new(path: &str, content: Vec<u8>) -> Self {
        let mime = mime_guess::from_path(path).first_or_octet_stream().essence_str().to_owned();
        Self { name: path.rsplit('/').next().unwrap_or(path).to_owned(), mime, content }
    }
}

#[derive(Default)]
pub struct Attachments {
    pub files: Vec<Attachment>,
    /// A sentence for each file that is left out, which says why.
    pub notes: Vec<String>,
}

enum Source {
    Image(Vec<u8>),
    /// The file is in the `/mnt/data` of the run with this id.
    Data {
        run_id: String,
        size: u64,
    },
    Workspace,
}

impl Executor {
    /// Returns the images that these runs have shown, the files that they have left in `/mnt/data`,
    /// and those that they have added to the workspace. Of a file that several have made, the last
    /// version counts. A file with a known secret in it is left out, since its bytes are not masked.
    pub async fn attachments(&self, run_ids: &[String]) -> Attachments {
        let mut attachments = Attachments::default();
        let mut sources = BTreeMap::new();
        for run_id in run_ids {
            match self.add_sources(run_id, &mut sources).await {
                Ok(()) | Err(JournalError::NotFound(_)) => {}
                Err(error) => attachments.notes.push(format!("Some files are missing: {error}.")),
            }
        }
        let mut room = MAX_TOTAL_BYTES;
        for (path, source) in sources {
            let content = match attachments.files.len() {
                MAX_ATTACHMENTS => Err(format!("a reply has at most {MAX_ATTACHMENTS} files")),
                _ => self.content_of(&path, source, room).await,
            };
            match content {
                Ok(Some(content)) => {
                    room -= content.len() as u64;
                    attachments.files.push(Attachment::new(&path, content));
                }
                Ok(None) => {}
                Err(why) => {
                    let path = plain_text(&clip(&path, 200));
                    attachments.notes.push(format!("{path} is not attached: {why}."));
                }
            }
        }
        if let Some(more @ 1..) = attachments.notes.len().checked_sub(MAX_NOTES) {
            attachments.notes.truncate(MAX_NOTES);
            attachments.notes.push(format!("{more} more files are not attached."));
        }
        attachments
    }

    async fn add_sources(
        &self,
        run_id: &str,
        sources: &mut BTreeMap<String, Source>,
    ) -> Result<(), JournalError> {
        let Some(journal) = &self.settings.journal else { return Ok(()) };
        let record = journal.load(run_id).await?;
        let Some(result) = record.result else { return Ok(()) };
        for image in &result.images {
            let number =
                sources.values().filter(|source| matches!(source, Source::Image(_))).count() + 1;
            let path =
                format!("/images/image-{number}.{}", image.mime.trim_start_matches("image/"));
            sources.insert(path, Source::Image(image.read()));
        }
        for file in &result.files {
            let source = Source::Data { run_id: run_id.into(), size: file.size };
            sources.insert(format!("/mnt/data/{}", file.path), source);
        }
        if record.summary.files > 0 && self.settings.grant.workspace.folder.is_some() {
            for change in journal.changes(run_id).await? {
                if change.before == PathState::Nothing
                    && matches!(change.after, Some(PathState::File(_)))
                {
                    sources.insert(change.path, Source::Workspace);
                }
            }
        }
        Ok(())
    }

    /// Returns `None` for a file that has been removed since it was made.
    async fn content_of(
        &self,
        path: &str,
        source: Source,
        room: u64,
    ) -> Result<Option<Vec<u8>>, String> {
        let too_large = || format!("a reply's files may have {} MiB", MAX_TOTAL_BYTES >> 20);
        let content = match source {
            Source::Image(content) => content,
            Source::Data { size, .. } if size > room => return Err(too_large()),
            Source::Data { run_id, .. } => {
                let journal = self.journal().map_err(|error| error.to_string())?;
                let path = path.trim_start_matches("/mnt/data/");
                let stored = stored_file(journal, &run_id, FileRole::Output, path).await;
                stored.map_err(|error| error.to_string())?.ok_or("the journal has not kept it")?
            }
            Source::Workspace => {
                // The file is read under the workspace's rules, so that a link that has taken its
                // place cannot lead to a hidden one.
                let mut grant = self.settings.grant.workspace.clone();
                grant.writable = false;
                grant.is_dry_run = false;
                let path = path.to_owned();
                let read = move || Workspace::new(grant, 0).read(&path, room);
                match tokio::task::spawn_blocking(read).await.map_err(|panic| panic.to_string())? {
                    Err(error) if error.is_not_found() => return Ok(None),
                    read => read.map_err(|error| error.to_string())?,
                }
            }
        };
        if content.len() as u64 > room {
            return Err(too_large());
        }
        match self.settings.secrets.found_in(&content).first() {
            Some((name, _)) => Err(format!("it holds the secret {name}")),
            None => Ok(Some(content)),
        }
    }
}
