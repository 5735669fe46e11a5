//! Turns a plan into the bind mounts that a container engine must make.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::time::{Duration, SystemTime};

use toolcell_core::PrivateFolder;
use toolcell_core::workspace::{DATA_PATH, PACKAGES_PATH, SCRATCH_PATH, WORKSPACE_PATH};
use toolcell_core::{BackendError, private_folder};

use crate::Plan;
use crate::workspace::masks::{Mask, MaskKind};

pub struct Bind {
    pub source: String,
    pub target: String,
    pub writable: bool,
}

/// A container's bind mounts. Keep this value while the container lives, since it owns the files
/// that the masks mount.
pub struct Binds {
    pub binds: Vec<Bind>,
    /// A folder with an unreadable file, an unreadable folder, and the replacements of git's files.
    placeholders: Option<PrivateFolder>,
}

impl Binds {
    pub fn of(plan: &Plan) -> Result<Self, BackendError> {
        let mut binds = Self { binds: Vec::new(), placeholders: None };
        if let Some(scratch) = &plan.scratch {
            binds.add(scratch.clone(), SCRATCH_PATH.into(), true);
        }
        if let Some(data) = &plan.data {
            binds.add(data.clone(), DATA_PATH.into(), true);
        }
        if let Some(packages) = &plan.packages {
            binds.add(packages.clone(), PACKAGES_PATH.into(), false);
        }
        let Some(folder) = &plan.source else { return Ok(binds) };
        if plan.layer.is_none() {
            binds.add(folder.clone(), WORKSPACE_PATH.into(), plan.writable || plan.copy.is_some());
        }
        for mask in plan.masks.iter().filter(|_| plan.copy.is_none()) {
            let source = match mask.kind {
                MaskKind::HiddenFile => binds.placeholder("file")?,
                MaskKind::HiddenFolder => binds.placeholder("folder")?,
                MaskKind::Replaced => binds.replacement(mask)?,
                MaskKind::ReadOnly | MaskKind::Pinned => format!("{folder}/{}", mask.path),
            };
            binds.add(
                source,
                format!("{WORKSPACE_PATH}/{}", mask.path),
                mask.kind == MaskKind::Pinned,
            );
        }
        Ok(binds)
    }

    fn add(&mut self, source: String, target: String, writable: bool) {
        self.binds.push(Bind { source, target, writable });
    }

    fn replacement(&mut self, mask: &Mask) -> Result<String, BackendError> {
        let path = self.placeholder(&self.binds.len().to_string())?;
        let write = || -> io::Result<()> {
            let mut file = File::create_new(&path)?;
            file.write_all(&mask.content)?;
            file.set_permissions(Permissions::from_mode(0o444))?;
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(mask.modified))
        };
        write().map_err(BackendError::while_trying(format!("replace {}", mask.path)))?;
        Ok(path)
    }

    fn placeholder(&mut self, name: &str) -> Result<String, BackendError> {
        let make = || {
            let folder = private_folder()?;
            DirBuilder::new().mode(0o000).create(folder.path().join("folder"))?;
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o000)
                .open(folder.path().join("file"))?;
            io::Result::Ok(folder)
        };
        let folder = self.placeholders.take().map_or_else(make, Ok);
        let folder =
            self.placeholders.insert(folder.map_err(BackendError::while_trying("make a folder"))?);
        Ok(folder.path().join(name).display().to_string())
    }
}
