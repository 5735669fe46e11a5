//! Keeps the index of skills short, and reports the skills that need the user's attention.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use toolcell_runtime::journal::now;
use toolcell_store::archive::SkillState;

use super::likeness::Likeness;
use super::{Draft, Home, Skill};
use crate::AgentError;

/// Something that the curator reports, and leaves to the user.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Finding {
    Duplicate { name: String, other: String },
    Conflicting { name: String, other: String, reason: String },
    NeverUsed { name: String },
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Duplicate { name, other } => {
                write!(formatter, "duplicate: {name} repeats {other}")
            }
            Self::Conflicting { name, other, reason } => {
                write!(formatter, "conflicting: {name} and {other} {reason}")
            }
            Self::NeverUsed { name } => write!(formatter, "never used: {name}"),
        }
    }
}

impl Home {
    /// Marks idle skills as stale or archived, and returns those skills in their new state. A skill
    /// is stale after `stale_after`, and each doubling of its uses adds as much again. It is
    /// archived after three times as long. Pinned skills never change.
    pub fn curate(
        &self,
        stale_after: Duration,
        is_dry_run: bool,
        notices: &mut Vec<String>,
    ) -> Result<Vec<Skill>, AgentError> {
        let mut changed = Vec::new();
        for skill in
            self.skills(notices)?.into_iter().filter(|skill| skill.state != SkillState::Pinned)
        {
            let idle = (now() - skill.used_at) as f64 / 1e6;
            let state =
                match idle / stale_after.as_secs_f64() / f64::from(1 + skill.uses.max(1).ilog2()) {
                    3.0.. => SkillState::Archived,
                    1.0.. => SkillState::Stale,
                    _ => SkillState::Active,
                };
            if state > skill.state {
                if !is_dry_run {
                    self.archive.set_skill_state(&skill.name, state)?;
                }
                changed.push(Skill { state, ..skill });
            }
        }
        Ok(changed)
    }

    /// Reports on the skills in the index. Of two that are alike, the finding names the one that is
    /// used less, and never a pinned one.
    pub fn findings(&self, notices: &mut Vec<String>) -> Result<Vec<Finding>, AgentError> {
        let mut skills = self.skills(notices)?;
        skills.retain(|skill| skill.state <= SkillState::Stale);
        skills.sort_by_key(|skill| (skill.state != SkillState::Pinned, u32::MAX - skill.uses));
        let fingerprints = Vec::from_iter(
            skills.iter().map(|skill| self.fingerprint(&Draft::of(skill.folder.clone()))),
        );
        let mut findings = Vec::new();
        for (index, (skill, own)) in skills.iter().zip(&fingerprints).enumerate() {
            if skill.state == SkillState::Pinned {
                continue;
            }
            for (other, theirs) in skills.iter().zip(&fingerprints).take(index) {
                let likeness = own.as_ref().zip(theirs.as_ref()).and_then(|(a, b)| a.likeness(b));
                findings.extend(likeness.map(|likeness| {
                    let (name, other) = (skill.name.clone(), other.name.clone());
                    match likeness {
                        Likeness::Duplicate => Finding::Duplicate { name, other },
                        Likeness::Conflict(reason) => Finding::Conflicting { name, other, reason },
                    }
                }));
            }
            if skill.uses == 0 {
                findings.push(Finding::NeverUsed { name: skill.name.clone() });
            }
        }
        Ok(findings)
    }
}
