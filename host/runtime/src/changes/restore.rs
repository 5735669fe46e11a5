//! Makes paths what their images say.

use std::io;

use futures::executor::block_on;
use toolcell_core::{FileError, FileResult, Workspace};

use super::images;
use crate::journal::{Image, Recorder};

/// `wanted` is sorted by path. Returns what could not be done, by path. It blocks.
pub fn restore(
    workspace: &Workspace,
    wanted: &[(String, Image)],
    run: &Recorder,
) -> Vec<(String, FileError)> {
    let mut problems = Vec::new();
    let mut attempt = |path: &str, done: FileResult<()>| {
        problems.extend(done.err().map(|error| (path.to_owned(), error)));
    };
    let mut steps = Vec::new();
    for (path, image) in wanted {
        match images::at(workspace, path) {
            Ok(now) if images::are_alike(&now, image) => {}
            Ok(now) => {
                // What it holds may have to change too.
                if let Image::Folder { mode } = now {
                    attempt(path, workspace.set_mode(path, mode | 0o700));
                }
                steps.push((path.as_str(), now, image));
            }
            Err(error) => attempt(path, Err(error.into())),
        }
    }
    for (path, now, image) in steps.iter().rev() {
        match (now, image) {
            (Image::Nothing, _)
            | (Image::File { .. }, Image::File { .. })
            | (Image::Folder { .. }, Image::Folder { .. }) => {}
            (Image::Folder { .. }, _) => attempt(path, workspace.remove_folder(path)),
            _ => attempt(path, workspace.remove_file(path)),
        }
    }
    for (path, now, image) in &steps {
        let made = match image {
            Image::Folder { .. } if !matches!(now, Image::Folder { .. }) => {
                workspace.create_folder(path)
            }
            Image::Nothing | Image::Folder { .. } => Ok(()),
            Image::Link { target } => workspace.put_back_link(path, target),
            Image::File { mode, owner, chunks } => {
                let content = |hash: &String| block_on(run.journal.content(&run.run_id, hash));
                let chunks = chunks.iter().map(|hash| content(hash).map_err(io::Error::other));
                workspace.put_back_file(path, *mode, *owner, chunks)
            }
            Image::Special => Err(io::Error::other("it was a device, pipe or socket").into()),
        };
        attempt(path, made);
    }
    for (path, _, image) in steps.iter().rev() {
        if let Image::Folder { mode } = image {
            attempt(path, workspace.set_mode(path, *mode));
        }
    }
    problems
}
