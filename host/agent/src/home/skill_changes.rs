//! The changes that can be proposed to a skill, and the checks that each must pass.

use toolcell_runtime::clip;
use toolcell_store::archive::Origin;

use super::skill_folders::{FOLDER, MAX_DEPTH, SKILL_FILE, SkillFolder, as_identifier};
use super::{Draft, Home, MAX_FILE_BYTES, front_matter};
use crate::AgentError;

const MAX_NAME_BYTES: usize = 64;
const MAX_PATH_BYTES: usize = 200;
/// One proposal changes at most this many files, since a person has to read its diff.
const MAX_CHANGED_FILES: usize = 200;
const SKILL_FORMAT: &str = "content is the SKILL.md: ---, `name: NAME`, `description: WHEN TO USE \
    IT`, ---, and a body that states when it applies, inputs, steps, quality bar, failure handling \
    and what is forbidden. Modules go in scripts/*.py, and their tests in tests/test_*.py";
/// What a body should state, with the starts of words that show that it does.
const TOPICS: [(&str, &[&str]); 6] = [
    ("when it applies", &["when", "appl"]),
    ("inputs", &["input", "argument", "parameter", "takes"]),
    ("steps", &["step", "procedure", "1"]),
    ("quality bar", &["quality", "verif", "check", "done"]),
    ("failure handling", &["fail", "error", "pitfall"]),
    ("what is forbidden", &["forbid", "never", "not", "don"]),
];

pub enum SkillChange {
    /// Replaces the whole of `SKILL.md`.
    Edit(Option<String>),
    Patch {
        file: Option<String>,
        old: String,
        new: String,
        replaces_all: bool,
    },
    WriteFile {
        file: String,
        content: String,
    },
    RemoveFile(String),
    Delete,
}

fn refuse<T>(why: impl Into<String>) -> Result<T, AgentError> {
    Err(AgentError::invalid(why))
}

fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

/// Returns text as it would be read back from a file.
fn as_read(text: &str) -> Result<String, AgentError> {
    crate::text::decode(text.as_bytes())
        .map_err(|why| AgentError::Invalid(format!("a skill's file must be text, and {why}")))
}

impl Home {
    /// Returns the skill that a change to `name` starts from, with the author's staged changes.
    pub(crate) fn draft_to_change(&self, name: &str, by: &Origin) -> Result<Draft, AgentError> {
        match self.own_draft(name, by)?.filter(|draft| !draft.is_deleted()) {
            Some(draft) => Ok(draft),
            None => self.skill_folder(name).map(Draft::of),
        }
    }

    /// Returns the draft of a new skill, which is empty unless the author has staged it before.
    pub(crate) fn new_draft(
        &self,
        name: &str,
        category: Option<&str>,
        by: &Origin,
    ) -> Result<Draft, AgentError> {
        if let Some(draft) = self.own_draft(name, by)?.filter(|draft| draft.is_new) {
            return Ok(draft);
        }
        let name = name.replace('_', "-");
        let category = category.unwrap_or_default().trim().to_lowercase().replace(['_', ' '], "-");
        let mut parts = Vec::from_iter(category.split('/').filter(|part| !part.is_empty()));
        parts.push(&name);
        let path = format!("{FOLDER}/{}", parts.join("/"));
        let is_valid = parts.iter().all(|part| is_name(part));
        if parts.len() > MAX_DEPTH {
            return refuse(format!("a category may be {} folders deep", MAX_DEPTH - 1));
        }
        let folder = SkillFolder { name, path, main_file: SKILL_FILE.into() };
        if !is_valid {
            return refuse(
                "a skill's name is up to 64 lower-case letters, digits and hyphens, and so is its \
                 category",
            );
        }
        self.check_place(&folder)?;
        Ok(Draft { is_new: true, ..Draft::of(folder) })
    }

    /// Fails if a new skill would have another's name, lie inside another, or hide others, since
    /// nothing in a skill's folder counts as a skill.
    pub(super) fn check_place(&self, new: &SkillFolder) -> Result<(), AgentError> {
        for other in self.skill_folders()? {
            let name = &other.name;
            if as_identifier(name) == as_identifier(&new.name) {
                return refuse(format!("the skill {name} exists; patch or edit it"));
            } else if other.file_at(&new.path).is_some() {
                return refuse(format!("{name} is a skill, and cannot be a category"));
            } else if new.file_at(&other.path).is_some() {
                return refuse(format!("{} is the category of the skill {name}", new.name));
            }
        }
        Ok(())
    }

