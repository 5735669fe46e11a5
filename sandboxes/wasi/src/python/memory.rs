//! Reads and writes the guest's memory. An address outside it is a trap.

use wasmtime::{StoreContextMut, format_err};
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;
use wasmtime_wasi::p2::{FsError, FsResult};

use super::PythonState;

/// No path, nor any other text that the guest passes as a name, may be longer than this.
const MAX_NAME_BYTES: u32 = 64 << 10;

pub struct GuestMemory<'a>(&'a mut [u8]);

/// Borrows a guest's memory and its state together.
pub fn split<'a>(
    store: impl Into<StoreContextMut<'a, PythonState>>,
) -> wasmtime::Result<(GuestMemory<'a>, &'a mut PythonState)> {
    let store = store.into();
    let memory = store.data().interface.memory.ok_or_else(|| format_err!("there is no memory"))?;
    let (bytes, state) = memory.data_and_store_mut(store);
    Ok((GuestMemory(bytes), state))
}

impl GuestMemory<'_> {
    pub fn bytes(&mut self, address: u32, length: u32) -> FsResult<&mut [u8]> {
        let start = address as usize;
        let found = self.0.get_mut(start..start + length as usize);
        found.ok_or_else(|| FsError::trap(format_err!("the guest passed an address that it lacks")))
    }

    pub fn name(&mut self, address: u32, length: u32) -> FsResult<&str> {
        if length > MAX_NAME_BYTES {
            return Err(ErrorCode::NameTooLong.into());
        }
        str::from_utf8(self.bytes(address, length)?)
            .map_err(|_| ErrorCode::IllegalByteSequence.into())
    }

    pub fn read<const N: usize>(&mut self, address: u32) -> FsResult<[u8; N]> {
        Ok((&*self.bytes(address, N as u32)?).try_into().expect("it has N bytes"))
    }

    pub fn write(&mut self, address: u32, bytes: &[u8]) -> FsResult<()> {
        self.bytes(address, bytes.len() as u32)?.copy_from_slice(bytes);
        Ok(())
    }
}
