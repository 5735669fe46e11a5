//! A plan's mounts, for a container engine to make.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::time::{Duration, SystemTime};

use toolcell_core::PrivateFolder;
use toolcell_core::workspace::{SCRATCH_PATH, WORKSPACE_PATH};
use toolcell_core::{BackendError, private_folder};

use crate::Plan;
use crate::workspace::masks::{Mask, MaskKind};

pub struct Bind {
    pub source: String,
    pub target: String,
    pub writable: bool,
}

/// Keep it for as long as the container lives.
pub struct Binds {
    pub binds: Vec<Bind>,
    /// Holds a file and a folder that nobody may read, and the replacements of git's files.
    stand_ins: Option<PrivateFolder>,
}

impl Binds {
    pub fn of(plan: &Plan) -> Result<Self, BackendError> {
        let mut binds = Self { binds: Vec::new(), stand_ins: None };
        if let Some(scratch) = &plan.scratch {
            binds.add(scratch.clone(), SCRATCH_PATH.into(), true);
        }
        let Some(folder) = &plan.source else { return Ok(binds) };
        if plan.layer.is_none() {
            binds.add(folder.clone(), WORKSPACE_PATH.into(), plan.writable || plan.copy.is_some());
        }
        for mask in plan.masks.iter().filter(|_| plan.copy.is_none()) {
            let source = match mask.kind {
                MaskKind::HiddenFile => binds.stand_in("file")?,
                MaskKind::HiddenFolder => binds.stand_in("folder")?,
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
        let path = self.stand_in(&self.binds.len().to_string())?;
        let write = || -> io::Result<()> {
            let mut file = File::create_new(&path)?;
            file.write_all(&mask.content)?;
            file.set_permissions(Permissions::from_mode(0o444))?;
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(mask.modified))
        };
        write().map_err(BackendError::while_trying(format!("replace {}", mask.path)))?;
        Ok(path)
    }

    fn stand_in(&mut self, name: &str) -> Result<String, BackendError> {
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
        let folder = self.stand_ins.take().map_or_else(make, Ok);
        let folder =
            self.stand_ins.insert(folder.map_err(BackendError::while_trying("make a folder"))?);
        Ok(folder.path().join(name).display().to_string())
    }
}
