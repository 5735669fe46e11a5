//! `toolcell gateway status`.

use serde::Serialize;
use toolcell_agent::timestamp;
use toolcell_gateway::is_running;
use toolcell_store::archive::deliveries::DeliveryState;
use toolcell_store::archive::{Archive, ArchiveError};

use crate::cli::printing::Printer;
use crate::{Config, Error};

const MAX_MESSAGES: u32 = 50;

#[derive(Serialize)]
struct Status {
    is_running: bool,
    platforms: Vec<Platform>,
    /// Those whom a code has admitted. The config may admit more.
    paired: Vec<Person>,
    /// The latest messages that wait or have failed.
    unsent: Vec<Message>,
}

#[derive(Serialize)]
struct Platform {
    name: String,
    /// The state of the connection, as a gateway has recorded it last.
    status: Option<String>,
}

#[derive(Serialize)]
struct Person {
    id: String,
    is_admin: bool,
    since: String,
}

#[derive(Serialize)]
struct Message {
    to: String,
    at: String,
    state: DeliveryState,
    error: Option<String>,
    text: String,
}

pub fn show(config: &Config, archive: &Archive, printer: Printer) -> Result<u8, Error> {
    let names = config.gateway()?.accounts.into_iter().map(|(name, _)| name).collect();
    let status = is_running(archive).and_then(|is_running| read(archive, names, is_running));
    let status = status.map_err(|error| Error::Journal(error.to_string()))?;
    printer.print(&status, || status.text())
}

fn read(archive: &Archive, names: Vec<String>, is_running: bool) -> Result<Status, ArchiveError> {
    let platform = |name: String| Ok(Platform { status: archive.platform_status(&name)?, name });
    let paired = archive.paired_people()?.into_iter().map(|person| Person {
        id: format!("{}:{}", person.platform, person.sender),
        is_admin: person.is_admin,
        since: timestamp(person.at),
    });
    let unsent = archive.unsent_deliveries(MAX_MESSAGES)?.into_iter().map(|message| Message {
        to: message.to.to_string(),
        at: timestamp(message.at),
        state: message.state,
        error: message.error,
        text: message.text,
    });
    Ok(Status {
        is_running,
        platforms: names.into_iter().map(platform).collect::<Result<_, _>>()?,
        paired: paired.collect(),
        unsent: unsent.collect(),
    })
}

impl Status {
    fn text(&self) -> String {
        let (mut text, tense) = match self.is_running {
            true => (String::from("A gateway is running.\n"), ""),
            false => (String::from("No gateway is running.\n"), "when one last ran: "),
        };
        for Platform { name, status } in &self.platforms {
            text += &match status {
                Some(status) => format!("{name}: {tense}{status}\n"),
                None => format!("{name}: not connected yet\n"),
            };
        }
        for Person { id, is_admin, since } in &self.paired {
            let role = if *is_admin { "an admin" } else { "a user" };
            text += &format!("{id} is paired as {role}, since {since}\n");
        }
        for Message { to, at, state, error, .. } in &self.unsent {
            let state = if *state == DeliveryState::Failed { "has failed" } else { "waits" };
            let why = error.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            text += &format!("The message of {at} to {to} {state}{why}\n");
        }
        text
    }
}
