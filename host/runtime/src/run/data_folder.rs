//! Puts files into a sandbox's `/mnt/data`, and finds those that a script has made or changed there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use toolcell_core::workspace::DATA_PATH;
use toolcell_core::{FileKind, FileResult, Files};

use crate::types::{InputFiles, MAX_FILES, OutputFile};
use crate::util::clip;

/// The files of one result may be this large together. The rest are listed without their content.
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
/// A script decides how many folders there are, and each may cost a round trip.
const MAX_FOLDERS_LISTED: usize = 2000;
/// Two writes within this time may leave a file with the same time stamp.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// For more than this, waiting for the clock's next tick is quicker than reading the files again.
const MAX_BYTES_TO_COMPARE: u64 = 1 << 20;

/// What one view of `/mnt/data` held when it was last looked at.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DataFolder {
    known: BTreeMap<String, KnownFile>,
}

#[derive(Clone, Serialize, Deserialize)]
struct KnownFile {
    size: u64,
    modified: SystemTime,
    /// When the file was seen like this and its hash then, for as long as its time stamp cannot be
    /// trusted to show the next change.
    #[serde(skip)]
    recent: Option<(Instant, blake3::Hash)>,
}

#[derive(Default)]
pub struct Collected {
    pub files: Vec<OutputFile>,
    /// Says what the result lacks, if it lacks anything.
    pub warning: Option<String>,
}

impl DataFolder {
    /// Writes a run's files, so that they do not count as made by its script. This call blocks.
    pub fn fill(&mut self, view: &dyn Files, files: &InputFiles) -> Result<(), String> {
        for (name, content) in &files.0 {
            let path = format!("{DATA_PATH}/{name}");
            let written = view.write(&path, content).and_then(|_| view.metadata(&path));
            let found = written.map_err(|error| format!("cannot write {path}: {error}"))?;
            let recent = Some((Instant::now(), blake3::hash(content)));
            let file = KnownFile { size: found.size, modified: found.modified, recent };
            self.known.insert(name.clone(), file);
        }
        let recent = self.known.values().filter(|file| file.recent.is_some());
        if recent.map(|file| file.size).sum::<u64>() > MAX_BYTES_TO_COMPARE {
            std::thread::sleep(CLOCK_TICK);
        }
        Ok(())
    }

    /// Call this just before a script starts.
    pub fn note_start(&mut self) {
        for file in self.known.values_mut() {
            file.recent.take_if(|(seen_at, _)| seen_at.elapsed() >= CLOCK_TICK);
        }
    }

    /// Adds the files that are new or changed since the last look. This call blocks.
    pub fn collect(&mut self, view: &dyn Files, collected: &mut Collected) {
        let (found, is_whole) = match list(view) {
            Ok(listed) => listed,
            // A backend of the user's own may have no such folder.
            Err(error) if error.is_not_found() => return,
            Err(error) => {
                collected.warning = Some(format!("{DATA_PATH} could not be listed: {error}."));
                return;
            }
        };
        let mut before = std::mem::replace(&mut self.known, found);
        let mut room = MAX_OUTPUT_BYTES
            - collected.files.iter().flat_map(OutputFile::read).map(<[u8]>::len).sum::<usize>()
                as u64;
        let mut is_cut = !is_whole;
        for (path, file) in &mut self.known {
            let old = before.remove(path);
            let same = old.filter(|old| (old.size, old.modified) == (file.size, file.modified));
            if same.as_ref().is_some_and(|old| old.recent.is_none()) {
                continue;
            }
            if collected.files.len() >= MAX_FILES {
                is_cut = true;
                break;
            }
            let content = view.read(&format!("{DATA_PATH}/{path}"), room);
            let hash = content.as_deref().ok().map(blake3::hash);
            if let Some(recent) =
                same.and_then(|old| old.recent).filter(|(_, old_hash)| Some(*old_hash) == hash)
            {
                file.recent = Some(recent);
                continue;
            }
            file.recent = hash.map(|hash| (Instant::now(), hash));
            let content = content.ok().map(Arc::<[u8]>::from);
            let size = content.as_ref().map_or(file.size, |content| content.len() as u64);
            room -= content.as_ref().map_or(0, |_| size.min(room));
            collected.files.push(OutputFile::new(path.clone(), size, content));
        }
        if is_cut {
            collected.warning = Some(format!(
                "The result lists only some of the files in {DATA_PATH}: at most {MAX_FILES}, from \
                 {MAX_FOLDERS_LISTED} folders. Pack them into one, or keep scratch files in /tmp."
            ));
        } else if let Some(lost) = collected.files.iter().find(|file| file.read().is_none()) {
            collected.warning = Some(format!(
                "{} cannot be fetched, since a result holds only {} of readable files. Compress it, \
                 or keep scratch files in /tmp.",
                clip(&lost.path, 200),
                ByteSize(MAX_OUTPUT_BYTES)
            ));
        }
    }
}

/// Returns the regular files below `/mnt/data`, and whether those are all of them.
fn list(view: &dyn Files) -> FileResult<(BTreeMap<String, KnownFile>, bool)> {
    let mut found = BTreeMap::new();
    let mut folders = vec![String::new()];
    let mut is_whole = true;
    for _ in 0..MAX_FOLDERS_LISTED {
        let Some(folder) = folders.pop() else { break };
        let entries = match view.list(&format!("{DATA_PATH}/{folder}")) {
            Err(_) if !folder.is_empty() => {
                is_whole = false;
                continue;
            }
            listed => listed?,
        };
        // The names come from the sandbox, and clients will save files under them.
        let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('/');
        for entry in entries.into_iter().filter(|entry| is_name(&entry.name)) {
            let path = format!("{folder}{}", entry.name);
            let (size, modified) = (entry.metadata.size, entry.metadata.modified);
            match entry.metadata.kind {
                FileKind::Folder if entry.name != "__pycache__" => folders.push(path + "/"),
                FileKind::File => {
                    _ = found.insert(path, KnownFile { size, modified, recent: None })
                }
                _ => {}
            }
        }
    }
    Ok((found, is_whole && folders.is_empty()))
}
