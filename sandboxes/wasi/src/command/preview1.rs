//! Turns a preview 1 module into a component, so that it reaches files through the same layer as
//! other guests.

use std::error::Error;

use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
};
use wasmparser::{Parser, Payload};
use wasmtime::component::Linker;
use wasmtime_wasi::I32Exit;
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

use crate::component::ComponentState;

/// The encoded import of `proc_exit`. The adapter would keep only success or failure of an exit
/// code, so this import is replaced by [`OWN_EXIT`].
const WASI_EXIT: &[u8; 33] = b"\x16wasi_snapshot_preview1\x09proc_exit";
/// The import that the host serves itself. It is as long as [`WASI_EXIT`], so nothing else in the
/// module moves.
const OWN_EXIT: &[u8; 33] = b"\x16toolcell:preview1/exit\x09proc-exit";

pub fn add_to_linker(linker: &mut Linker<ComponentState>) -> wasmtime::Result<()> {
    let exit = |_: wasmtime::StoreContextMut<'_, ComponentState>, (code,): (u32,)| {
        Err::<(), _>(I32Exit(code as i32).into())
    };
    linker.instance("toolcell:preview1/exit")?.func_wrap("proc-exit", exit)
}

pub fn adapt(mut module: Vec<u8>) -> Result<Vec<u8>, Box<dyn Error>> {
    let imports = Parser::new(0).parse_all(&module).find_map(|payload| match payload {
        Ok(Payload::ImportSection(section)) => Some(section.range()),
        _ => None,
    });
    let imports = &mut module[imports.unwrap_or_default()];
    if let Some(start) = imports.array_windows().position(|bytes| bytes == WASI_EXIT) {
        imports[start..][..OWN_EXIT.len()].copy_from_slice(OWN_EXIT);
    }
    let mut resolve = Resolve::default();
    let package = resolve.push_str("exit.wit", include_str!("exit.wit"))?;
    embed_component_metadata(
        &mut module,
        &resolve,
        resolve.select_world(&[package], None)?,
        StringEncoding::UTF8,
    )?;
    let encoder = ComponentEncoder::default().module(&module)?;
    Ok(encoder
        .adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER)?
        .encode()?)
}
