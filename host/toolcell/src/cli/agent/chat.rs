//! `toolcell agent`: one question, or a chat.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::Args;
use tokio::io::{AsyncBufReadExt, BufReader};
use toolcell_agent::{AgentError, Message, View};
use toolcell_runtime::exit_codes::{FAILED, INTERRUPTED, PENDING};
use toolcell_runtime::{Question, clip, plain_text};

use super::proposals;
use crate::agent::{Agent, Conversation, Ending, Event, Outcome};
use crate::cli::cell_builder;
use crate::cli::console::Console;
use crate::cli::printing::{print, print_json, tell};
use crate::cli::signals::asked_to_stop;
use crate::source::read_text;
use crate::{Cell, Config, Error};

const MAX_PROGRESS_BYTES: usize = 160;
const MAX_EFFECTS_LISTED: usize = 20;

#[derive(Args)]
#[command(after_help = "Examples:
  toolcell agent 'which services have no timeout?' --workspace .
  toolcell agent --model qwen3 --base-url http://localhost:11434/v1
  toolcell agent --resume last 'and which have no retries?'")]
pub struct Arguments {
    /// The question, or - to read it from stdin. Without one it is a chat, a line at a time
    prompt: Option<String>,
    /// Go on with a stored conversation: its id, the id's end, or `last`
    #[arg(long, value_name = "ID")]
    resume: Option<String>,
    /// Print each answer as one JSON object
    #[arg(long)]
    json: bool,
}

struct Chat {
    agent: Agent,
    conversation: Conversation,
    console: Console,
    as_json: bool,
}

pub async fn run(arguments: Arguments, config: &Config) -> Result<u8, Error> {
    let console = Console::find();
    let mut cell = cell_builder(config)?;
    cell.side_effects.approver = console.approver();
    let agent = config.agent_builder()?.build(cell)?.entrance("terminal");
    let conversation = match &arguments.resume {
        Some(id) => {
            check_model(id, &agent, config)?;
            agent.resume(id).await?
        }
        None => agent.start().await?,
    };
    let mut chat = Chat { agent, conversation, console, as_json: arguments.json };
    let ended = match arguments.prompt.as_deref() {
        Some("-") => {
            let prompt = read_text(io::stdin()).map_err(unreadable_prompt)?;
            chat.answer(&prompt).await
        }
        Some(prompt) => chat.answer(prompt).await,
        None => chat.read_prompts().await,
    };
    chat.agent.cell().close().await;
    ended
}

fn check_model(id: &str, agent: &Agent, config: &Config) -> Result<(), Error> {
    let stored = agent.service.agent().home.archive.conversation::<Message, View>(id);
    let messages = stored.map_err(AgentError::from)?.messages;
    let models = messages.iter().filter_map(|message| match message {
        Message::Assistant { model, .. } => Some(model.as_str()),
        _ => None,
    });
    config.check_model_for_resume(&Vec::from_iter(models))
}

fn unreadable_prompt(error: io::Error) -> Error {
    Error::invalid(format!("cannot read the prompt: {error}"))
}

impl Chat {
    /// Answers each line of stdin. Returns the exit code of the last answer.
    async fn read_prompts(&mut self) -> Result<u8, Error> {
        let is_typed = io::stdin().is_terminal();
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        let mut exit_code = 0;
        if is_typed {
            tell(
                "Ctrl-C stops an answer, /new starts another conversation, and /exit or Ctrl-D leaves",
            );
        }
        loop {
            write!(io::stderr(), "{}", if is_typed { "> " } else { "" })?;
            let line = tokio::select! {
                line = lines.next_line() => line.map_err(unreadable_prompt)?,
                () = asked_to_stop()? => return Ok(INTERRUPTED),
            };
            match line.as_deref().map(|line| line.trim_start_matches('\u{feff}').trim()) {
                None | Some("/exit" | "/quit") => return Ok(exit_code),
                Some("") => {}
                Some("/new") => {
                    std::mem::replace(&mut self.conversation, self.agent.start().await?)
                        .close()
                        .await
                }
                Some(prompt) => exit_code = self.answer(prompt).await?,
            }
            if exit_code == INTERRUPTED && !is_typed {
                return Ok(exit_code);
            }
        }
    }

