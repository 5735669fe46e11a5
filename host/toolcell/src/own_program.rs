//! Finds the `toolcell` command that is running, so that it can be started again.

use std::io;
use std::path::{Path, PathBuf};

/// Returns the command's absolute path.
pub fn own_program() -> io::Result<PathBuf> {
    let program = std::env::current_exe()?;
    if !is_python(&program) {
        return Ok(program);
    }
    // The command of the Python package is a script, which is its interpreter's first argument.
    match std::env::args_os().nth(1).map(PathBuf::from).filter(|path| path.is_file()) {
        Some(script) => std::path::absolute(script),
        None => Err(io::Error::other("run this with the toolcell command itself")),
    }
}

fn is_python(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default();
    name.to_string_lossy().to_lowercase().starts_with("python")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_is_known_by_its_name_on_linux_and_in_a_macos_framework() {
        assert!(is_python(Path::new("/usr/bin/python3.11")));
        assert!(is_python(Path::new("/Library/Frameworks/Python.app/Contents/MacOS/Python")));
        assert!(!is_python(Path::new("/opt/python/bin/toolcell")));
    }
}
