//! How often, how lately and how successfully each skill was used.

use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};

use super::{Archive, Result};
use crate::columns::VariantName;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SkillState {
    Pinned,
    Active,
    Stale,
    Archived,
    /// The user has retired the skill. Unlike an archived one, it does not come back by being used.
    Deprecated,
}

pub struct SkillUse {
    pub uses: u32,
    /// When the skill was last used or made active by hand, or else when it was first seen.
    pub used_at: Time,
    pub state: SkillState,
}

impl Archive {
    /// Returns a skill's record. A skill that the archive has not seen before is added as active.
    pub fn skill_use(&self, name: &str) -> Result<SkillUse> {
        self.with(|database| {
            let known = database.first(
                "SELECT uses, used_at, state FROM skills WHERE name = ?",
                [name],
                |row| row.try_into(),
            )?;
            if known.is_none() {
                database.run(
                    "INSERT INTO skills (name, used_at) VALUES (?, ?) ON CONFLICT DO NOTHING",
                    (name, now()),
                )?;
            }
            let (uses, used_at, VariantName(state)) =
                known.unwrap_or((0, now(), VariantName(SkillState::Active)));
            Ok(SkillUse { uses, used_at, state })
        })
    }

    /// Counts a use by a run, and notes it for the task at work in the run's conversation. A
    /// reviewer only inspects skills, so its reads do not count.
    pub fn count_use(&self, name: &str, conversation: Option<&str>, run: &str) -> Result<()> {
        let is_review = "SELECT 1 FROM conversations WHERE id = ? AND kind = 'review'";
        let count = "INSERT INTO skills VALUES (?1, 1, ?2, 'active') ON CONFLICT (name) DO UPDATE
                     SET uses = skills.uses + 1, used_at = ?2, state = CASE
                         WHEN skills.state IN ('pinned', 'deprecated') THEN skills.state
                         ELSE 'active' END";
        let note = "INSERT INTO skill_uses (task, skill, run) SELECT id, ?1, ?2 FROM inbox
                    WHERE conversation = ?3 AND state != 'done' ORDER BY id LIMIT 1
                    ON CONFLICT (task, skill) DO UPDATE SET run = ?2, has_succeeded = NULL";
        self.write(false, |database| {
            if database.first(is_review, [conversation], |_| Ok(()))?.is_none() {
                database.run(count, (name, now()))?;
                database.run(note, (name, run, conversation))?;
            }
            Ok(())
        })
    }

    /// Lists the skills that a task has used, each with the last run that did.
    pub fn skills_used_by(&self, task: i64) -> Result<Vec<(String, String)>> {
        let sql = "SELECT skill, run FROM skill_uses WHERE task = ? ORDER BY skill";
        self.with(|database| database.all(sql, [task], |row| row.try_into()))
    }

    pub fn judge_use(&self, task: i64, name: &str, has_succeeded: bool) -> Result<()> {
        let sql = "UPDATE skill_uses SET has_succeeded = ? WHERE task = ? AND skill = ?";
        self.write(false, |database| database.run(sql, (has_succeeded, task, name)).map(drop))
    }

    /// Returns how many tasks have succeeded with a skill, and how many have been judged in all.
    pub fn skill_successes(&self, name: &str) -> Result<(u32, u32)> {
        let sql = "SELECT count(*) FILTER (WHERE has_succeeded), count(has_succeeded)
                   FROM skill_uses WHERE skill = ?";
        let counts = self.with(|database| database.first(sql, [name], |row| row.try_into()))?;
        Ok(counts.unwrap_or_default())
    }

    /// Drops the record of an earlier skill whose name a new one has taken.
    pub fn forget_skill(&self, name: &str) -> Result<()> {
        self.write(false, |database| {
            database.run("DELETE FROM skill_uses WHERE skill = ?", [name])?;
            database.run("DELETE FROM skills WHERE name = ?", [name]).map(drop)
        })
    }

    /// Sets a skill's state. Making it active also restarts its idle time.
    pub fn set_skill_state(&self, name: &str, state: SkillState) -> Result<()> {
        let sql = "INSERT INTO skills VALUES (?1, 0, ?2, ?3) ON CONFLICT (name) DO UPDATE
                   SET state = ?3, used_at = CASE ?3 WHEN 'active' THEN ?2 ELSE skills.used_at END";
        self.write(false, |database| database.run(sql, (name, now(), VariantName(state))).map(drop))
    }
}
