//! How often and how lately each skill was used.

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
                    "INSERT OR IGNORE INTO skills (name, used_at) VALUES (?, ?)",
                    (name, now()),
                )?;
            }
            let (uses, used_at, VariantName(state)) =
                known.unwrap_or((0, now(), VariantName(SkillState::Active)));
            Ok(SkillUse { uses, used_at, state })
        })
    }

    pub fn count_use(&self, name: &str) -> Result<()> {
        let sql = "INSERT INTO skills VALUES (?1, 1, ?2, 'active') ON CONFLICT DO UPDATE
                   SET uses = uses + 1, used_at = ?2,
                       state = iif(state = 'pinned', state, 'active')";
        self.with(|database| database.run(sql, (name, now())).map(drop))
    }

    /// Sets a skill's state. Making it active also restarts its idle time.
    pub fn set_skill_state(&self, name: &str, state: SkillState) -> Result<()> {
        let sql = "INSERT INTO skills VALUES (?1, 0, ?2, ?3) ON CONFLICT DO UPDATE
                   SET state = ?3, used_at = iif(?3 = 'active', ?2, used_at)";
        self.with(|database| database.run(sql, (name, now(), VariantName(state))).map(drop))
    }
}
