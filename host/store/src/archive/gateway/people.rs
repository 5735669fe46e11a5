//! Pairing codes, and the people whom they have admitted.

use std::time::Duration;

use toolcell_runtime::journal::{Time, now};

use super::messages::{self, NewChatMessage};
use crate::archive::deliveries::{self, NewDelivery};
use crate::archive::{Archive, Result};
use crate::sql::{self, Connection};

pub struct PairingLimits {
    /// A code is valid for this long, and a lockout lasts as long.
    pub period: Duration,
    /// A new code beyond this many replaces the oldest.
    pub max_codes: u32,
    pub max_failures: u32,
}

impl PairingLimits {
    fn period_start(&self) -> Time {
        now() - self.period.as_micros() as Time
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pairing {
    Admitted { is_admin: bool },
    WrongCode,
    LockedOut,
}

#[derive(PartialEq)]
pub struct PairedPerson {
    pub platform: String,
    pub sender: String,
    pub is_admin: bool,
    pub at: Time,
}

/// Forgets expired codes, and the failures of each sender whose last one is a whole period ago.
fn forget_old(database: &Connection, limits: &PairingLimits) -> sql::Result<()> {
    database.run("DELETE FROM pairing_codes WHERE at < ?", [limits.period_start()])?;
    let sql = "DELETE FROM pairing_failures WHERE (platform, sender) IN (
                   SELECT platform, sender FROM pairing_failures GROUP BY 1, 2 HAVING max(at) < ?)";
    database.run(sql, [limits.period_start()]).map(drop)
}

impl Archive {
    pub fn add_pairing_code(
        &self,
        hash: &str,
        is_admin: bool,
        limits: &PairingLimits,
    ) -> Result<()> {
        self.write(true, |database| {
            database.run("INSERT INTO pairing_codes VALUES (?, ?, ?)", (hash, is_admin, now()))?;
            let sql = "DELETE FROM pairing_codes WHERE hash NOT IN (
                           SELECT hash FROM pairing_codes ORDER BY at DESC LIMIT ?)";
            database.run(sql, [limits.max_codes]).map(drop)
        })
    }

    /// Admits a message's sender if a valid code has this hash, and uses the code up. The message is then
    /// remembered, and `welcome` is sent, all in one transaction.
    pub fn pair(
        &self,
        hash: &str,
        message: &NewChatMessage<()>,
        welcome: &NewDelivery,
        limits: &PairingLimits,
    ) -> Result<Pairing> {
        let (platform, chat) = (&message.reply_to.platform, &message.reply_to.chat);
        let sender = &message.sender;
        self.write(true, |database| {
            forget_old(database, limits)?;
            let sql = "SELECT count(*) FROM pairing_failures WHERE platform = ? AND sender = ?";
            if database.first(sql, (platform, sender), |row| row.get(0))?
                >= Some(limits.max_failures)
            {
                return Ok(Pairing::LockedOut);
            }
            let sql = "DELETE FROM pairing_codes WHERE hash = ? RETURNING is_admin";
            let Some(is_admin) = database.first(sql, [hash], |row| row.get(0))? else {
                let sql = "INSERT INTO pairing_failures VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
                database.run(sql, (platform, sender, &message.message_id, now()))?;
                return Ok(Pairing::WrongCode);
            };
            let sql =
                "INSERT INTO gateway_people VALUES (?1, ?2, ?3, ?4) ON CONFLICT (platform, sender)
                       DO UPDATE SET is_admin = gateway_people.is_admin OR ?3";
            database.run(sql, (platform, sender, is_admin, now()))?;
            if is_admin {
                note_admin_chat(database, platform, sender, chat)?;
            }
            messages::insert(database, message)?;
            deliveries::insert_reply(database, welcome)?;
            Ok(Pairing::Admitted { is_admin })
        })
    }

    /// Returns whether a person whom a code has admitted is an admin, or `None` for anybody else.
    pub fn is_paired_admin(&self, platform: &str, sender: &str) -> Result<Option<bool>> {
        let sql = "SELECT is_admin FROM gateway_people WHERE platform = ? AND sender = ?";
        self.with(|database| database.first(sql, (platform, sender), |row| row.get(0)))
    }

    pub fn paired_people(&self) -> Result<Vec<PairedPerson>> {
        self.with(|database| {
            database.all("SELECT * FROM gateway_people ORDER BY at", (), |row| {
                let (platform, sender, is_admin, at) = row.try_into()?;
                Ok(PairedPerson { platform, sender, is_admin, at })
            })
        })
    }

    /// Returns whether the person had been admitted by a code.
    pub fn unpair(&self, platform: &str, sender: &str) -> Result<bool> {
        let sql = "DELETE FROM gateway_people WHERE platform = ? AND sender = ?";
        Ok(self.write(true, |database| database.run(sql, (platform, sender)))? == 1)
    }

    pub fn note_admin_chat(&self, platform: &str, sender: &str, chat: &str) -> Result<()> {
        self.write(false, |database| note_admin_chat(database, platform, sender, chat))
    }

    pub fn forget_admin_chat(&self, platform: &str, chat: &str) -> Result<()> {
        let sql = "DELETE FROM gateway_admin_chats WHERE platform = ? AND chat = ?";
        self.write(false, |database| database.run(sql, (platform, chat)).map(drop))
    }

    /// Lists the platform, the sender and the own chat of all who have written as admins.
    pub fn admin_chats(&self) -> Result<Vec<(String, String, String)>> {
        let sql =
            "SELECT platform, sender, chat FROM gateway_admin_chats ORDER BY platform, sender";
        self.with(|database| database.all(sql, (), |row| row.try_into()))
    }
}

fn note_admin_chat(
    database: &Connection,
    platform: &str,
    sender: &str,
    chat: &str,
) -> sql::Result<()> {
    let sql = "INSERT INTO gateway_admin_chats VALUES (?1, ?2, ?3) ON CONFLICT (platform, sender)
               DO UPDATE SET chat = ?3 WHERE gateway_admin_chats.chat != ?3";
    database.run(sql, (platform, sender, chat)).map(drop)
}
