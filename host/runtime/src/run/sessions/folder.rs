//! The files in which sessions are kept.
//!
//! A file is a line of JSON with its version and the session's name, then a zstd stream with the
//! session, and last a keyed BLAKE3 hash of that stream. The stream holds an interpreter's memory
//! and the limits that it runs under, so nothing of it is read before the hash has been checked.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use toolcell_core::{PrivateFolder, private_folder};

use super::store::SessionStore;

const VERSION: u32 = 1;
const EXTENSION: &str = "session";
const LOCK_FILE: &str = "lock";
const MAX_HEADER_BYTES: u64 = 4096;
const SIGNATURE_BYTES: u64 = blake3::OUT_LEN as u64;
/// The folder of other settings is removed once nothing has been saved in it for this long.
const KEEP_OTHERS_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Where a host keeps its sessions, and what it signs them with.
#[derive(Clone, Default)]
pub struct SessionStorage {
    /// Sessions outlast the host in this folder. Without one, they go to a temporary folder.
    pub folder: Option<PathBuf>,
    /// A secret that several hosts share, so that each accepts the others' sessions.
    pub shared_key: Option<String>,
    /// The file for a key that this host makes for itself, if there is no shared one.
    pub key_file: Option<PathBuf>,
    /// With this, the sessions are those of all hosts that have the same store.
    pub store: Option<Arc<dyn SessionStore>>,
    /// A hash of the host's grants. A session in the store goes on only under the same ones.
    pub grants: String,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    toolcell_session: u32,
    pub name: String,
    /// This repeats a fact of the signed part, so that it is known of a session that is never read.
    pub is_unapplied_fork: bool,
}

pub struct SessionFolder {
    storage: SessionStorage,
    pub is_lasting: bool,
    /// The lock on the lasting folder, which keeps two hosts from using one session.
    _lock: Option<File>,
    temporary: OnceLock<PrivateFolder>,
    key: OnceLock<[u8; 32]>,
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.into())
}

fn derive_key(secret: &str) -> [u8; 32] {
    blake3::derive_key("toolcell session signature 1", secret.trim().as_bytes())
}

fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Locks a file in the folder, since on NFS a lock on the folder itself is unknown to other machines.
fn lock_folder(folder: &Path) -> io::Result<File> {
    let file = File::options().append(true).create(true).open(folder.join(LOCK_FILE))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(io::Error::other("another toolcell is using the folder"))
        }
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

impl SessionFolder {
    /// Returns the folder, and the header and idle time of each session that was in it. The files of
    /// those that have expired are removed. This call blocks.
    pub fn open(storage: SessionStorage, timeout: Duration) -> (Self, Vec<(Header, Duration)>) {
        let opened = storage.folder.as_deref().map(|folder| {
            make_private_folder(folder)?;
            let lock = lock_folder(folder)?;
            remove_unused_neighbours(folder);
            io::Result::Ok((lock, find_sessions(folder, timeout)?))
        });
        let opened = opened.transpose().unwrap_or_else(|error| {
            tracing::warn!("sessions will not survive a restart: {error}");
            None
        });
        let (lock, found) = opened.unzip();
        let (temporary, key) = Default::default();
        (
            Self { storage, is_lasting: lock.is_some(), _lock: lock, temporary, key },
            found.unwrap_or_default(),
        )
    }

    fn root(&self) -> io::Result<&Path> {
        if let Some(folder) = self.storage.folder.as_deref().filter(|_| self.is_lasting) {
            return Ok(folder);
        }
        if self.temporary.get().is_none() {
            self.temporary.set(private_folder()?).ok();
        }
        Ok(self.temporary.wait().path())
    }

    pub fn path(&self, name: &str) -> io::Result<PathBuf> {
        let hash = blake3::hash(name.as_bytes()).to_hex();
        Ok(self.root()?.join(&hash[..32]).with_extension(EXTENSION))
    }

    fn key(&self) -> &[u8; 32] {
        self.key.get_or_init(|| {
            let own = || read_or_make_key(self.storage.key_file.as_deref()?).ok();
            let secret = self.storage.shared_key.clone().or_else(own);
            secret.as_deref().map_or_else(rand::random, derive_key)
        })
    }

    /// Signs with the secret that `read` returns, unless there is a key already. This call blocks.
    pub fn learn_key(&self, read: impl FnOnce() -> io::Result<String>) -> io::Result<()> {
        if self.key.get().is_none() && self.storage.shared_key.is_none() {
            self.key.set(derive_key(&read()?)).ok();
        }
        Ok(())
    }

