//! Turns a folder and the user's rules into what a run is granted.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use toolcell_core::workspace::{Grant, Rules};
use toolcell_core::{PRIVATE_FOLDER_PREFIX, temporary_folders};
use toolcell_runtime::packages::{PackageSettings, importable_names};
use toolcell_runtime::{InputFiles, RunGrant};

use super::patterns::{self, Root};
use crate::{Backend, Error};

#[derive(Default)]
pub struct FolderRules {
    pub hide: Vec<String>,
    pub protect: Vec<String>,
    /// The patterns of `hide` and `protect` that are left out, instead of refused, if they can
    /// match nothing.
    pub excused_patterns: Vec<String>,
    /// The patterns of `hide` and `protect` that a config file sets for all runs. A run that turns
    /// out to have no workspace leaves them out.
    pub patterns_for_any_workspace: Vec<String>,
    pub allow_git_writes: bool,
    /// The files whose content the host will later trust, and which scripts may not even read.
    pub reserved: Vec<PathBuf>,
    /// The files whose content the host will later trust, and which scripts may read but not
    /// change.
    pub trusted: Vec<PathBuf>,
}

impl FolderRules {
    /// Returns the grant of a run that has no workspace, and so works in a private folder.
    pub fn private(&self, keeps_files: bool) -> Result<Grant, Error> {
        // Without a workspace no pattern can match, so this refuses them. If files are kept,
        // though, the patterns apply to the artifacts folder.
        if !keeps_files {
            self.patterns_for(&Root::None)?;
        }
        let mut workspace_grant =
            Grant::new(None, true, Rules::default().allow_git_writes(self.allow_git_writes));
        workspace_grant.keeps_private_files = keeps_files;
        Ok(workspace_grant)
    }

    pub fn remote(&self, folder: &str, writable: bool) -> Result<Grant, Error> {
        let (hide, protect) = self.patterns_for(&Root::Remote(folder))?;
        let mut workspace_grant = Grant::new(None, writable, self.compile(&hide, &protect)?);
        workspace_grant.remote_folder = Some(folder.to_owned());
        Ok(workspace_grant)
    }

    /// Returns `hide` and `protect` as patterns that are relative to `root`.
    fn patterns_for(&self, root: &Root<'_>) -> Result<(Vec<String>, Vec<String>), Error> {
        let resolve_all = |option: &str, given: &[String]| {
            let mut resolved = Vec::new();
            for pattern in given {
                match patterns::resolve(pattern, root) {
                    Ok(patterns) => resolved.extend(patterns),
                    Err(_) if self.excused_patterns.contains(pattern) => {}
                    Err(why) => {
                        let problem = format!("{option} {pattern:?} can match nothing: {why}");
                        return Err(Error::invalid(problem));
                    }
                }
            }
            Ok(resolved)
        };
        Ok((resolve_all("--hide", &self.hide)?, resolve_all("--protect", &self.protect)?))
    }

    fn compile(&self, hide: &[String], protect: &[String]) -> Result<Rules, Error> {
        let rules = Rules::default().hide(hide).and_then(|rules| rules.protect(protect));
        Ok(rules.map_err(Error::invalid)?.allow_git_writes(self.allow_git_writes))
    }

    /// Returns the grant of a folder on this machine. `role` names the folder in an error.
    pub fn grant(&self, role: &'static str, given: &Path, writable: bool) -> Result<Grant, Error> {
        let unusable = |cause| Error::Folder { role, path: given.to_owned(), cause };
        let folder = given.canonicalize().map_err(unusable)?;
        std::fs::read_dir(&folder).map_err(unusable)?;

        let (mut hide, mut protect) = self.patterns_for(&Root::Local(&folder))?;
        let mut temporaries = Vec::from(temporary_folders());
        temporaries.dedup();
        for temporary in temporaries.iter().flat_map(|path| paths_inside(&folder, path)) {
            // Other runs keep their private folders in the temporary folder, so those are hidden.
            hide.push(
                Path::new("/")
                    .join(temporary)
                    .join(format!("{PRIVATE_FOLDER_PREFIX}*"))
                    .display()
                    .to_string(),
            );
        }
        let trusted = self.trusted.iter().flat_map(|path| paths_inside(&folder, path));
        protect.extend(
            trusted.filter(|inside| !inside.is_empty()).map(|inside| literal_pattern(&inside)),
        );
        let mut rules = self.compile(&hide, &protect)?;
        for inside in self.reserved.iter().flat_map(|path| paths_inside(&folder, path)) {
            if !inside.is_empty() {
                rules = rules.reserve(&inside);
            } else if writable {
                return Err(unusable(io::Error::other("it is toolcell's own home or cache")));
            }
        }
        Ok(Grant::new(Some(folder), writable, rules))
    }
}

