//! `toolcell agent`: one question, or a chat.

mod answering;
#[cfg(feature = "bots")]
mod bot;
mod commands;
mod input;
mod progress;
mod report;
mod session;
#[cfg(feature = "bots")]
mod watcher;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use serde::Deserialize;
use serde::de::IgnoredAny;
use toolcell_agent::AgentError;
use toolcell_agent::input::has_secret_shape;
use toolcell_agent::service::view::flags_of_unfinished;
use toolcell_runtime::exit_codes::INTERRUPTED;

use self::input::PipedLines;
use self::session::{Session, Source};
use super::proposals;
use crate::agent::{Agent, Conversation};
use crate::cli::cell_builder;
use crate::cli::console::{Console, History, Keyboard};
use crate::cli::printing::tell;
use crate::cli::signals::{Signals, asked_to_stop};
use crate::config::Invocation;
use crate::{Config, Error, folders};

const ENTRANCE: &str = "terminal";
/// After this long, the user is told why the command has not ended yet.
const QUIET_WAIT: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell agent 'which services have no timeout?' --workspace .
  toolcell agent --model qwen3 --base-url http://localhost:11434/v1
  toolcell agent --resume last 'and which have no retries?'")]
pub struct Arguments {
    /// The question, or - to read it from stdin. Without one it is a chat
    prompt: Option<String>,
    /// Go on with a stored conversation: its id, the id's end, or `last`
    #[arg(long, value_name = "ID")]
    resume: Option<String>,
    /// Send a picture with the first message
    #[arg(long, value_name = "FILE")]
    picture: Vec<PathBuf>,
    /// Add all of stdin to the prompt
    #[arg(long, requires = "prompt")]
    stdin: bool,
    /// Print each answer as one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments, config: &Config) -> Result<u8, Error> {
    // These come first, since going on with a message may move to its folder.
    let cache = folders::cache();
    let images = arguments.picture.iter().map(|path| input::read_image(path));
    let images = images.collect::<Result<_, _>>()?;
    let restored = config_of_unfinished(&arguments, config)?;
    let config = restored.as_ref().unwrap_or(config);
    let mut cell = cell_builder(config)?;
    cell.cache = cache;
    let agent = config.agent_builder()?.build(cell)?.entrance(ENTRANCE);
    let mut session = match open(&agent, &arguments, config).await {
        Ok(session) => session,
        Err(error) => {
            agent.cell().close().await;
            return Err(error);
        }
    };
    session.images = images;
    let old_proposals = session.known_proposals;
    let ended = match &arguments.prompt {
        Some(prompt) => session.answer_once(prompt, arguments.stdin).await,
        None => session.chat(arguments.resume.is_some()).await,
    };
    session.close().await;
    let finished = finish(&agent, old_proposals, matches!(ended, Ok(INTERRUPTED))).await;
    ended.and_then(|exit_code| finished.map(|()| exit_code))
}

/// If the command is to go on with an unfinished message, returns the settings of the command that
/// took that message, with the present flags on top. It also moves to that command's folder, since
/// its tools started there.
fn config_of_unfinished(arguments: &Arguments, config: &Config) -> Result<Option<Config>, Error> {
    let (Some(id), None) = (&arguments.resume, &arguments.prompt) else { return Ok(None) };
    let Some(flags) = flags_of_unfinished(&*config.agent_home()?, id, ENTRANCE)? else {
        return Ok(None);
    };
    let stored: Invocation = serde_json::from_value(flags).map_err(Error::failed)?;
    let folder = stored.cwd.clone();
    let restored = stored.config_again(config)?;
    std::env::set_current_dir(&folder).map_err(|cause| Error::Folder {
        role: "folder of the unfinished message",
        path: folder,
        cause,
    })?;
    tell("this chat has the options of the command that took its unfinished message");
    Ok(Some(restored))
}

async fn open(agent: &Agent, arguments: &Arguments, config: &Config) -> Result<Session, Error> {
    let conversation = match &arguments.resume {
        Some(id) => resume(id, agent, config).await?,
        None => agent.start().await?,
    };
    let mut session = session_on(agent, conversation, arguments.prompt.is_some(), config)?;
    session.as_json = arguments.json;
    Ok(session)
}

fn session_on(
    agent: &Agent,
    conversation: Conversation,
    has_prompt: bool,
    config: &Config,
) -> Result<Session, Error> {
    let known_proposals = agent.service.agent().home.proposals()?.len();
    // The editor swaps the handler of SIGINT while it is open, so ours must be there first.
    let mut signals = Signals::listen()?;
    let mut console = Console::find();
    let source = match (has_prompt, io::stdin().is_terminal()) {
        (true, _) => Source::Nothing,
        (false, false) => Source::Piped(PipedLines::new()),
        (false, true) => {
            signals.add_hangup()?;
            let keyboard = Keyboard::open(history(agent, config)?)?;
            console = console.with_keyboard(&keyboard);
            Source::Keyboard(keyboard)
        }
    };
    let mut session = Session::new(agent.clone(), conversation, console, source, signals);
    session.known_proposals = known_proposals;
    Ok(session)
}

fn history(agent: &Agent, config: &Config) -> Result<History, Error> {
    let executor = agent.cell().executor.clone();
    let has_secret =
        move |line: &str| executor.settings.secrets.mask(line).1 > 0 || has_secret_shape(line);
    let file = config.home()?.join(folders::STATE).join("chat-history");
    Ok(History { file, has_secret: Box::new(has_secret) })
}

/// Finds a conversation, and refuses it if its history would go to another maker's model unasked.
async fn resume(id: &str, agent: &Agent, config: &Config) -> Result<Conversation, Error> {
    #[derive(Deserialize)]
    struct Author {
        model: Option<String>,
    }

    let archive = &agent.service.agent().home.archive;
    let header = archive.header(id).map_err(AgentError::from)?;
    let is_chosen = config.options.model.is_some() || config.options.base_url.is_some();
    // The service itself holds a conversation to the model that its options name.
    if !is_chosen && !header.options["model"].is_string() {
        let stored = archive.conversation::<Author, IgnoredAny>(&header.id);
        let authors = stored.map_err(AgentError::from)?.messages;
        let models = authors.iter().filter_map(|author| author.model.as_deref());
        config.check_model_for_resume(&Vec::from_iter(models))?;
    }
    agent.resume(&header.id).await
}

/// Waits for the reviews in the background and shows what they propose, unless the user asks to
/// stop. Then it closes the cell.
async fn finish(agent: &Agent, old_proposals: usize, is_interrupted: bool) -> Result<(), Error> {
    let console = Console::find();
    let explain_wait = async {
        tokio::time::sleep(QUIET_WAIT).await;
        if !console.is_asking() {
            tell("waiting for the review of this conversation; Ctrl-C skips it");
        }
        std::future::pending().await
    };
    let reviewed = match is_interrupted {
        true => None,
        false => tokio::select! {
            reviewed = proposals::finish_reviews(agent, old_proposals, Some(&console)) => Some(reviewed),
            () = asked_to_stop()? => None,
            () = explain_wait => None,
        },
    };
    match reviewed {
        Some(_) => agent.finish().await,
        None => agent.cell().close().await,
    }
    reviewed.unwrap_or(Ok(()))
}
