//! The system prompt. It is built once for a conversation, so that providers can cache it.

use std::sync::Arc;

use toolcell_core::{Files, Workspace};
use toolcell_runtime::journal::now;
use toolcell_runtime::{Catalog, clip};
use toolcell_store::archive::{ConversationHeader, ConversationKind};

use crate::error::blocking;
use crate::text::{decode, timestamp};
use crate::{Agent, AgentError};

const STABLE: &str = include_str!("../prompts/stable.md");
const CHILD: &str = include_str!("../prompts/child.md");
const PROJECT_FILES: [&str; 5] =
    [".hermes.md", "HERMES.md", "AGENTS.md", "CLAUDE.md", ".cursorrules"];
const MAX_PROJECT_FILE_BYTES: u64 = 4 << 20;
const MAX_PROJECT_BYTES: usize = 32_000;

/// Returns the system prompt's stable, project and volatile layers, with secrets masked. What is
/// wrong with a skill or a project file is added to `notices`.
pub async fn layers(
    agent: &Arc<Agent>,
    header: &ConversationHeader,
    granted: Catalog,
    notices: &mut Vec<String>,
) -> Result<Vec<String>, AgentError> {
    let (agent, kind) = (agent.clone(), header.kind);
    let own_text = header.options["system"].as_str().map(str::to_owned);
    let (layers, problems) = blocking(move || {
        let mut problems = Vec::new();
        read_layers(&agent, kind, own_text, &granted, &mut problems)
            .map(|layers| (layers, problems))
    })
    .await?;
    notices.extend(problems);
    Ok(layers)
}

fn read_layers(
    agent: &Agent,
    kind: ConversationKind,
    own_text: Option<String>,
    granted: &Catalog,
    notices: &mut Vec<String>,
) -> Result<Vec<String>, AgentError> {
    let mut volatile = vec![format!("The conversation began on {}.", &timestamp(now())[..10])];
    // A script can start a child, and must not learn the user's memory through it.
    if kind != ConversationKind::Child {
        volatile.extend(agent.home.memories()?);
    }
    if granted.describe("skill_view").is_ok() {
        volatile.extend(agent.home.skill_index(notices)?);
    }
    let stable = if kind == ConversationKind::Child { CHILD } else { STABLE };
    let middle = [project_layer(agent, notices), agent.settings.context.system.clone(), own_text];
    let middle = middle.iter().flatten().map(|text| text.trim()).filter(|text| !text.is_empty());
    let layers = [stable.trim().into(), Vec::from_iter(middle).join("\n\n"), volatile.join("\n\n")];
    Ok(layers
        .into_iter()
        .filter(|layer| !layer.is_empty())
        .map(|layer| agent.executor.settings.secrets.mask(&layer).0)
        .collect())
}

/// Returns the instructions in the first usable project file. The file is read under the
/// workspace's rules, so that a link cannot put a credential file into the prompt.
fn project_layer(agent: &Agent, notices: &mut Vec<String>) -> Option<String> {
    let mut grant = agent.executor.settings.grant.workspace.clone();
    grant.folder.as_ref()?;
    grant.writable = false;
    grant.is_dry_run = false;
    let workspace = Workspace::new(grant, 0);
    PROJECT_FILES.iter().find_map(|name| {
        let read = match workspace.read(name, MAX_PROJECT_FILE_BYTES) {
            Err(error) if error.is_not_found() => return None,
            read => read.map_err(|error| error.to_string()).and_then(|bytes| Ok(decode(&bytes)?)),
        };
        let text = read.map_err(|why| notices.push(format!("{name} is left out: {why}"))).ok()?;
        let text = agent.executor.settings.secrets.mask(text.trim()).0;
        if text.len() > MAX_PROJECT_BYTES {
            notices.push(format!("only the first {MAX_PROJECT_BYTES} bytes of {name} are used"));
        }
        (!text.is_empty()).then(|| {
            format!(
                "The project's instructions, from {name}:\n\n{}",
                clip(&text, MAX_PROJECT_BYTES)
            )
        })
    })
}
