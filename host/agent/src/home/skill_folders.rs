//! Finds the skills in the home folder, laid out as any of the other agents lays them out.

use std::collections::{BTreeMap, VecDeque};

use toolcell_runtime::clip;

use super::Home;
use crate::AgentError;

pub const FOLDER: &str = "skills";
pub const SKILL_FILE: &str = "SKILL.md";
/// How deep a skill may lie in folders of categories. The limit also ends a loop of links.
pub const MAX_DEPTH: usize = 4;
/// Python's keywords, which an `import` cannot have as part of a name.
const KEYWORDS: &str = "and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while \
    with yield";

#[derive(Clone)]
pub struct SkillFolder {
    pub name: String,
    /// The folder's path, relative to the home folder.
    pub path: String,
    /// The name of its `SKILL.md`, which may be in another case.
    pub main_file: String,
}

impl SkillFolder {
    pub fn path_of(&self, file: &str) -> String {
        format!("{}/{file}", self.path)
    }

    /// Returns the name of the skill's file that is at `path` in the home folder.
    pub fn file_at<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.path)?.strip_prefix('/')
    }

    /// Returns the folders between `skills/` and the skill's own.
    pub fn category(&self) -> Option<&str> {
        Some(self.path[FOLDER.len() + 1..].rsplit_once('/')?.0)
    }

    /// Returns the package from which scripts import the skill's modules.
    pub fn package(&self) -> String {
        let name = as_identifier(&self.name);
        format!("host_skills.{}{name}", if is_importable(&name) { "" } else { "_" })
    }

    /// Returns the name by which a file of the skill is imported, if it is a module.
    pub fn module_of(&self, file: &str) -> Option<String> {
        let name = file.strip_prefix("scripts/")?.strip_suffix(".py")?.replace('-', "_");
        let name = name.strip_suffix("/__init__").unwrap_or(&name);
        let can_import = name != "__init__" && name.split('/').all(is_importable);
        can_import.then(|| format!("{}.{}", self.package(), name.replace('/', ".")))
    }
}

/// Returns a skill's name with only the characters that Python allows. The underscore that makes a
/// name such as `2fa` importable is no part of it.
pub fn as_identifier(name: &str) -> String {
    name.trim_start_matches('_').replace(|c: char| !c.is_alphanumeric(), "_").to_lowercase()
}

pub fn is_script(file: &str) -> bool {
    file.starts_with("scripts/") && file.ends_with(".py")
}

fn is_importable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !KEYWORDS.split(' ').any(|keyword| keyword == name)
}

impl Home {
    /// Lists the skills by name, which is that of their folder. Of two folders with one name, the
    /// deeper or later is named by its path.
    pub(super) fn skill_folders(&self) -> Result<Vec<SkillFolder>, AgentError> {
        let tree = self.tree(FOLDER)?;
        let mut skills = BTreeMap::new();
        let mut categories = VecDeque::from([(FOLDER.to_owned(), 1)]);
        while let Some((category, depth)) = categories.pop_front() {
            for name in tree.names_in(&category) {
                let path = format!("{category}/{name}");
                let mut files = tree.names_in(&path).into_iter();
                if let Some(main_file) = files.find(|file| file.eq_ignore_ascii_case(SKILL_FILE)) {
                    let is_taken = skills.contains_key(&name);
                    let name = if is_taken { path[FOLDER.len() + 1..].to_owned() } else { name };
                    skills.insert(name.clone(), SkillFolder { name, path, main_file });
                } else if depth < MAX_DEPTH && !name.starts_with('.') && name != "node_modules" {
                    categories.push_back((path, depth + 1));
                }
            }
        }
        Ok(skills.into_values().collect())
    }

    /// Returns the skill that is called `name`, or that Python imports as `name`, with underscores
    /// for hyphens and other punctuation.
    pub(super) fn skill_folder(&self, name: &str) -> Result<SkillFolder, AgentError> {
        let mut skills = self.skill_folders()?;
        let exact = skills.iter().position(|skill| skill.name == name);
        let imported = || skills.iter().position(|skill| skill.name.replace('-', "_") == name);
        let loose =
            || skills.iter().position(|skill| as_identifier(&skill.name) == as_identifier(name));
        match exact.or_else(imported).or_else(loose) {
            Some(index) => Ok(skills.swap_remove(index)),
            None => Err(AgentError::Invalid(format!(
                "there is no skill named {:?}; there are: {}",
                clip(name, 100),
                clip(&Vec::from_iter(skills.into_iter().map(|skill| skill.name)).join(", "), 1000)
            ))),
        }
    }

    /// Returns the exact name of the skill that `name` stands for.
    pub fn skill_named(&self, name: &str) -> Result<String, AgentError> {
        Ok(self.skill_folder(name)?.name)
    }

    /// Lists a skill's files other than `SKILL.md`, without hidden files or links. Its scripts come
    /// first, so that they are still there when the list is cut.
    pub(super) fn skill_files(&self, skill: &SkillFolder) -> Result<Vec<String>, AgentError> {
        let mut paths = self.tree(&skill.path)?.files_in(&skill.path);
        paths.retain(|path| *path != skill.main_file);
        paths.sort_by_key(|path| !is_script(path));
        Ok(paths)
    }
}
