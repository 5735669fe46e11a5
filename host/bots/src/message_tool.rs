//! The tool `message_agent`, and the limits that stop bots that answer each other.

use std::fmt::Display;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolcell_agent::home::Home;
use toolcell_agent::input::{MAX_HOPS, mask_outgoing};
use toolcell_agent::{AgentError, Input, TaskOrigin};
use toolcell_runtime::{Call, CallInternals, Effects, Secrets, Tool, ToolError};
use toolcell_store::archive::bots::{BotTables, MessageKind, NewBotMessage};

use crate::{CHAT_ENTRANCE, MAX_TEXT_CHARS, Profiles, Roster, roster};

/// Hops alone would let each message fan out into many, so their number is limited as well.
const MAX_REQUESTS_IN_CHAIN: i64 = 32;
const MAX_OPEN_MESSAGES: usize = 100;
/// The metadata of a restricted input has this key, and the name of its chain begins with it.
const RESTRICTED: &str = "restricted";

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// The bot's name.
    target: String,
    message: String,
}

#[derive(Serialize, JsonSchema)]
struct Receipt {
    /// The reply names this number.
    message_id: i64,
    target: String,
    status: &'static str,
}

/// Marks an input as one whose sender may use only open bots, also by way of other bots.
pub fn restricted(input: Input) -> Input {
    input.metadata(RESTRICTED, true)
}

impl Roster {
    /// Returns `message_agent` for the bot `sender`, whose `secrets` are masked in what it sends.
    pub fn message_tool(&self, sender: &str, secrets: Secrets) -> Tool {
        let home = self.profiles.home(sender);
        let sender = Arc::new(Sender { roster: self.clone(), name: sender.into(), home, secrets });
        let description = "Send another bot a message. Its reply comes later, as a new message.";
        Tool::with_call("message_agent", description, move |arguments, call| {
            sender.clone().send(arguments, call)
        })
        .effects(Effects::default().idempotent(true).steers_agent(true))
    }
}

struct Sender {
    roster: Roster,
    name: String,
    home: Arc<Home>,
    secrets: Secrets,
}

impl Sender {
    async fn send(self: Arc<Self>, arguments: Arguments, call: Call) -> Result<Receipt, ToolError> {
        let Arguments { target, message } = arguments;
        if message.trim().is_empty() || message.chars().count() > MAX_TEXT_CHARS {
            let why = format!("a message must have 1 to {MAX_TEXT_CHARS} characters");
            return Err(ToolError::invalid_arguments(why));
        }
        // A config can grant the tool to other entrances, and a child can have its parent's tools.
        let is_chat = |origin: &TaskOrigin| {
            origin.entrance == CHAT_ENTRANCE && call.conversation() == Some(&origin.conversation)
        };
        let not_made = |why: &dyn Display| ToolError::new(why).not_made();
        let origin = TaskOrigin::of_call(&self.home, &call).await.map_err(|why| not_made(&why))?;
        let origin = (origin.filter(is_chat))
            .ok_or_else(|| not_made(&"message_agent works only in a bot's permanent chat"))?;
        let request = NewBotMessage {
            key: call.idempotency_key.clone(),
            kind: MessageKind::Request,
            sender: self.name.clone(),
            target,
            text: mask_outgoing(&self.secrets, &message),
            hops: origin.hops + 1,
            chain: String::new(),
        };
        let profiles = self.roster.profiles.clone();
        let stored = self.roster.write(move |tables| store(tables, request, &origin, &*profiles));
        let (message_id, target) = stored.await.map_err(|error| match error {
            // Only a failed commit leaves it open whether the message is stored.
            AgentError::Storage(_) => ToolError::new(error),
            refusal => not_made(&refusal),
        })?;
        Ok(Receipt { message_id, target, status: "queued" })
    }
}

/// Returns the name of the chain that a task belongs to. A message of the owner begins a new one.
fn chain_of(tables: &BotTables, origin: &TaskOrigin) -> Result<String, AgentError> {
    if let (Some(_), Some(key)) = (&origin.source, &origin.key)
        && let Some(cause) = tables.message(key)?
    {
        return Ok(cause.content.chain);
    }
    let mark = if origin.metadata.contains_key(RESTRICTED) { RESTRICTED } else { "owner" };
    Ok(format!("{mark} {}", origin.unique_id))
}

/// Stores a request unless it is stored already. Returns its number and its target.
fn store(
    tables: &BotTables,
    request: NewBotMessage,
    origin: &TaskOrigin,
    profiles: &dyn Profiles,
) -> Result<(i64, String), AgentError> {
    if let Some(earlier) = tables.message(&request.key)? {
        return Ok((earlier.id, earlier.content.target));
    }
    let sender = roster::find(tables, &request.sender)?;
    let target = roster::find(tables, &request.target)?;
    let chain = chain_of(tables, origin)?;
    let refusal = if target == sender {
        "a bot cannot message itself".into()
    } else if chain.starts_with(RESTRICTED)
        && !profiles.read(&target).is_ok_and(|profile| profile.is_open)
    {
        format!("this work came from the server's token, to which {target} is not open")
    } else if request.hops >= MAX_HOPS {
        // A request needs room for the hop of its reply too.
        format!("a message may pass between bots {MAX_HOPS} times; answer with what you have")
    } else if tables.requests_in_chain(&chain)? >= MAX_REQUESTS_IN_CHAIN {
        format!(
            "one message of the owner may lead to {MAX_REQUESTS_IN_CHAIN} between bots; answer \
             with what you have"
        )
    } else if tables.open_messages(&target)?.len() >= MAX_OPEN_MESSAGES {
        format!("{MAX_OPEN_MESSAGES} messages already wait for {target}")
    } else {
        let request = NewBotMessage { sender, target, chain, ..request };
        return Ok((tables.add_message(&request)?, request.target));
    };
    Err(AgentError::Invalid(format!("nothing was sent, since {refusal}")))
}
