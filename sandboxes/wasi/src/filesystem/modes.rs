//! Lets the Python guest read and set permission bits, which `wasi:filesystem` lacks.

use toolcell_core::Workspace;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::blocking;
use super::handle::{Content, Handle};
use crate::bindings::toolcell::python::modes::{self, Failure};
use crate::guest_modes::Target;
use crate::state::State;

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
        self.modes.for_new_file = Some(file);
        self.modes.for_new_folder = Some(folder);
        Ok(())
    }
}
