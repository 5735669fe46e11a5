//! A folder of packages in the cache. It is filled under another name, and never changes afterwards.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use toolcell_core::PythonInfo;
use toolcell_core::workspace::Packages;

use super::{PackageSettings, normalise};

/// A folder that is being filled.
pub struct Draft {
    folder: TempDir,
    target: PathBuf,
}

impl PackageSettings {
    /// Returns where the folder for these requirements is, or will be. This call blocks.
    pub(crate) fn folder_for(
        &self,
        requirements: &[String],
        python: &PythonInfo,
    ) -> io::Result<PathBuf> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(format!("{requirements:?} {python:?}").as_bytes());
        if let Some(local) = &self.local {
            for path in files_below(local.path())? {
                hasher.update(format!("{path:?}").as_bytes());
                hasher.update(blake3::hash(&fs::read(local.path().join(path))?).as_bytes());
            }
        }
        Ok(self.cache.join(&hasher.finalize().to_hex()[..32]))
    }

    /// Starts a folder with the user's own packages in it. This call blocks.
    pub(crate) fn draft(&self, target: PathBuf) -> io::Result<Draft> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.cache)?;
        let folder = tempfile::Builder::new().prefix("draft-").tempdir_in(&self.cache)?;
        if let Some(local) = &self.local {
            for path in files_below(local.path())? {
                let copy = folder.path().join(&path);
                fs::create_dir_all(copy.parent().unwrap_or(folder.path()))?;
                fs::copy(local.path().join(path), copy)?;
            }
        }
        Ok(Draft { folder, target })
    }
}

impl Draft {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Gives the folder its name. This call blocks.
    pub fn finish(self) -> io::Result<()> {
        // A container runs as another user, who must be able to read the packages.
        for path in files_below(self.path())? {
            for (depth, part) in path.ancestors().enumerate() {
                let mode = if depth == 0 { 0o644 } else { 0o755 };
                let part = self.path().join(part);
                let kept = part.metadata()?.permissions().mode() & 0o111;
                fs::set_permissions(part, Permissions::from_mode(mode | kept))?;
            }
        }
        // The rename fails if another process has just made the same folder, which is as good.
        let renamed = fs::rename(self.path(), &self.target);
        if self.target.exists() { Ok(()) } else { renamed }
    }
}

/// Returns the regular files below a folder, as sorted relative paths.
fn files_below(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            match entry.file_type()? {
                kind if kind.is_dir() => folders.push(folder.join(entry.file_name())),
                kind if kind.is_file() => files.push(folder.join(entry.file_name())),
                _ => {}
            }
        }
    }
    files.sort();
    Ok(files)
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

/// Returns the names that a script can import from a folder, in order.
pub fn importable_names(folder: &Path) -> Vec<String> {
    let mut names =
        Vec::from_iter(names_in(folder).map(|name| name.trim_end_matches(".py").into()));
    names.retain(|name: &String| {
        !name.contains(['.', '-']) && !name.starts_with('_') && name != "bin"
    });
    names.sort();
    names
}

/// Returns the version of each distribution in a folder, by its normalised name.
pub fn installed_in(folder: &Path) -> BTreeMap<String, String> {
    let parse = |entry: String| {
        let (name, version) = entry.strip_suffix(".dist-info")?.split_once('-')?;
        Some((normalise(name), version.to_owned()))
    };
    names_in(folder).filter_map(parse).collect()
}

pub fn describe(folder: PathBuf) -> Packages {
    Packages { names: importable_names(&folder), folder }
}