    pub fn draft(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.root()?)
    }

    /// Makes a draft the file of a session.
    pub fn keep(&self, draft: NamedTempFile, name: &str) -> io::Result<()> {
        Ok(draft.persist(self.path(name)?).map(drop)?)
    }

    pub fn remove(&self, name: &str) {
        if let Err(error) = self.path(name).and_then(fs::remove_file) {
            tracing::warn!("the file of a session cannot be removed: {error}");
        }
    }

    /// Replaces a session's file with what `fill` writes. This call blocks.
    pub fn write(
        &self,
        name: &str,
        is_unapplied_fork: bool,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        self.replace(name, is_unapplied_fork, |file| {
            let signing = Signing { file, hasher: blake3::Hasher::new_keyed(self.key()) };
            let mut stream = zstd::Encoder::new(signing, 1)?;
            fill(&mut stream)?;
            let Signing { file, hasher } = stream.finish()?;
            file.write_all(hasher.finalize().as_bytes())
        })
    }

    /// Takes a file from another host as a session's own. It is checked when it is read.
    pub fn adopt(&self, name: &str, source: impl Read) -> io::Result<()> {
        let mut source = BufReader::new(source);
        let Header { is_unapplied_fork, .. } = read_header(&mut source)?;
        self.replace(name, is_unapplied_fork, |file| io::copy(&mut source, file).map(drop))
    }

    fn replace(
        &self,
        name: &str,
        is_unapplied_fork: bool,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = self.draft()?;
        let mut file = BufWriter::new(draft.as_file());
        let header = Header { toolcell_session: VERSION, name: name.into(), is_unapplied_fork };
        serde_json::to_writer(&mut file, &header)?;
        file.write_all(b"\n")?;
        fill(&mut file)?;
        file.into_inner()?;
        self.keep(draft, name)
    }

    /// Checks a session's file, and returns what was written to it. This call blocks.
    pub fn read(&self, name: &str) -> io::Result<Box<dyn Read + Send>> {
        let mut file = BufReader::new(File::open(self.path(name)?)?);
        read_header(&mut file)?;
        let start = file.stream_position()?;
        let length = file.get_ref().metadata()?.len().saturating_sub(start + SIGNATURE_BYTES);
        let mut hasher = blake3::Hasher::new_keyed(self.key());
        hasher.update_reader(file.by_ref().take(length))?;
        let mut signature = [0; blake3::OUT_LEN];
        // Comparing hashes takes constant time.
        if file.read_exact(&mut signature).is_err() || hasher.finalize() != signature {
            return Err(invalid(
                "its signature is wrong, so it was changed or signed with another key",
            ));
        }
        file.seek(SeekFrom::Start(start))?;
        Ok(Box::new(zstd::Decoder::with_buffer(file.take(length))?))
    }
}

struct Signing<'a> {
    file: &'a mut dyn Write,
    hasher: blake3::Hasher,
}

impl Write for Signing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn read_header(source: &mut impl BufRead) -> io::Result<Header> {
    let mut line = Vec::new();
    source.take(MAX_HEADER_BYTES).read_until(b'\n', &mut line)?;
    match serde_json::from_slice(&line).map_err(|_| invalid("it is not a saved session"))? {
        header @ Header { toolcell_session: VERSION, .. } => Ok(header),
        Header { toolcell_session: version, .. } => {
            Err(invalid(format!("it has format {version}, and this toolcell reads {VERSION}")))
        }
    }
}

/// Returns the header of a session's file.
pub fn header_of(file: &Path) -> io::Result<Header> {
    read_header(&mut BufReader::new(File::open(file)?))
}

fn age(path: &Path) -> io::Result<Duration> {
    Ok(path.metadata()?.modified()?.elapsed().unwrap_or_default())
}

/// Removes expired sessions and the drafts of a host that was killed.
fn find_sessions(folder: &Path, timeout: Duration) -> io::Result<Vec<(Header, Duration)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.ends_with(LOCK_FILE) {
            continue;
        }
        let idle_for = age(&path)?;
        if path.extension().is_none_or(|extension| extension != EXTENSION) {
            fs::remove_file(path)?;
            continue;
        }
        match header_of(&path) {
            Ok(header) => found.push((header, idle_for)),
            Err(error) => tracing::warn!("{} cannot be used, since {error}", path.display()),
        }
        if idle_for >= timeout {
            fs::remove_file(path)?;
        }
    }
    Ok(found)
}

fn remove_unused_neighbours(own: &Path) {
    let neighbours = own.parent().and_then(|parent| fs::read_dir(parent).ok());
    for path in neighbours.into_iter().flatten().flatten().map(|entry| entry.path()) {
        // The lock on this host's own folder is held, so that one is never removed.
        let is_old = age(&path).is_ok_and(|age| age > KEEP_OTHERS_FOR);
        if is_old && lock_folder(&path).is_ok() {
            fs::remove_dir_all(path).ok();
        }
    }
}

fn read_or_make_key(path: &Path) -> io::Result<String> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    if !path.exists() {
        make_private_folder(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        writeln!(draft, "{}", blake3::Hash::from_bytes(rand::random()))?;
        draft.as_file().sync_all()?;
        // If another host has just made a key, both use that one.
        draft.persist_noclobber(path).ok();
    }
    fs::read_to_string(path)
}
