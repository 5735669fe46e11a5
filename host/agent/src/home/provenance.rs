//! Where a skill comes from, and its versions. Both follow from the proposals that were applied.

use serde::Serialize;
use toolcell_store::archive::{Author, Origin, ProposalState};

use super::drafts::folder_in;
use super::skill_folders::{SkillFolder, as_identifier};
use super::{Draft, Home, Proposal, Skill, front_matter};
use crate::AgentError;
use crate::text::timestamp;

/// A skill with all that is recorded about it.
#[derive(Serialize)]
pub struct SkillRecord {
    #[serde(flatten)]
    pub skill: Skill,
    #[serde(flatten)]
    pub provenance: Provenance,
}

#[derive(Serialize)]
pub struct Provenance {
    /// The origin of the first version. A skill that was put in the folder by hand is the user's.
    #[serde(flatten)]
    pub origin: Origin,
    pub scope: String,
    pub version: usize,
    /// The applied proposals that have led to this version, oldest first.
    pub releases: Vec<Release>,
    /// What scripts can import from the skill, as the index says it.
    pub imports: Option<String>,
    pub last_used: Option<String>,
    /// The number of tasks that have used the skill, and have ended in success or failure.
    pub tasks: u32,
    pub success_rate: Option<f64>,
}

#[derive(Serialize)]
pub struct Release {
    pub version: usize,
    pub proposal: u32,
    pub at: String,
    pub author: Author,
}

fn touches(proposal: &Proposal, folder: &SkillFolder) -> bool {
    proposal.edits.iter().all(|edit| folder.file_at(&edit.path).is_some())
}

fn creates(proposal: &Proposal, folder: &SkillFolder) -> bool {
    let main_file = folder.path_of(&folder.main_file);
    proposal.edits.iter().any(|edit| edit.path == main_file && edit.old.is_none())
}

impl Home {
    /// Lists the applied proposals in the order in which they were applied.
    fn applied(&self) -> Result<Vec<Proposal>, AgentError> {
        let mut applied = self.proposals()?;
        applied.retain(|proposal| proposal.state == ProposalState::Applied);
        applied.sort_by_key(|proposal| proposal.decided_at);
        Ok(applied)
    }

    pub fn records(&self, skills: Vec<Skill>) -> Result<Vec<SkillRecord>, AgentError> {
        let applied = self.applied()?;
        let record =
            |skill| Ok(SkillRecord { provenance: self.provenance(&skill, &applied)?, skill });
        skills.into_iter().map(record).collect()
    }

    fn provenance(&self, skill: &Skill, applied: &[Proposal]) -> Result<Provenance, AgentError> {
        let folder = &skill.folder;
        let own = Vec::from_iter(applied.iter().filter(|proposal| touches(proposal, folder)));
        // An earlier skill may have had the same folder.
        let creation = own.iter().rposition(|proposal| creates(proposal, folder));
        let by_hand = Origin { author: Author::User, ..Origin::default() };
        let origin = creation.map_or(by_hand, |index| own[index].origin.clone());
        let first_version = if creation.is_some() { 1 } else { 2 };
        let releases = own[creation.unwrap_or(0)..].iter().zip(first_version..);
        let releases = Vec::from_iter(releases.map(|(proposal, version)| Release {
            version,
            proposal: proposal.id,
            at: timestamp(proposal.decided_at),
            author: proposal.origin.author,
        }));
        let skill_file = self.read(&folder.path_of(&folder.main_file))?.unwrap_or_default();
        let scope = front_matter::field(&skill_file, "scope").or(origin.workspace.clone());
        let (successes, tasks) = self.archive.skill_successes(&skill.name)?;
        Ok(Provenance {
            origin,
            scope: scope.unwrap_or("general".into()),
            version: releases.last().map_or(1, |release| release.version),
            releases,
            imports: self.imports(&Draft::of(folder.clone())),
            last_used: (skill.uses > 0).then(|| timestamp(skill.used_at)),
            tasks,
            success_rate: (tasks > 0).then(|| f64::from(successes) / f64::from(tasks)),
        })
    }

    /// Returns the proposal that has last changed a skill, even if it has deleted the skill.
    pub fn last_release(&self, name: &str) -> Result<u32, AgentError> {
        let applied = self.applied()?;
        let folder = self.skill_folder(name).or_else(|error| {
            let mut folders =
                applied.iter().rev().filter_map(|proposal| folder_in(&proposal.edits));
            folders.find(|folder| as_identifier(&folder.name) == as_identifier(name)).ok_or(error)
        })?;
        let last = applied.iter().rfind(|proposal| touches(proposal, &folder));
        let none = || AgentError::Invalid(format!("{} has no earlier version", folder.name));
        last.map(|proposal| proposal.id).ok_or_else(none)
    }

    /// Returns the last proposal for the same skill that was applied after this one.
    pub(super) fn later_release(&self, id: u32) -> Result<Option<u32>, AgentError> {
        let applied = self.applied()?;
        let Some(own) = applied.iter().find(|proposal| proposal.id == id) else { return Ok(None) };
        let known = applied.iter().filter_map(|proposal| folder_in(&proposal.edits));
        let folder =
            self.skill_folders()?.into_iter().chain(known).find(|folder| touches(own, folder));
        let last =
            folder.and_then(|folder| applied.iter().rfind(|proposal| touches(proposal, &folder)));
        Ok(last.map(|proposal| proposal.id).filter(|last| *last != id))
    }
}
