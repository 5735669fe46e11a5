//! The system prompt. It changes only with a compression, so that providers can cache it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use toolcell_core::{Files, Workspace};
use toolcell_runtime::journal::now;
use toolcell_runtime::{Catalog, clip};
use toolcell_store::archive::{ConversationHeader, ConversationKind};

use crate::error::blocking;
use crate::events::{Event, Trace};
use crate::settings::context::MemoryQuery;
use crate::text::{decode, timestamp};
use crate::{Agent, AgentError};

const STABLE: &str = include_str!("../prompts/stable.md");
const CHILD: &str = include_str!("../prompts/child.md");
const PROJECT_FILES: [&str; 5] =
    [".hermes.md", "HERMES.md", "AGENTS.md", "CLAUDE.md", ".cursorrules"];
const MAX_PROJECT_FILE_BYTES: u64 = 4 << 20;
const MAX_PROJECT_BYTES: usize = 32_000;
const MAX_RECALLED_BYTES: usize = 32_000;
const RECALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The last layer starts with these words.
const DATE_LINE: &str = "The conversation began on";

/// Returns the system prompt's stable, middle and volatile layers, with secrets masked. What is
/// wrong with a skill, a project file or the memory provider is added to `notices`.
pub async fn layers(
    agent: &Arc<Agent>,
    header: &ConversationHeader,
    granted: Catalog,
    notices: &mut Vec<String>,
) -> Result<Vec<String>, AgentError> {
    let shared = agent.clone();
    let has_memory = has_memory(header);
    let has_skills = granted.describe("skill_view").is_ok();
    let (project, mut volatile, problems) = blocking(move || {
        let mut problems = Vec::new();
        let sections = home_sections(&shared, has_memory, has_skills, &mut problems)?;
        Ok::<_, AgentError>((project_layer(&shared, &mut problems), sections, problems))
    })
    .await?;
    notices.extend(problems);
    volatile.insert(0, format!("{DATE_LINE} {}.", &timestamp(now())[..10]));
    volatile.extend(recalled(agent, header, None, notices).await.map(|(section, _)| section));

    let stable = if header.kind == ConversationKind::Child { CHILD } else { STABLE };
    let middle = [
        project.as_deref(),
        agent.settings.context.system.as_deref(),
        header.options["system"].as_str(),
    ];
    let middle = middle.into_iter().flatten().map(str::trim).filter(|text| !text.is_empty());
    let layers = [stable.trim(), &Vec::from_iter(middle).join("\n\n"), &volatile.join("\n\n")];
    let layers = layers.into_iter().filter(|layer| !layer.is_empty());
    Ok(layers.map(|layer| masked(agent, layer)).collect())
}

/// Returns a conversation's system prompt with its memory and skills read afresh. If any of that
/// cannot be read, the user is told and the prompt stays as it is.
pub async fn refreshed(
    agent: &Arc<Agent>,
    header: &ConversationHeader,
    has_skills: bool,
    request: Option<&str>,
    trace: &Trace,
) -> Vec<String> {
    let mut layers = header.system.clone();
    let mut notices = Vec::new();
    let recalled = recalled(agent, header, request, &mut notices).await;
    let shared = agent.clone();
    let has_memory = has_memory(header);
    // The user was told at the start what is wrong with a skill.
    match blocking(move || home_sections(&shared, has_memory, has_skills, &mut Vec::new())).await {
        Ok(mut volatile) if recalled.is_some() || notices.is_empty() => {
            let old = layers.pop_if(|layer| layer.starts_with(DATE_LINE));
            volatile.splice(..0, old.iter().filter_map(|old| old.lines().next().map(String::from)));
            if let Some((section, hits)) = recalled {
                trace
                    .step()
                    .emit(Event::MemoryRetrieved { source: "memory provider".into(), hits });
                volatile.push(section);
            }
            if old.is_none() && !volatile.is_empty() {
                volatile.insert(0, format!("{DATE_LINE} an earlier day."));
            }
            layers.extend(
                Some(masked(agent, &volatile.join("\n\n"))).filter(|layer| !layer.is_empty()),
            );
        }
        Ok(_) => {}
        Err(error) => notices.push(format!("the memory was not read afresh: {error}")),
    }
    notices.into_iter().for_each(|notice| trace.notice(notice));
    layers
}

/// Whether a conversation's prompt has the owner's memory. A script can start a child, and must not
/// learn that memory through it.
fn has_memory(header: &ConversationHeader) -> bool {
    header.kind != ConversationKind::Child && !header.is_guest()
}

fn masked(agent: &Agent, text: &str) -> String {
    agent.executor.settings.secrets.mask(text.trim()).0
}

/// Returns the sections of the last layer that come from the home folder.
fn home_sections(
    agent: &Agent,
    has_memory: bool,
    has_skills: bool,
    notices: &mut Vec<String>,
) -> Result<Vec<String>, AgentError> {
    let mut sections = Vec::new();
    if has_memory {
        sections.extend(agent.home.memories(notices)?);
    }
    if has_skills {
        sections.extend(agent.home.skill_index(notices)?);
    }
    Ok(sections)
}

/// Returns the memory provider's section, which may be empty, and its number of entries.
async fn recalled(
    agent: &Agent,
    header: &ConversationHeader,
    request: Option<&str>,
    notices: &mut Vec<String>,
) -> Option<(String, usize)> {
    let is_owners = header.kind == ConversationKind::User && has_memory(header);
    let provider = agent.settings.context.memory.as_ref().filter(|_| is_owners)?;
    let query = MemoryQuery { conversation_id: &header.id, request };
    let recalling = AssertUnwindSafe(provider.recall(&query)).catch_unwind();
    let why = match tokio::time::timeout(RECALL_TIMEOUT, recalling).await {
        Ok(Ok(Ok(entries))) if entries.is_empty() => return Some((String::new(), 0)),
        Ok(Ok(Ok(entries))) => {
            let text = masked(agent, &entries.join("\n"));
            if text.len() > MAX_RECALLED_BYTES {
                notices.push(format!(
                    "only {MAX_RECALLED_BYTES} bytes of the memory provider's text are used"
                ));
            }
            return Some((
                format!("From your memory:\n{}", clip(&text, MAX_RECALLED_BYTES)),
                entries.len(),
            ));
        }
        Ok(Ok(Err(error))) => masked(agent, &error.to_string()),
        Ok(Err(_)) => "it panicked".into(),
        Err(_) => format!("it took over {} s", RECALL_TIMEOUT.as_secs()),
    };
    notices.push(format!("the memory provider failed: {why}"));
    None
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
