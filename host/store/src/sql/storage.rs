//! Where a home's state is kept.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Connection, Error, Host, Result, import_mark, lock_file, make_folder};

/// A set of tables with a version of its own. The version is the number of migrations applied, so a
/// released migration must never change.
pub struct Component {
    /// On SQLite the tables are in a file of this name, followed by `.db`.
    pub name: &'static str,
    /// How a message names the component, such as "the journal".
    pub title: &'static str,
    pub sqlite: &'static [&'static str],
    pub postgres: &'static [&'static str],
}

pub(super) fn newer_format(found: u32, known: usize) -> Error {
    Error::Sql(format!("a newer toolcell wrote it (format {found}; this one reads up to {known})"))
}

/// A database that several machines share. Its `Display` leaves the password out.
pub trait Server: std::fmt::Display + Send + Sync {
    fn open(self: Arc<Self>, namespace: &str, component: &Component) -> Result<Connection>;
    fn host(self: Arc<Self>) -> Result<Host>;
    fn has_lease(&self) -> bool;
    fn search_path(&self, namespace: &str) -> String;
}

/// The place of a home's state: SQLite files in a folder, or a schema of a PostgreSQL database. It is
/// cheap to clone, and opens nothing until it is used.
#[derive(Clone)]
pub struct Storage {
    folder: PathBuf,
    server: Option<Arc<dyn Server>>,
    /// The path from the main home to this one, such as `/tenants/acme`.
    namespace: String,
}

impl Storage {
    /// Keeps the state in SQLite, in a home's state folder.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), server: None, namespace: String::new() }
    }

    pub(super) fn on_server(self, server: Arc<dyn Server>) -> Self {
        Self { server: Some(server), ..self }
    }

    pub fn without_database(self) -> Self {
        Self { server: None, ..self }
    }

    /// Changes the state folder, but not the place in PostgreSQL.
    pub fn in_folder(self, folder: PathBuf) -> Self {
        Self { folder, ..self }
    }

    /// Returns the storage of the home `tenants/NAME` within this one.
    pub fn of_tenant(&self, name: &str) -> Self {
        self.within("tenants", name)
    }

    /// Returns the storage of the home `profiles/NAME` within this one, which may be a bot's.
    pub fn of_profile(&self, name: &str) -> Self {
        self.within("profiles", name)
    }

    fn within(&self, group: &str, name: &str) -> Self {
        let home = self.folder.with_file_name(group).join(name);
        Self {
            folder: home.join(self.folder.file_name().unwrap_or_default()),
            server: self.server.clone(),
            namespace: format!("{}/{group}/{name}", self.namespace),
        }
    }

    /// Returns the state folder. With PostgreSQL it holds only what concerns this machine.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether the state is in PostgreSQL, where other machines may share it.
    pub fn is_shared(&self) -> bool {
        self.server.is_some()
    }

    /// Fails if this is the SQLite state of a home that has since been copied into PostgreSQL.
    pub fn check_is_current(&self) -> Result<()> {
        if self.is_shared() { Ok(()) } else { import_mark::check_absent(self) }
    }

    /// Whether this node needs a lease and has none that was renewed in time. It never blocks.
    pub fn lacks_lease(&self) -> bool {
        self.server.as_ref().is_some_and(|server| !server.has_lease())
    }

    /// Returns the URL of the database without its password, unless the state is in SQLite.
    pub(crate) fn database_name(&self) -> Option<String> {
        self.server.as_ref().map(ToString::to_string)
    }

    /// Returns a host that stays alive for as long as it is kept. On SQLite each call locks a new
    /// file. On PostgreSQL it is the node's current lease, or a new one if that is over.
    pub fn host(&self) -> Result<Arc<Host>> {
        Ok(Arc::new(match &self.server {
            Some(server) => server.clone().host()?,
            None => lock_file::new_host(&self.folder)?,
        }))
    }

    /// Returns the search path that makes a transaction on PostgreSQL work on this home's tables.
    pub(crate) fn search_path(&self) -> Option<String> {
        self.server.as_ref().map(|server| server.search_path(&self.namespace))
    }

    /// Opens a component, and applies the migrations that it lacks.
    pub(crate) fn open(&self, component: &Component) -> Result<Connection> {
        if let Some(server) = &self.server {
            return server.clone().open(&self.namespace, component);
        }
        self.check_is_current()?;
        make_folder(&self.folder)?;
        Connection::open_file(self.file(component), component.sqlite)
    }

    pub(crate) fn file(&self, component: &Component) -> PathBuf {
        self.folder.join(format!("{}.db", component.name))
    }

    /// Returns the words that follow a component's title in a message.
    pub(super) fn locate(&self, component: &Component) -> String {
        match &self.server {
            Some(server) => format!("in {server}"),
            None => self.file(component).display().to_string(),
        }
    }
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.server {
            Some(server) if self.namespace.is_empty() => server.fmt(formatter),
            Some(server) => write!(formatter, "{server} ({})", &self.namespace[1..]),
            None => self.folder.fmt(formatter),
        }
    }
}

impl From<PathBuf> for Storage {
    fn from(folder: PathBuf) -> Self {
        Self::new(folder)
    }
}

impl From<&Path> for Storage {
    fn from(folder: &Path) -> Self {
        Self::new(folder)
    }
}

impl From<&PathBuf> for Storage {
    fn from(folder: &PathBuf) -> Self {
        Self::new(folder)
    }
}
