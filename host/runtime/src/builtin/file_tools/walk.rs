//! Finds the files to search, leaving out what ripgrep would.

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use toolcell_core::{DirEntry, FileError, FileKind, Files, Metadata};

use super::cannot;
use crate::tools::{CallContext, ToolError};

const IGNORE_FILES: [&str; 2] = [".gitignore", ".ignore"];
const MAX_IGNORE_FILE_BYTES: u64 = 1 << 20;

pub struct Found {
    /// Starts as the searched path does.
    pub path: String,
    /// Where the part below the searched path begins.
    pub below: usize,
    pub metadata: Metadata,
}

pub struct Walk<'a> {
    context: &'a CallContext,
    files: &'a dyn Files,
    include_hidden: bool,
    /// From the outermost folder inwards, each with the length of its folder's prefix.
    ignores: Vec<(usize, Gitignore)>,
    below: usize,
    pub found: Vec<Found>,
    pub unreadable: Vec<(String, FileError)>,
}

impl<'a> Walk<'a> {
    pub fn run(
        context: &'a CallContext,
        root: &str,
        include_hidden: bool,
    ) -> Result<Self, ToolError> {
        let files = context.files()?;
        let metadata = files.metadata(root).map_err(cannot("search", root))?;
        let root = root.trim_start_matches("./");
        let prefix = match root.trim_end_matches('/') {
            "" if root.starts_with('/') => "/".to_owned(),
            "" | "." => String::new(),
            folder => format!("{folder}/"),
        };
        let (ignores, found, unreadable) = Default::default();
        let below = prefix.len();
        let mut walk = Self { context, files, include_hidden, ignores, below, found, unreadable };
        if metadata.kind != FileKind::Folder {
            let below = root.rfind('/').map_or(0, |slash| slash + 1);
            walk.found.push(Found { path: root.to_owned(), below, metadata });
            return Ok(walk);
        }
        let entries = files.list(&format!("{prefix}.")).map_err(cannot("search", root))?;
        let folder_starts = prefix.match_indices('/').map(|(slash, _)| slash + 1);
        for end in std::iter::once(0).chain(folder_starts).filter(|end| *end < prefix.len()) {
            if end > 0 || !prefix.starts_with('/') {
                walk.add_ignores(&prefix[..end], &IGNORE_FILES);
            }
        }
        walk.visit(&prefix, entries)?;
        Ok(walk)
    }

    fn add_ignores(&mut self, prefix: &str, names: &[&str]) {
        if self.include_hidden {
            return;
        }
        for name in names {
            let Ok(bytes) = self.files.read(&format!("{prefix}{name}"), MAX_IGNORE_FILE_BYTES)
            else {
                continue;
            };
            let mut builder = GitignoreBuilder::new(".");
            for line in encoding_rs::UTF_8.decode(&bytes).0.lines() {
                // Git skips a line that it cannot parse, too.
                builder.add_line(None, line).ok();
            }
            self.ignores.extend(builder.build().map(|ignore| (prefix.len(), ignore)));
        }
    }

    fn is_left_out(&self, name: &str, path: &str, is_folder: bool) -> bool {
        if self.include_hidden {
            return name == ".git";
        }
        let verdicts = self
            .ignores
            .iter()
            .rev()
            .map(|(start, ignore)| ignore.matched(&path[*start..], is_folder));
        name.starts_with('.') || { verdicts }
            .find(|it| !it.is_none())
            .is_some_and(|it| it.is_ignore())
    }

    fn visit(&mut self, prefix: &str, entries: Vec<DirEntry>) -> Result<(), ToolError> {
        self.context.check_wanted()?;
        let outer_ignores = self.ignores.len();
        let is_here = |name: &&str| entries.iter().any(|entry| entry.name == *name);
        self.add_ignores(prefix, &IGNORE_FILES.into_iter().filter(is_here).collect::<Vec<_>>());
        for DirEntry { name, mut metadata } in entries {
            let path = format!("{prefix}{name}");
            if self.is_left_out(&name, &path, metadata.kind == FileKind::Folder) {
                continue;
            }
            if metadata.kind == FileKind::Link {
                // A link to a file is searched. One to a folder could lead round in a circle.
                match self.files.metadata(&path) {
                    Ok(target) if target.kind == FileKind::File => metadata = target,
                    Err(error) if !error.is_not_found() => {
                        self.unreadable.push((path.clone(), error))
                    }
                    _ => {}
                }
            }
            match metadata.kind {
                FileKind::File => self.found.push(Found { path, below: self.below, metadata }),
                FileKind::Folder => match self.files.list(&path) {
                    Ok(entries) => self.visit(&format!("{path}/"), entries)?,
                    Err(error) => self.unreadable.push((path, error)),
                },
                FileKind::Link | FileKind::Special => {}
            }
        }
        self.ignores.truncate(outer_ignores);
        Ok(())
    }
}
