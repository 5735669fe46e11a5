//! Python packages that are asked for by name, and the cache that holds them.
//!
//! No code of a package may ever run on the host. uv is told to take only wheels, which it merely
//! unpacks, and bytecode is compiled inside a sandbox.

mod folder;
mod requirement;
mod resolver;
mod script_metadata;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use toolcell_core::workspace::Packages;
use toolcell_core::{PrivateFolder, Progress, PythonInfo};

pub use self::folder::{Draft, describe, importable_names, installed_in};
pub use self::requirement::{Requirement, normalise};
pub use self::script_metadata::ScriptMetadata;

/// The folder of toolcell's cache that holds packages, and the programs that it has installed. Its
/// name changes whenever the layout inside does.
pub const CACHE_FOLDER: &str = "packages-v1";

type Prepared = Arc<OnceCell<Option<Arc<Packages>>>>;

/// The packages that a host gives its scripts, and those that they may ask for.
#[derive(Default)]
pub struct PackageSettings {
    /// Every script gets these.
    pub with: Vec<Requirement>,
    /// The normalised names that a script may ask for. A `*` at the end of one stands for any text.
    pub allowed: Vec<String>,
    /// The unpacked wheels and folders that the user has given by their paths.
    pub local: Option<PrivateFolder>,
    pub cache: PathBuf,
    pub progress: Option<Progress>,
    pub(crate) python: OnceCell<PythonInfo>,
    /// The folder for each set of a script's own requirements.
    prepared: Mutex<HashMap<Vec<String>, Prepared>>,
}

impl PackageSettings {
    pub fn new(cache: PathBuf) -> Self {
        Self { cache, ..Self::default() }
    }

    pub(crate) fn allows(&self, requirement: &Requirement) -> bool {
        self.allowed.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => requirement.name.starts_with(start),
            None => requirement.name == *pattern,
        })
    }

    /// Returns the place for the folder of these requirements, so that runs which need it at the
    /// same time prepare it once.
    pub(crate) fn prepared(&self, requirements: &[String]) -> Prepared {
        self.prepared.lock().entry(requirements.to_vec()).or_default().clone()
    }
}
