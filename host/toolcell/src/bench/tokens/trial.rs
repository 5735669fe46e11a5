//! Tries one strategy on one task, through the agent's loop.

use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use toolcell_agent::{Ending, Mode, Outcome, Service, ServiceBuilder, Settings};

use super::scripted::Scripted;
use super::task::Fixture;
use crate::folders::agent_home;
use crate::{Config, Error};

/// This limit stops a user's task whose moves never end.
const MAX_SCRIPTED_TURNS: u32 = 20_000;
const MAX_LIVE_TURNS: u32 = 200;
/// With more tools than this, searching for one costs fewer tokens than listing them all.
const EXPERT_LISTED_TOOLS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Sequential,
    Parallel,
    Expert,
    Code,
}

pub struct Trial {
    pub outcome: Outcome,
    /// Why the trial does not count as a success.
    pub failure: Option<String>,
    pub largest_request: Option<u64>,
}

impl Strategy {
    pub const DIRECT: [Self; 3] = [Self::Sequential, Self::Parallel, Self::Expert];
    pub const ALL: [Self; 4] = [Self::Sequential, Self::Parallel, Self::Expert, Self::Code];

    pub fn label(self) -> &'static str {
        match self {
            Self::Sequential => "one call a turn",
            Self::Parallel => "parallel calls",
            Self::Expert => "expert calls",
            Self::Code => "code",
        }
    }

    /// Returns the text that is added to the task's prompt for a real model.
    fn instruction(self) -> &'static str {
        match self {
            Self::Sequential => "\nMake only one tool call in each reply.",
            Self::Parallel => "\nMake all the tool calls that you can at once.",
            Self::Expert => {
                "\nChoose the tool calls that cost the fewest tokens, such as one good search."
            }
            Self::Code => "",
        }
    }

    fn apply(self, settings: &mut Settings) {
        settings.mode = if self == Self::Code { Mode::Code } else { Mode::Direct };
        // Only the expert searches for tools. The other strategies get the whole list.
        settings.max_listed_tools =
            if self == Self::Expert { EXPERT_LISTED_TOOLS } else { usize::MAX };
    }

    pub async fn scripted(self, fixture: &Fixture) -> Result<Trial, Error> {
        let model = Arc::new(Scripted::new(fixture.driver.clone(), self));
        // Compression would lose what the later moves need.
        let mut settings = Settings {
            max_turns: MAX_SCRIPTED_TURNS,
            context_tokens: usize::MAX,
            ..Settings::default()
        };
        self.apply(&mut settings);
        let executor = fixture.cell().build()?.executor;
        let service =
            ServiceBuilder::new(vec![model.clone()], agent_home(fixture.home()), settings);
        let trial = attempt(service.build(executor)?, fixture, &fixture.brief.prompt).await?;
        Ok(Trial { largest_request: Some(model.largest_request().await), ..trial })
    }

    pub async fn live(self, fixture: &Fixture, config: &Config) -> Result<Trial, Error> {
        let max_turns = config.options.max_turns.map_or(MAX_LIVE_TURNS, u32::from);
        let mut builder = config.agent_builder()?.max_turns(max_turns);
        self.apply(&mut builder.settings);
        // The fallbacks are dropped, since the figures must be those of one model.
        builder.providers.truncate(1);
        attempt(
            builder.build(fixture.cell())?.service,
            fixture,
            &(fixture.brief.prompt.clone() + self.instruction()),
        )
        .await
    }
}

async fn attempt(service: Service, fixture: &Fixture, prompt: &str) -> Result<Trial, Error> {
    let conversation = service.start(Default::default()).await?;
    let outcome = conversation.ask(prompt).await;
    conversation.close().await;
    let failure = match outcome.ending {
        Ending::Answered => {
            match fixture.driver.ask("check", json!({"answer": outcome.answer})).await {
                Ok(true) => None,
                Ok(false) => Some(format!(
                    "the answer is wrong: {}",
                    toolcell_runtime::clip(&outcome.answer, 200)
                )),
                Err(why) => Some(why),
            }
        }
        _ => outcome.error.clone(),
    };
    fixture.driver.close().await;
    Ok(Trial { outcome, failure, largest_request: None })
}
