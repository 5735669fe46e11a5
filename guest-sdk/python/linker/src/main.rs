//! Does a dynamic loader's work ahead of time, for the Python guest's recipe.
//!
//! The input is a statically linked C library and shared libraries in the `dylink.0` convention.
//! Each library gets a fixed place in memory and in the function table, so every address becomes a
//! constant and every call within a bundle becomes direct. The output is one module for each
//! bundle. The first bundle owns the table, and the host adds the others to a live sandbox.
//!
//! Usage: `toolcell-guest-linker [--keep-names] FOLDER (--bundle NAME LIBRARY...)...`
//!
//! For each Python extension module it prints `LIBRARY BUNDLE SLOT`. The function in that slot of
//! the table sets the library up, and returns the address of its `PyInit_` function.

mod bundle;
mod globals;
mod library;
mod program;
mod recursion;
mod symbols;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::library::Library;
use crate::program::Program;

fn main() -> Result<()> {
    let mut arguments = Vec::from_iter(std::env::args().skip(1));
    let keeps_names = arguments.extract_if(.., |word| word == "--keep-names").count() > 0;
    let mut groups = arguments.split(|word| word == "--bundle");
    let folder = groups.next().and_then(<[_]>::first).context("no output folder was given")?;

    let mut bundles = Vec::new();
    let mut files = Vec::new();
    for group in groups {
        let (name, paths) = group.split_first().context("a bundle has no name")?;
        for path in paths {
            let bytes = fs::read(path).with_context(|| format!("cannot read {path}"))?;
            files.push((path, bundles.len(), bytes));
        }
        bundles.push(name.as_str());
    }
    let libraries = files.iter().map(|(path, bundle, bytes)| {
        Library::parse(path, *bundle, bytes).with_context(|| format!("cannot parse {path}"))
    });
    let program = Program::link(bundles, libraries.collect::<Result<_>>()?)?;

    for (index, name) in program.bundles.iter().enumerate() {
        let module = bundle::encode(&program, index, keeps_names)?;
        fs::write(Path::new(folder).join(name).with_extension("wasm"), module)?;
    }
    for (library, slot) in &program.opener_slots {
        let library = &program.libraries[*library];
        println!("{} {} {slot}", library.path, program.bundles[library.bundle]);
    }
    Ok(())
}
