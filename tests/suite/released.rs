//! Tests what users stored with each release, and the programs that they wrote for it.
//! `tests/released/README.md` describes the files.

#[path = "../released/0.1.0/programs/rust_library.rs"]
mod rust_library_0_1_0;
mod snapshots;
mod stored;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::{TestFolder, cache, finish, repository};

/// Returns the folder of each release.
fn releases() -> Vec<PathBuf> {
    let entries = repository().join("tests/released").read_dir().unwrap();
    let mut releases = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    releases.retain(|path| path.join("stored").is_dir());
    assert!(!releases.is_empty());
    releases
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn the_shell_program_works() {
    for release in releases() {
        let folder = TestFolder::new();
        let binaries = Path::new(env!("CARGO_BIN_EXE_toolcell")).parent().unwrap();
        let ran = finish(
            Command::new("sh")
                .arg(release.join("programs/command_line.sh"))
                .current_dir(folder.path(""))
                .env_clear()
                .env("PATH", format!("{}:/usr/bin:/bin", binaries.display()))
                .env("TOOLCELL_HOME", folder.path("home"))
                .env("TOOLCELL_CACHE", cache()),
        );
        assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
        assert!(ran.stdout.ends_with("the command line works\n"));
    }
}

#[tokio::test]
async fn the_rust_programs_work() {
    let folder = TestFolder::new();
    rust_library_0_1_0::use_a_cell(&folder.path(""), &cache()).await.unwrap();
    rust_library_0_1_0::use_a_backend(&folder.path("other-home")).await.unwrap();
}
