//! Finds the stored conversations that an editor may load, and the folder of each.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use agent_client_protocol::v1::schema::{ListSessionsResponse, SessionInfo};
use toolcell_agent::home::Home;
use toolcell_runtime::journal::Time;
use toolcell_store::archive::{Archive, ArchiveError, ConversationKind};

/// The entrances at which the owner alone writes.
const OWNERS_ENTRANCES: [&str; 5] = ["acp", "terminal", "http", "python", "rust"];
const SESSIONS_PER_PAGE: usize = 50;

/// Where a conversation's latest message was worked on.
#[derive(Default)]
pub struct Place {
    pub workspace: Option<PathBuf>,
    /// The folder in which its command was started, if it came from a command.
    started_in: Option<PathBuf>,
}

/// Returns the place of the owner's conversation with exactly this id. There is none for a child's
/// or a guest's, or for that of a chat, a peer, a job or a bot. This function blocks.
pub fn place_of(archive: &Archive, id: &str) -> Result<Option<Place>, ArchiveError> {
    let header = match archive.header(id) {
        Err(ArchiveError::Refused(_)) => return Ok(None),
        found => found?,
    };
    if header.id != id || header.kind != ConversationKind::User || header.is_guest() {
        return Ok(None);
    }
    // Release 0.1.0 stored no tasks.
    let Some(task) = archive.current_task(id)? else { return Ok(Some(Place::default())) };
    let path = |text: Option<&str>| text.map(PathBuf::from).filter(|path| path.is_absolute());
    Ok(OWNERS_ENTRANCES.contains(&&*task.entrance).then(|| Place {
        workspace: path(task.setup["grants"]["the workspace"].as_str()),
        started_in: path(task.setup["flags"]["cwd"].as_str()),
    }))
}

/// Lists one page of the sessions that were last updated before this time, newest first. With
/// `only_in`, it lists those of that folder. This function blocks.
pub fn list(
    home: &Home,
    only_in: Option<&Path>,
    before: Time,
) -> Result<ListSessionsResponse, ArchiveError> {
    let mut sessions = Vec::new();
    for summary in home.archive.conversations(u32::MAX)? {
        if summary.updated_at >= before {
            continue;
        }
        let place = place_of(&home.archive, &summary.id)?;
        let folder = place.and_then(|place| place.workspace.or(place.started_in));
        let Some(folder) = folder.filter(|folder| only_in.is_none_or(|wanted| wanted == folder))
        else {
            continue;
        };
        if sessions.len() == SESSIONS_PER_PAGE {
            let cursor = (summary.updated_at + 1).to_string();
            return Ok(ListSessionsResponse::new(sessions).next_cursor(cursor));
        }
        let updated_at = UNIX_EPOCH + Duration::from_micros(summary.updated_at.max(0) as u64);
        let updated_at = humantime::format_rfc3339_seconds(updated_at).to_string();
        sessions
            .push(SessionInfo::new(summary.id, folder).title(summary.title).updated_at(updated_at));
    }
    Ok(ListSessionsResponse::new(sessions))
}
