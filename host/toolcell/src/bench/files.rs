//! What a change, a dry run and an undo cost in a small workspace and a large one.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::cases::Cases;
use super::measure::{Case, Group, Work};
use crate::backends::BackendKind;
use crate::{Cell, Error, Script};

const FILES_PER_FOLDER: usize = 100;

/// Returns a script that appends a line to this many files.
pub fn edit(files: usize) -> Script {
    Script::new(include_str!("edit.py")).args([files.to_string()])
}

impl Cases<'_> {
    fn workspace(&self, files: usize) -> std::io::Result<PathBuf> {
        let workspace = self.scratch.join(files.to_string());
        if workspace.exists() {
            return Ok(workspace);
        }
        for number in 0..files {
            let folder = workspace.join((number / FILES_PER_FOLDER).to_string());
            fs::create_dir_all(&folder)?;
            fs::write(
                folder.join(format!("{}.txt", number % FILES_PER_FOLDER)),
                format!("line {number}\n").repeat(50),
            )?;
        }
        Ok(workspace)
    }

    pub async fn files(&self, backend: &'static BackendKind) -> Result<Group, Error> {
        let cell = |files| -> Result<Cell, Error> {
            let choice = self.config.choose(backend)?.never_pull(true);
            let builder = Cell::builder().home(self.home()).backend(choice).single_run(true);
            builder.workspace(self.workspace(files)?).writable(true).build()
        };
        let small = cell(100)?;
        let large = cell(50_000)?;
        small.probe().await?;
        let edit =
            |cell: &Cell, files, is_dry_run| Work::Edit { cell: cell.clone(), files, is_dry_run };
        let case = |name, work| Case::new(format!("{}: {name}", backend.name), work);
        let cases = vec![
            case("edit 10 of 100 files", edit(&small, 10, false)),
            case("undo that", Work::Undo(small, 10)),
            case("edit 10 of 50,000", edit(&large, 10, false)),
            case("undo that", Work::Undo(large.clone(), 10)),
            case("the same as a dry run", edit(&large, 10, true)),
            case("edit 1,000 of 50,000", edit(&large, 1000, false)),
            case("undo that", Work::Undo(large, 1000)),
        ];
        Ok(Group { cases, max_rounds: 5, pause: Duration::from_millis(100) })
    }
}
