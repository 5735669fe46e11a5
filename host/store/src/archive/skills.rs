//! How often and how lately each skill was used.

use serde::{Deserialize, Serialize};
use toolcell_runtime::journal::{Time, now};

use super::{Archive, Result};
use crate::columns::Word;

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
    /// Or when it was first seen, or made active by hand.
    pub used_at: Time,
    pub state: SkillState,
}

impl Archive {
    /// A skill that is new to it starts as active.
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
            let (uses, used_at, Word(state)) =
                known.unwrap_or((0, now(), Word(SkillState::Active)));
            Ok(SkillUse { uses, used_at, state })
        })
    }

    pub fn count_use(&self, name: &str) -> Result<()> {
        let sql = "INSERT INTO skills VALUES (?1, 1, ?2, 'active') ON CONFLICT DO UPDATE
                   SET uses = uses + 1, used_at = ?2, state = iif(state = 'pinned', state, 'active')";
        self.with(|database| database.run(sql, (name, now())).map(drop))
    }

    /// Making it active starts its idle time anew.
    pub fn set_skill_state(&self, name: &str, state: SkillState) -> Result<()> {
        let sql = "INSERT INTO skills VALUES (?1, 0, ?2, ?3) ON CONFLICT DO UPDATE
                   SET state = ?3, used_at = iif(?3 = 'active', ?2, used_at)";
        self.with(|database| database.run(sql, (name, now(), Word(state))).map(drop))
    }
}
