//! Finds a Python on this machine, and the files that decide what it runs.

use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct InstalledPython(PathBuf);

impl InstalledPython {
    /// `python` is an executable, a name on the `PATH`, or a virtualenv. One that does not exist is
    /// kept as it was given, for the error of running it.
    pub fn find(python: &Path) -> Self {
        let in_environment = python.join("bin/python");
        let python = if in_environment.is_file() { &in_environment } else { python };
        let found = which::which(python).unwrap_or_else(|_| python.to_owned());
        Self(if found.exists() { std::path::absolute(&found).unwrap_or(found) } else { found })
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns the paths of the code that it runs outside any sandbox. A script must not be able to
    /// change them.
    pub fn trusted_paths(&self) -> Vec<PathBuf> {
        let executables = [Some(self.0.clone()), self.0.canonicalize().ok()];
        let mut paths = Vec::new();
        for folder in executables.iter().flatten().filter_map(|path| path.parent()) {
            let prefix = folder.parent().unwrap_or(folder);
            paths.extend(["lib", "lib64", "pyvenv.cfg"].map(|name| prefix.join(name)));
            paths.push(folder.to_owned());
        }
        paths.retain(|path| path.exists());
        paths
    }
}