    pub(crate) fn change(&self, draft: &mut Draft, change: SkillChange) -> Result<(), AgentError> {
        let (file, content) = match change {
            SkillChange::Edit(content) => {
                (draft.folder.main_file.clone(), Some(content.unwrap_or_default()))
            }
            SkillChange::Patch { file, old, new, replaces_all } => {
                let file = self.existing_file(draft, file.as_deref())?;
                let text = self.draft_text(draft, &file)?;
                let old = old.replace("\r\n", "\n");
                match text.matches(&old).count() {
                    _ if old.is_empty() => return refuse("old_string must not be empty"),
                    0 => return refuse(format!("{file} does not have old_string; view it first")),
                    count @ 2.. if !replaces_all => {
                        return refuse(format!(
                            "{file} has old_string {count} times; quote more, or set replace_all"
                        ));
                    }
                    _ => (file, Some(text.replace(&old, &new))),
                }
            }
            SkillChange::WriteFile { file, content } => {
                let file = draft.file_named(Some(&file));
                self.check_path(draft, &file)?;
                (file, Some(content))
            }
            SkillChange::RemoveFile(file) => match self.existing_file(draft, Some(&file))? {
                file if file == draft.folder.main_file => {
                    return refuse("a skill needs its SKILL.md; use delete to remove the skill");
                }
                file => (file, None),
            },
            SkillChange::Delete => {
                // A file that is not text could not be put back by a rollback, so it stays.
                let mut files = self.draft_files(draft)?;
                files.retain(|file| self.draft_text(draft, file).is_ok());
                draft.changes.extend(files.into_iter().map(|file| (file, None)));
                (draft.folder.main_file.clone(), None)
            }
        };
        let content = content.as_deref().map(as_read).transpose()?;
        if let Some(text) = content.as_ref().filter(|_| file == draft.folder.main_file) {
            let description = front_matter::description(text).unwrap_or_default();
            if description.is_empty() || front_matter::body(text).trim().is_empty() {
                return refuse(SKILL_FORMAT);
            }
        }
        draft.changes.insert(file, content);
        Ok(())
    }

    /// Returns the name of the draft's file that `file` stands for, or an error that lists them.
    pub(super) fn existing_file(
        &self,
        draft: &Draft,
        file: Option<&str>,
    ) -> Result<String, AgentError> {
        let file = draft.file_named(file);
        if file != draft.folder.main_file {
            let files = self.draft_files(draft)?;
            if !files.contains(&file) {
                let (name, files) = (&draft.folder.name, files.join(", "));
                return refuse(format!("{name} has no such file; it has: {}", clip(&files, 4000)));
            }
        }
        Ok(file)
    }

    /// Returns the name and the text on disk of the file that somebody must have read to change
    /// `file`. For a file that is not there yet, that is `SKILL.md`.
    pub(crate) fn text_to_know(
        &self,
        draft: Draft,
        file: Option<&str>,
    ) -> Result<(String, String), AgentError> {
        let stored = Draft::of(draft.folder);
        let file = self.existing_file(&stored, file).unwrap_or(stored.file_named(None));
        let text = self.draft_text(&stored, &file)?;
        Ok((file, text))
    }

    /// Fails unless a file at this path would be one that the skill lists as its own.
    fn check_path(&self, draft: &Draft, file: &str) -> Result<(), AgentError> {
        let is_part = |part: &str| {
            !part.is_empty()
                && !part.starts_with('.')
                && part.chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c))
        };
        if file.len() > MAX_PATH_BYTES || !file.split('/').all(is_part) {
            return refuse("file_path is a plain path inside the skill, such as scripts/report.py");
        }
        let mut places = file.match_indices('/').map(|(at, _)| &file[..at]).chain([file]);
        if let Some(link) = places.find(|place| self.is_link(&draft.folder.path_of(place))) {
            return refuse(format!("{link} is a link, which may lead out of the skill"));
        }
        let is_inside = |inner: &str, outer: &str| inner.starts_with(&format!("{outer}/"));
        let mut files =
            self.draft_files(draft)?.into_iter().chain([draft.folder.main_file.clone()]);
        match files.find(|other| is_inside(other, file) || is_inside(file, other)) {
            Some(other) => refuse(format!("a skill cannot have both {file} and {other}")),
            None => Ok(()),
        }
    }

    /// Stages a draft. Returns the proposal's id, and what its author should know about it.
    pub(crate) fn stage_draft(
        &self,
        draft: &Draft,
        origin: &Origin,
    ) -> Result<(u32, Vec<String>), AgentError> {
        let bytes: usize = draft.changes.values().flatten().map(String::len).sum();
        if bytes as u64 > MAX_FILE_BYTES || draft.changes.len() > MAX_CHANGED_FILES {
            return refuse(format!("one proposal may have 1 MiB, in {MAX_CHANGED_FILES} files"));
        }
        let mut notes = Vec::new();
        if let Some(Some(text)) = draft.changes.get(&draft.folder.main_file) {
            notes = self.compare_with_others(draft)?;
            notes.extend(missing_topics(text).filter(|_| draft.is_new && draft.proposal.is_none()));
        }
        Ok((self.stage(origin, self.edits_of(draft)?, draft.proposal)?, notes))
    }
}

fn missing_topics(skill_file: &str) -> Option<String> {
    let text = skill_file.to_lowercase();
    let has_word = |start: &&str| {
        text.split(|c: char| !c.is_alphanumeric()).any(|word| word.starts_with(start))
    };
    let missing = TOPICS.iter().filter(|(_, words)| !words.iter().any(has_word));
    let missing = Vec::from_iter(missing.map(|(topic, _)| *topic)).join(", ");
    (!missing.is_empty()).then(|| format!("A good SKILL.md also states: {missing}."))
}