/// Returns, by name, the settings that must be the same for a run to be resumed. Limits and rules
/// may change.
pub fn summary(
    backend: &dyn Backend,
    grant: &RunGrant,
    rules: &FolderRules,
    env: &BTreeMap<String, String>,
    hosts: &[String],
) -> BTreeMap<String, String> {
    let workspace_grant = &grant.workspace;
    let folder = workspace_grant
        .folder
        .as_ref()
        .map(|folder| folder.display().to_string())
        .or(workspace_grant.remote_folder.clone());
    // The value's hash is cut so short that it cannot confirm a guess at a secret.
    let variable = |(name, value): (&String, &String)| {
        format!("{name}#{}", &blake3::hash(value.as_bytes()).to_hex()[..4])
    };
    let list = |items: &[String]| format!("{:?}", std::collections::BTreeSet::from_iter(items));
    let all = [
        ("the backend", backend.name().to_owned()),
        ("the script's host or image", grant.confinement.script.location.clone()),
        ("the terminal's host or image", grant.confinement.terminal.location.clone()),
        ("--unconfined", (!grant.confinement.terminal.is_isolated).to_string()),
        ("the workspace", folder.unwrap_or("private".into())),
        ("--write", workspace_grant.writable.to_string()),
        ("--dry-run", workspace_grant.is_dry_run.to_string()),
        ("--hide", format!("{:?}", rules.hide)),
        ("--protect", format!("{:?}", rules.protect)),
        ("--allow-git-writes", rules.allow_git_writes.to_string()),
        ("--network", grant.network.to_string()),
        ("--env", list(&Vec::from_iter(env.iter().map(variable)))),
        ("--allow-host", list(hosts)),
        ("the list of tools", format!("[{}]", grant.tools.summary())),
    ];
    all.map(|(name, value)| (name.to_owned(), value)).into()
}

/// Works like [`summary`], for the packages, files and variables that every sandbox starts with.
pub fn summary_of_inputs(
    packages: &PackageSettings,
    files: &InputFiles,
    inputs: &Map<String, Value>,
) -> [(String, String); 4] {
    let list = |items: Vec<String>| format!("{:?}", std::collections::BTreeSet::from_iter(items));
    let with_hash =
        |name: &str, content: &[u8]| format!("{name}#{}", &blake3::hash(content).to_hex()[..8]);
    let local = packages.local.iter().flat_map(|folder| importable_names(folder.path()));
    let variables =
        inputs.iter().map(|(name, value)| with_hash(name, value.to_string().as_bytes()));
    [
        ("--package", list(local.collect())),
        (
            "--with",
            list(packages.with.iter().map(|requirement| requirement.text.clone()).collect()),
        ),
        ("--file", list(files.0.iter().map(|(name, content)| with_hash(name, content)).collect())),
        ("--var", list(variables.collect())),
    ]
    .map(|(name, value)| (name.to_owned(), value))
}

/// Returns an anchored pattern that matches exactly this path.
pub fn literal_pattern(path: &str) -> String {
    let mut pattern = String::from("/");
    for character in path.chars() {
        if "\\*?[]{} ".contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern
}

/// Returns each relative path by which `path` lies in, or passes through, `folder`. Each link on
/// the way counts, since replacing it would redirect the path. The path need not exist yet.
pub fn paths_inside(folder: &Path, path: &Path) -> Vec<String> {
    let path = std::path::absolute(path).unwrap_or_default();
    (path.ancestors())
        .filter_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)))
        .filter_map(|way| Some(way.strip_prefix(folder).ok()?.to_string_lossy().into_owned()))
        .filter(|inside| !inside.split('/').any(|name| name == ".."))
        .collect()
}
