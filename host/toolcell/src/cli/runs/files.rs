//! `toolcell runs files`, which lists or saves the files and images that a run has made.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use toolcell_core::workspace::{Grant, Rules};
use toolcell_core::{Files, Workspace};
use toolcell_runtime::journal::{FileRole, Journal, stored_file};

use crate::Error;
use crate::cli::printing::{Printer, tell};

pub async fn list_or_save(
    journal: Arc<dyn Journal>,
    run: &str,
    out: Option<&Path>,
    printer: Printer,
) -> Result<u8, Error> {
    let run_id = journal.find(run).await?;
    let result = journal.load(&run_id).await?.result;
    let result = result.ok_or_else(|| Error::invalid("that run has not got to its end"))?;
    let target = out.map(open_target).transpose()?;
    let mut listed = Vec::new();
    let mut has_failed = false;
    let mut add = |path: &str, size: u64, mime: &str, content: Option<Vec<u8>>| {
        listed.push(json!({"path": path, "size": size, "mime": mime}));
        if let Some(Err(why)) = target.as_ref().map(|target| save(target, path, content)) {
            tell(&format!("{path:?} was not saved: {why}"));
            has_failed = true;
        }
    };
    for file in &result.files {
        let content = match out {
            Some(_) => stored_file(&journal, &run_id, FileRole::Output, &file.path).await?,
            None => None,
        };
        add(&file.path, file.size, &file.mime, content);
    }
    for (number, image) in (1..).zip(&result.images) {
        let name = format!("image-{number}.{}", image.mime.trim_start_matches("image/"));
        let bytes = image.read();
        add(&name, bytes.len() as u64, &image.mime, Some(bytes));
    }
    let line = |file: &serde_json::Value| {
        format!(
            "{:>10}  {}\n",
            file["size"].to_string(),
            file["path"].as_str().unwrap_or_default().replace('\n', "\\n")
        )
    };
    printer.print(&json!({"files": listed}), || listed.iter().map(line).collect())?;
    Ok(has_failed.into())
}

/// A script chose the files' names, so the workspace rules guard the folder.
fn open_target(folder: &Path) -> Result<Workspace, Error> {
    let real = std::fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
    let real =
        real.map_err(|cause| Error::Folder { role: "folder", path: folder.into(), cause })?;
    Ok(Workspace::new(Grant::new(Some(real), true, Rules::default()), u64::MAX))
}

/// Writes a file, unless that would replace another.
fn save(target: &Workspace, path: &str, content: Option<Vec<u8>>) -> Result<(), String> {
    let content = content.ok_or("it was too large for the result to keep")?;
    let path = format!("./{path}");
    match target.read(&path, content.len() as u64) {
        Ok(existing) if existing == content => Ok(()),
        Err(error) if error.is_not_found() => {
            target.write(&path, &content).map(drop).map_err(|error| error.to_string())
        }
        _ => Err("something else has that name; choose an empty folder".into()),
    }
}
