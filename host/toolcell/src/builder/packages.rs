//! Gathers pure-Python packages into one private folder, for the WASI guest to import from.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use toolcell_core::{PrivateFolder, private_folder};

use crate::Error;

const MAX_WHEEL_BYTES: u128 = 512 << 20;
const MAX_FILES: usize = 50_000;

pub fn gather(sources: &[PathBuf]) -> Result<PrivateFolder, Error> {
    let unusable =
        |path: &Path, cause| Error::Folder { role: "package", path: path.to_owned(), cause };
    let folder = private_folder().map_err(|cause| unusable(&std::env::temp_dir(), cause))?;
    for source in sources {
        add(source, folder.path()).map_err(|cause| unusable(source, cause))?;
    }
    Ok(folder)
}

fn add(source: &Path, target: &Path) -> io::Result<()> {
    let is_only_a_name =
        !source.exists() && source.components().count() == 1 && source.extension().is_none();
    if is_only_a_name {
        return Err(io::Error::other(
            "there is no such folder; to install a package by name, use --with",
        ));
    }
    let source = source.canonicalize()?;
    let name = source.file_name().unwrap_or_default();
    if source.is_dir() {
        // The folder is either a package itself, or holds packages as `pip install --target` leaves
        // them, or holds wheels.
        let is_package = source.join("__init__.py").exists();
        for entry in fs::read_dir(&source)?.filter(|_| !is_package) {
            let path = entry?.path();
            if is_wheel(&path) {
                add(&path, target)?;
            }
        }
        return copy(&source, &if is_package { target.join(name) } else { target.to_owned() });
    }
    if !is_wheel(&source) {
        return Err(io::Error::other("it is neither a wheel nor a folder"));
    }
    let mut wheel = zip::ZipArchive::new(File::open(&source)?)?;
    if !name.to_string_lossy().contains("-none-any") {
        return Err(io::Error::other(
            "it has compiled code, which needs --backend local or docker",
        ));
    }
    if wheel.len() > MAX_FILES
        || wheel.decompressed_size().is_some_and(|size| size > MAX_WHEEL_BYTES)
    {
        return Err(io::Error::other(format!(
            "it unpacks to more than 512 MiB or {MAX_FILES} files"
        )));
    }
    Ok(wheel.extract(target)?)
}

fn is_wheel(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "whl")
}

/// Copies a folder, leaving out links, hidden files, wheels and bytecode.
fn copy(source: &Path, target: &Path) -> io::Result<()> {
    let mut walk = ignore::WalkBuilder::new(source);
    walk.standard_filters(false)
        .hidden(true)
        .filter_entry(|entry| entry.file_name() != "__pycache__" && !is_wheel(entry.path()));
    for (count, entry) in walk.build().enumerate() {
        if count > MAX_FILES {
            return Err(io::Error::other(format!("it has more than {MAX_FILES} files")));
        }
        let entry = entry.map_err(io::Error::other)?;
        let copy = target.join(entry.path().strip_prefix(source).map_err(io::Error::other)?);
        match entry.file_type() {
            Some(kind) if kind.is_dir() => fs::create_dir_all(copy)?,
            Some(kind) if kind.is_file() => _ = fs::copy(entry.path(), copy)?,
            _ => {}
        }
    }
    Ok(())
}
