//! Keeps the files of a private folder. They are a script's, so the workspace rules guard the target.

use std::sync::Arc;

use toolcell_core::workspace::{Follow, Grant, OpenOptions};
use toolcell_core::{FileKind, FileResult, Files, Workspace};

/// Returns a warning if some could not be kept.
pub async fn keep(
    from: &Arc<Workspace>,
    target: &Grant,
    subfolder: Option<String>,
    disk_bytes: u64,
) -> Option<String> {
    let (from, to) = (from.clone(), Workspace::new(target.clone(), disk_bytes));
    let problems = tokio::task::spawn_blocking(move || {
        copy_all(&from, &to, subfolder.as_deref().unwrap_or("."))
    })
    .await;
    let problems = problems.unwrap_or_else(|error| vec![error.to_string()]);
    Some(format!(
        "{} artifacts could not be kept. The first was {}.",
        problems.len(),
        problems.first()?
    ))
}

fn copy_all(from: &Workspace, to: &Workspace, subfolder: &str) -> Vec<String> {
    let mut problems = Vec::new();
    let mut pending = vec![(".".to_owned(), FileKind::Folder)];
    while let Some((path, kind)) = pending.pop() {
        let place = format!("{subfolder}{}", &path[1..]);
        let kept = match kind {
            FileKind::Folder => from.read_folder(&path).and_then(|entries| {
                // A job that made no files gets no folder.
                if to.metadata(&place).is_err() && (path != "." || !entries.is_empty()) {
                    to.create_folder(&place)?;
                }
                pending.extend(
                    entries.iter().map(|it| (format!("{path}/{}", it.name), it.metadata.kind)),
                );
                Ok(())
            }),
            FileKind::Link => from.read_link(&path).and_then(|target| {
                if to.read_link(&place).is_ok() {
                    to.remove_file(&place)?;
                }
                to.create_link(&target, &place)
            }),
            FileKind::File | FileKind::Special => copy_file(from, &path, to, &place),
        };
        if let Err(error) = kept {
            from.note_failed_save(&error);
            problems.push(format!("{}: {error}", path.trim_start_matches("./")));
        }
    }
    problems
}

fn copy_file(from: &Workspace, path: &str, to: &Workspace, place: &str) -> FileResult<()> {
    let source = from.open(path, Follow::No, OpenOptions::default())?;
    let replace = OpenOptions { write: true, create: true, truncate: true, exclusive: false };
    let target = to.open(place, Follow::No, replace)?;
    let (mut buffer, mut offset) = (vec![0; 256 << 10], 0);
    loop {
        match source.read_at(&mut buffer, offset)? {
            0 => return Ok(()),
            read => {
                target.write_at(&buffer[..read], Some(offset))?;
                offset += read as u64;
            }
        }
    }
}
