//! Provides the temporary folder, the cell and the assertions that the tests of this suite share.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;
use toolcell::{Cell, CellBuilder};

/// Returns the cache that all tests share, so that the guest is compiled once.
pub fn cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub fn cell() -> CellBuilder {
    Cell::builder().home(cache().with_file_name("home")).cache(cache()).single_run(true)
}

/// A temporary folder that is a command's current directory, and holds toolcell's home in `home`.
pub struct TestFolder(TempDir);

/// The exit code and output of a command that has ended.
pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }
}

impl TestFolder {
    /// Creates a folder whose config has the tools and rules of `bank.toml`.
    pub fn bank() -> Self {
        let folder = Self::new();
        folder.write("home/config.toml", include_str!("bank.toml"));
        folder
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn toolcell(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_toolcell"));
        command.args(arguments).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env("TOOLCELL_HOME", self.path("home")).env("TOOLCELL_CACHE", cache());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        finish(&mut self.toolcell(arguments))
    }
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    Finished {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
