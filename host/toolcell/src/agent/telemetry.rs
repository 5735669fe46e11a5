//! The builder's settings for where events go.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use toolcell_agent::events::EventSink;
use toolcell_agent::events::file::EventFile;
pub use toolcell_agent::events::report::{Breakdown, NodeKind, Totals, TraceNode, TraceReport};

use super::{Agent, AgentBuilder, TraceEvent};
use crate::{CellBuilder, Error};

/// The sinks that are opened only when the agent is built.
#[derive(Default)]
pub(crate) struct Telemetry {
    file: Option<PathBuf>,
    #[cfg(feature = "otel")]
    uses_opentelemetry: bool,
}

impl AgentBuilder {
    /// Adds each event to a file as a line of JSON. Scripts can neither read nor change the file.
    /// [`build`](Self::build) fails with [`Error::Invalid`] if it cannot be opened.
    pub fn events_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.telemetry.file = Some(path.into());
        self
    }

    /// Hands each stored event of every conversation to `sink`, as it happens.
    pub fn event_sink(mut self, sink: impl EventSink + 'static) -> Self {
        self.sinks.push(Arc::new(sink));
        self
    }

    /// Sets whether traces are exported when the `OTEL_*` variables ask for that. The default is
    /// `false`, and `true` for a builder that comes from a [`Config`](crate::Config).
    #[cfg(feature = "otel")]
    pub fn opentelemetry(mut self, is_used: bool) -> Self {
        self.telemetry.uses_opentelemetry = is_used;
        self
    }

    /// Opens the sinks that the settings ask for, and keeps their file from the cell's scripts.
    pub(super) fn open_sinks(&mut self, mut cell: CellBuilder) -> Result<CellBuilder, Error> {
        if let Some(path) = &self.telemetry.file {
            let opened = check_place(path, &cell).and_then(|()| EventFile::open(path));
            let file = opened.map_err(|why| {
                Error::invalid(format!("cannot add events to {}: {why}", path.display()))
            })?;
            self.sinks.push(Arc::new(file));
            cell = cell.reserve(path);
        }
        #[cfg(feature = "otel")]
        if self.telemetry.uses_opentelemetry {
            let providers = self.providers.iter().chain(self.auxiliary.values().flatten());
            let names = providers.map(toolcell_agent::model::model_and_api_of).collect();
            if let Some(sink) = toolcell_otel::OtelSink::from_environment(names) {
                self.sinks.push(Arc::new(sink));
            }
        }
        Ok(cell)
    }
}

/// Refuses a path that an earlier script could have turned to another file, or that an artifact
/// could replace.
fn check_place(path: &Path, cell: &CellBuilder) -> std::io::Result<()> {
    let is_in = |folder: &Option<PathBuf>, entry: &Path| {
        let folder = folder.as_ref().and_then(|folder| folder.canonicalize().ok());
        let parent = entry.parent().and_then(|parent| parent.canonicalize().ok());
        folder.zip(parent).is_some_and(|(folder, parent)| parent.starts_with(folder))
    };
    let is_link = |entry: &Path| {
        let found = entry.symlink_metadata();
        found.is_ok_and(|found| found.is_symlink() || (found.is_file() && found.nlink() > 1))
    };
    let path = std::path::absolute(path)?;
    let why = match path.ancestors().find(|entry| is_link(entry) && is_in(&cell.workspace, entry)) {
        Some(link) => format!("{} is a link in the workspace", link.display()),
        None if is_in(&cell.artifacts, &path) => "it is in the folder for artifacts".into(),
        None => return Ok(()),
    };
    Err(std::io::Error::other(why))
}

impl Agent {
    /// Returns the stored events of a conversation and its children, oldest first. `id` is as for
    /// [`resume`](Self::resume). [`TraceReport::of`] arranges them as a tree.
    pub async fn events(&self, id: &str) -> Result<Vec<TraceEvent>, Error> {
        let (home, id) = (self.service.agent().home.clone(), id.to_owned());
        let read = move || toolcell_agent::events::report::stored_events(&home, &id);
        Ok(toolcell_agent::blocking(read).await?.1)
    }
}
