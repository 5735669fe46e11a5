//! Turns a folder and the user's rules into what a run is granted.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use toolcell_core::PRIVATE_FOLDER_PREFIX;
use toolcell_core::workspace::{Grant, Rules};

use toolcell_runtime::RunGrant;

use super::patterns::{self, Root};
use crate::{Backend, Error};

#[derive(Default)]
pub struct FolderRules {
    pub hide: Vec<String>,
    pub protect: Vec<String>,
    /// Those of `hide` and `protect` that are left out, and not refused, if they can match nothing.
    pub excused_patterns: Vec<String>,
    /// Those of `hide` and `protect` that a config file has for all runs. A run that turns out to
    /// have no workspace leaves them out.
    pub patterns_for_any_workspace: Vec<String>,
    pub allow_git_writes: bool,
    /// Files whose content the host will later trust.
    pub reserved: Vec<PathBuf>,
    /// The same, where a script may read them.
    pub trusted: Vec<PathBuf>,
}

impl FolderRules {
    pub fn private(&self, keeps_files: bool) -> Result<Grant, Error> {
        // The patterns also apply to the folder that keeps its files.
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

    /// `hide` and `protect`, as patterns that are relative to `root`.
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

    pub fn grant(&self, role: &'static str, given: &Path, writable: bool) -> Result<Grant, Error> {
        let unusable = |cause| Error::Folder { role, path: given.to_owned(), cause };
        let folder = given.canonicalize().map_err(unusable)?;
        std::fs::read_dir(&folder).map_err(unusable)?;

        let (mut hide, mut protect) = self.patterns_for(&Root::Local(&folder))?;
        for temporary in ways_in(&folder, &std::env::temp_dir()) {
            // Other runs keep their private files there.
            hide.push(
                Path::new("/")
                    .join(temporary)
                    .join(format!("{PRIVATE_FOLDER_PREFIX}*"))
                    .display()
                    .to_string(),
            );
        }
        let trusted = self.trusted.iter().flat_map(|path| ways_in(&folder, path));
        protect
            .extend(trusted.filter(|inside| !inside.is_empty()).map(|inside| literally(&inside)));
        let mut rules = self.compile(&hide, &protect)?;
        for inside in self.reserved.iter().flat_map(|path| ways_in(&folder, path)) {
            if !inside.is_empty() {
                rules = rules.reserve(&inside);
            } else if writable {
                return Err(unusable(io::Error::other("it is toolcell's own home or cache")));
            }
        }
        Ok(Grant::new(Some(folder), writable, rules))
    }
}

/// By name, what must be the same for a run to be resumed. Limits and rules may change.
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
        .map(|it| it.display().to_string())
        .or(workspace_grant.remote_folder.clone());
    // Too short to confirm a guess at a secret.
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
        ("--package", list(workspace_grant.packages.as_ref().map_or(&[], |it| &it.names))),
        ("the list of tools", format!("[{}]", grant.tools.summary())),
    ];
    all.map(|(name, value)| (name.to_owned(), value)).into()
}

/// A pattern for this one path.
pub fn literally(path: &str) -> String {
    let escaped = |c: char| "\\*?[]{} ".contains(c).then_some('\\').into_iter().chain([c]);
    "/".chars().chain(path.chars().flat_map(escaped)).collect()
}

/// The names under which `path` is, or passes, inside `folder`. Each link on the way counts, since
/// replacing it would redirect the path. The path need not exist yet.
pub fn ways_in(folder: &Path, path: &Path) -> Vec<String> {
    let path = std::path::absolute(path).unwrap_or_default();
    (path.ancestors())
        .filter_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)))
        .filter_map(|way| Some(way.strip_prefix(folder).ok()?.to_string_lossy().into_owned()))
        .filter(|inside| !inside.split('/').any(|name| name == ".."))
        .collect()
}
