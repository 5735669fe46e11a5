//! Links a guest's imports: WASI with our own files, standard streams and randomness in place of
//! wasmtime's, and toolcell's own interfaces.

use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};
use wasmtime_wasi::p2::bindings::{cli, filesystem, random};

use crate::bindings::toolcell::guest::host;
use crate::bindings::toolcell::python::modes;
use crate::state::State;

pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<State>> {
    type HasState = HasSelf<State>;
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    let replacing = linker.allow_shadowing(true);
    filesystem::types::add_to_linker::<_, HasState>(replacing, |state| state)?;
    filesystem::preopens::add_to_linker::<_, HasState>(replacing, |state| state)?;
    cli::stdin::add_to_linker::<_, HasState>(replacing, |state| state)?;
    cli::stdout::add_to_linker::<_, HasState>(replacing, |state| state)?;
    cli::stderr::add_to_linker::<_, HasState>(replacing, |state| state)?;
    random::random::add_to_linker::<_, HasState>(replacing, |state| state)?;
    random::insecure::add_to_linker::<_, HasState>(replacing, |state| state)?;
    random::insecure_seed::add_to_linker::<_, HasState>(replacing, |state| state)?;
    host::add_to_linker::<_, HasState>(&mut linker, |state| state)?;
    modes::add_to_linker::<_, HasState>(&mut linker, |state| state)?;
    Ok(linker)
}
