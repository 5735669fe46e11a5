//! Tries one strategy on one task, through the agent's loop.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use serde_json::json;
use toolcell_agent::{Ending, Event, Mode, Outcome, Service, ServiceBuilder, Settings, Stage};

use super::scripted::Scripted;
use super::task::Fixture;
use crate::folders::{STATE, agent_home};
use crate::{CellBuilder, Config, Error};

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
    Skill,
}

pub struct Trial {
    pub outcome: Outcome,
    /// Why the trial does not count as a success.
    pub failure: Option<String>,
    pub largest_request: Option<u64>,
    /// The part of the usage that went to the scripts' calls of `ask_model`.
    pub inner_tokens: u64,
}

impl Strategy {
    pub const DIRECT: [Self; 3] = [Self::Sequential, Self::Parallel, Self::Expert];
    pub const ALL: [Self; 5] =
        [Self::Sequential, Self::Parallel, Self::Expert, Self::Code, Self::Skill];

    pub fn label(self) -> &'static str {
        match self {
            Self::Sequential => "one call a turn",
            Self::Parallel => "parallel calls",
            Self::Expert => "expert calls",
            Self::Code => "code",
            Self::Skill => "saved skill",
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
            Self::Code | Self::Skill => "",
        }
    }

    fn apply(self, settings: &mut Settings) {
        settings.mode = if Self::DIRECT.contains(&self) { Mode::Direct } else { Mode::Code };
        // Only the expert searches for tools. The other strategies get the whole list.
        settings.max_listed_tools =
            if self == Self::Expert { EXPERT_LISTED_TOOLS } else { usize::MAX };
    }

    /// Returns the cell in which the strategy works, once its home has what the strategy needs.
    fn cell(self, fixture: &Fixture) -> Result<CellBuilder, Error> {
        let mut agent_tools = Vec::new();
        if fixture.brief.asks_model && !Self::DIRECT.contains(&self) {
            agent_tools.push("ask_model");
        }
        if self == Self::Skill {
            fixture.save_skills()?;
            agent_tools.push("skill_view");
        }
        Ok(fixture.cell(&agent_tools))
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
        let service = ServiceBuilder::new(
            vec![model.clone()],
            agent_home(fixture.home(), fixture.home().join(STATE).into()),
            settings,
        );
        let mut cell = self.cell(fixture)?;
        cell.built_in.extend(service.tools());
        if cell.grants_built_in("ask_model") {
            cell.built_in.push(service.ask_model());
        }
        let executor = cell.build()?.executor;
        let trial = attempt(service.build(executor)?, fixture, &fixture.brief.prompt).await?;
        Ok(Trial { largest_request: Some(model.largest_request().await), ..trial })
    }

    pub async fn live(self, fixture: &Fixture, config: &Config) -> Result<Trial, Error> {
        let max_turns = config.options.max_turns.map_or(MAX_LIVE_TURNS, u32::from);
        let mut builder = config.agent_builder()?.max_turns(max_turns);
        self.apply(&mut builder.settings);
        // The other models are dropped, since the figures must be those of one model.
        builder.providers.truncate(1);
        builder.auxiliary.clear();
        attempt(
            builder.build(self.cell(fixture)?)?.service,
            fixture,
            &(fixture.brief.prompt.clone() + self.instruction()),
        )
        .await
    }
}

async fn attempt(service: Service, fixture: &Fixture, prompt: &str) -> Result<Trial, Error> {
    let conversation = service.start(Default::default()).await?;
    let inner_tokens = AtomicU64::new(0);
    let on_event = |event: &Event| {
        if let Event::ModelGenerated { stage: Stage::AskModel, usage, .. } = event {
            inner_tokens.fetch_add(usage.total(), Ordering::Relaxed);
        }
    };
    let outcome = conversation.ask_with(prompt, on_event, std::future::pending()).await;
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
    Ok(Trial { outcome, failure, largest_request: None, inner_tokens: inner_tokens.into_inner() })
}
