//! The changes of one patch. All are worked out and checked before the first is made.

use std::collections::HashMap;

use similar::TextDiff;
use toolcell_core::{FileResult, Files};

use super::DIFF_TIMEOUT;
use crate::builtin::file_tools::text::{self, Encoding};
use crate::builtin::file_tools::{cannot, check_size, read_existing};
use crate::tools::ToolError;

/// The total size is limited because all the files of one patch are in memory at once.
const MAX_PLANNED_BYTES: usize = 128 << 20;

pub struct Plan<'a> {
    files: &'a dyn Files,
    pub changes: Vec<FileChange>,
    /// The device and inode of each path that the patch has named. Nothing changes until the
    /// commit, so each is read only once.
    identities: HashMap<String, Option<(u64, u64)>>,
}

pub struct FileChange {
    /// The file's path before the patch, or `None` if the file is new.
    pub from: Option<String>,
    /// The file's path after the patch, or `None` if the file is deleted.
    pub to: Option<String>,
    before: Vec<u8>,
    after: Vec<u8>,
}

impl<'a> Plan<'a> {
    pub fn new(files: &'a dyn Files) -> Self {
        Self { files, changes: Vec::new(), identities: HashMap::new() }
    }

    /// Returns the planned change to an existing file, with the patch's edits to it so far.
    pub fn open(&mut self, path: &str) -> Result<&mut FileChange, ToolError> {
        let path = normalise_path(path);
        let names = self.names_of(&path);
        let is_here = |candidate: &Option<String>| {
            candidate.as_ref().is_some_and(|name| names.contains(name))
        };
        if let Some(at) = self.changes.iter().position(|change| is_here(&change.to)) {
            return Ok(&mut self.changes[at]);
        }
        if self.changes.iter().any(|change| is_here(&change.from)) {
            return Err(ToolError::new(format!(
                "{path} was moved or deleted earlier in the patch"
            )));
        }
        let before = read_existing(self.files, &path)?;
        self.files.check_write(&path).map_err(cannot("change", &path))?;
        self.push(FileChange {
            from: Some(path.clone()),
            to: Some(path),
            after: before.clone(),
            before,
        })
    }

    pub fn create(&mut self, path: &str, content: &str) -> Result<(), ToolError> {
        let to = Some(self.check_free_path(path)?);
        self.push(FileChange { from: None, to, before: Vec::new(), after: content.into() })?;
        Ok(())
    }

    pub fn rename(&mut self, from: &str, to: &str) -> Result<(), ToolError> {
        self.open(from)?;
        if normalise_path(from) != normalise_path(to) {
            let to = self.check_free_path(to)?;
            self.open(from)?.to = Some(to);
        }
        Ok(())
    }

    fn push(&mut self, change: FileChange) -> Result<&mut FileChange, ToolError> {
        let sizes = self.changes.iter().map(|planned| planned.before.len() + planned.after.len());
        if sizes.sum::<usize>() > MAX_PLANNED_BYTES {
            return Err(ToolError::new(
                "the files are too large to patch together; split the patch",
            ));
        }
        Ok(self.changes.push_mut(change))
    }

    /// Returns `path` and every other name by which the patch has reached the same file. Two edits
    /// through different names of one file would otherwise undo each other.
    fn names_of(&mut self, path: &str) -> Vec<String> {
        let read_identity = || self.files.metadata(path).ok().map(|found| found.identity);
        let own = *self.identities.entry(path.to_owned()).or_insert_with(read_identity);
        let is_same = |(name, other): &(&String, &Option<_>)| {
            *name == path || own.is_some() && own == **other
        };
        self.identities.iter().filter(is_same).map(|(name, _)| name.clone()).collect()
    }

    /// Checks that the patch may create a file at `path`, and returns the normalised path.
    fn check_free_path(&mut self, path: &str) -> Result<String, ToolError> {
        let path = normalise_path(path);
        self.names_of(&path);
        self.files.check_write(&path).map_err(cannot("create", &path))?;
        let is_planned = self.changes.iter().any(|change| change.to.as_ref() == Some(&path));
        let is_vacated = self.changes.iter().any(|change| change.from.as_ref() == Some(&path));
        if is_planned || (!is_vacated && self.files.metadata(&path).is_ok()) {
            return Err(ToolError::new(format!(
                "{path} already exists; update it, or delete it first"
            )));
        }
        Ok(path)
    }

    /// Applies all the changes. If one fails, those before it are reverted.
    pub fn commit(&self) -> Result<(), ToolError> {
        self.changes.iter().try_for_each(|change| check_size(change.path(), &change.after))?;
        for (done, change) in self.changes.iter().enumerate() {
            let Err(error) = change.apply(self.files) else { continue };
            let mut error = cannot("change", change.path())(error);
            let stuck = self.changes[..done]
                .iter()
                .rev()
                .filter(|earlier| earlier.reversed().apply(self.files).is_err());
            let stuck: Vec<_> = stuck.map(FileChange::path).collect();
            if !stuck.is_empty() {
                error.error.message += &format!("; these stay changed: {}", stuck.join(", "));
            }
            return Err(error);
        }
        Ok(())
    }
}

fn normalise_path(path: &str) -> String {
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, names.join("/"))
}

impl FileChange {
    pub fn path(&self) -> &str {
        self.to.as_deref().or(self.from.as_deref()).unwrap_or_default()
    }

    pub fn text(&self) -> Result<String, ToolError> {
        text::decode(self.path(), &self.after)
    }

    pub fn set_text(&mut self, text: &str) -> Result<(), ToolError> {
        self.after = Encoding::of(&self.after).encode(text)?;
        Ok(())
    }

    pub fn delete(&mut self) {
        self.to = None;
        self.after = Vec::new();
    }

    fn reversed(&self) -> Self {
        Self {
            from: self.to.clone(),
            to: self.from.clone(),
            before: self.after.clone(),
            after: self.before.clone(),
        }
    }

    fn apply(&self, files: &dyn Files) -> FileResult<()> {
        match (&self.from, &self.to) {
            (None, None) => Ok(()),
            (Some(from), None) => files.remove(from),
            (None, Some(to)) => files.write(to, &self.after).map(drop),
            (Some(from), Some(to)) => {
                if from != to {
                    files.rename(from, to)?;
                }
                if self.after != self.before {
                    files.write(to, &self.after).inspect_err(|_| drop(files.rename(to, from)))?;
                }
                Ok(())
            }
        }
    }

    pub fn diff(&self) -> String {
        let label = |side: &str, path: &Option<String>| {
            path.as_ref().map_or("/dev/null".into(), |path| {
                format!("{side}/{}", path.trim_start_matches('/'))
            })
        };
        let old = label("a", &self.from);
        let new = label("b", &self.to);
        let decode = |bytes| text::decode("", bytes).map(|text| text::with_lf(&text));
        match (decode(&self.before), decode(&self.after)) {
            (Ok(before), Ok(after)) if before != after => {
                let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&before, &after);
                diff.unified_diff().header(&old, &new).to_string()
            }
            _ => format!("--- {old}\n+++ {new}\n"),
        }
    }
}