    async fn answer(&mut self, prompt: &str) -> Result<u8, Error> {
        if prompt.trim().is_empty() {
            return Err(Error::invalid("the prompt is empty"));
        }
        let home = self.agent.service.agent().home.clone();
        let known = home.proposals()?.len();
        let is_mid_line = AtomicBool::new(false);
        let as_json = self.as_json;
        let end_line = || {
            if is_mid_line.swap(false, Relaxed) {
                print("\n").ok();
            }
        };
        let show = |event: &Event| {
            let note = match event {
                Event::Notice(notice) => format!("toolcell: {notice}"),
                _ if as_json => return,
                Event::Text(text) if !text.is_empty() => {
                    is_mid_line.store(!text.ends_with('\n'), Relaxed);
                    print(&plain_text(&text.replace('\r', ""))).ok();
                    return;
                }
                Event::Call { tool, arguments, .. } => {
                    let shown = arguments["code"]
                        .as_str()
                        .map_or_else(|| arguments.to_string(), str::to_owned);
                    format!(
                        "  {tool}: {}",
                        clip(&shown.trim().replace('\n', "; "), MAX_PROGRESS_BYTES)
                    )
                }
                Event::Result { tool, text, has_failed: true, .. } => {
                    let cause =
                        text.lines().rfind(|line| !line.starts_with("hint: ")).unwrap_or_default();
                    format!("  {tool} failed: {}", clip(cause, MAX_PROGRESS_BYTES))
                }
                _ => return,
            };
            end_line();
            writeln!(io::stderr(), "{}", plain_text(&note)).ok();
        };
        let outcome = self.conversation.ask_with(prompt, show, asked_to_stop()?).await;
        end_line();
        if as_json {
            print_json(&outcome)?;
        }
        let may_ask = outcome.ending != Ending::Interrupted;
        tokio::select! {
            reviewed = proposals::review(&home, known, may_ask.then_some(&self.console)) => reviewed?,
            () = asked_to_stop()? => {}
        }
        Ok(report(&outcome, self.agent.cell()).await)
    }
}

/// Tells the user how an answer ended and which side effects it had. Returns the exit code.
async fn report(outcome: &Outcome, cell: &Cell) -> u8 {
    if let Some(error) = &outcome.error {
        tell(error);
    }
    let effects = &outcome.side_effects;
    if !effects.is_empty() {
        let more = effects
            .len()
            .checked_sub(MAX_EFFECTS_LISTED)
            .filter(|count| *count > 0)
            .map(|count| format!("and {count} more, which runs show lists"));
        let lines = effects
            .iter()
            .take(MAX_EFFECTS_LISTED)
            .chain(&more)
            .map(|line| format!("\n  {}", line.replace('\n', "\\n")));
        tell(&format!("side effects that have happened:{}", String::from_iter(lines)));
    } else if outcome.ending == Ending::Interrupted {
        tell("no side effects have happened");
    }
    if let Some(question) = &outcome.approval {
        let Question { run_id, .. } = question;
        let resume = format!("go on with --resume {}", outcome.conversation_id);
        let details = cell.executor.show(run_id, 0).await.ok().and_then(|run| run.details);
        tell(&match details.map(|details| details.cannot_resume) {
            Some(None) => format!("after `toolcell runs approve {run_id}`, {resume}"),
            Some(Some(why)) => format!(
                "this run cannot go on, since {why}; {resume} on a terminal, where you are asked \
                 when the model makes the call again"
            ),
            None => format!(
                "this run is not in the journal; {resume} on a terminal, where you are asked"
            ),
        });
    }
    writeln!(io::stderr(), "[{outcome}]").ok();
    match outcome.ending {
        Ending::Answered => 0,
        Ending::PendingApproval => PENDING,
        Ending::Failed => FAILED,
        Ending::Interrupted => INTERRUPTED,
        _ => 1,
    }
}
