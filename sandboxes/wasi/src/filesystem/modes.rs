//! Lets the Python guest read and set permission bits, which `wasi:filesystem` lacks.

use toolcell_core::{Metadata, Workspace};
use wasmtime::component::Resource;
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::blocking;
use super::handle::{Content, Handle};
use crate::bindings::toolcell::python::modes::{self, Failure};
use crate::state::State;

const DEVICE_MODE: u32 = 0o666;

#[derive(Default)]
pub struct GuestModes {
    /// What the guest's latest `stat` found, unless that was a device.
    latest_file: Option<Target>,
    latest_mode: Option<u32>,
    /// These two stay unset for a guest that knows no modes.
    pub for_new_file: Option<u32>,
    pub for_new_folder: Option<u32>,
}

pub enum Target {
    Path(String),
    /// The key of a descriptor in the guest's table. A handle would keep its file open.
    Descriptor(u32),
}

impl GuestModes {
    /// `found` is `None` for a device.
    pub fn note_stat(&mut self, target: Target, found: Option<&Metadata>) {
        self.latest_file = found.map(|_| target);
        self.latest_mode = Some(found.map_or(DEVICE_MODE, |found| found.mode));
    }
}

impl State {
    async fn set_mode(&mut self, target: Target, mode: u32) -> FsResult<()> {
        let path = match target {
            Target::Path(path) => path,
            Target::Descriptor(key) => match self.handle(&Resource::new_borrow(key))?.clone() {
                Handle::Folder(path) => path,
                Handle::Bytes(Content::File(file, _)) => {
                    let own = file.clone();
                    let outcome = blocking::on_thread(move || own.set_mode(mode)).await;
                    self.workspace.note_narrowed_mode(file.path(), mode, self.report("", outcome)?);
                    return Ok(());
                }
                _ => return Ok(()),
            },
        };
        let own_path = path.clone();
        let work = move |workspace: &Workspace| workspace.set_mode(&own_path, mode);
        let outcome = blocking::change(&self.workspace, work).await;
        self.report(&path, outcome)
    }
}

impl modes::Host for State {
    fn take(&mut self) -> wasmtime::Result<Option<u32>> {
        Ok(self.modes.latest_mode.take())
    }

    async fn change(&mut self, mode: u32) -> wasmtime::Result<Option<Failure>> {
        let Some(target) = self.modes.latest_file.take() else { return Ok(None) };
        let Err(error) = self.set_mode(target, mode).await else { return Ok(None) };
        Ok(Some(match error.downcast()? {
            ErrorCode::Access | ErrorCode::NotPermitted | ErrorCode::BadDescriptor => {
                Failure::Denied
            }
            ErrorCode::ReadOnly => Failure::ReadOnly,
            _ => Failure::Other,
        }))
    }

    fn set_for_new(&mut self, file: u32, folder: u32) -> wasmtime::Result<()> {
        (self.modes.for_new_file, self.modes.for_new_folder) = (Some(file), Some(folder));
        Ok(())
    }
}
