//! The settings that all of an agent's conversations share. They are plain data, so that every other
//! module can read them.

pub mod context;
pub mod learning;
pub mod recall;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::context::ContextSettings;
use self::learning::LearningSettings;
use self::recall::RecallSettings;
use crate::Usage;

/// How the model reaches tools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// The model writes scripts for `execute_code`, and the scripts call the tools.
    #[default]
    Code,
    /// The model calls each tool itself, with an ordinary tool call.
    Direct,
    /// The model is offered `execute_code` and the tools, and chooses between them.
    Both,
}

/// What a million tokens of a model cost, in any one currency.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// The default is the price of other input.
    pub cache_read: Option<f64>,
    /// The default is the price of other input.
    pub cache_write: Option<f64>,
}

impl Price {
    #[doc(hidden)]
    pub fn is_valid(&self) -> bool {
        let all = [Some(self.input), Some(self.output), self.cache_read, self.cache_write];
        all.into_iter().flatten().all(|price| price >= 0.0)
    }

    pub(crate) fn of(&self, usage: Usage) -> f64 {
        let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        let parts = [
            (usage.input_tokens.saturating_sub(cached), self.input),
            (usage.cache_read_tokens, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write_tokens, self.cache_write.unwrap_or(self.input)),
            (usage.output_tokens, self.output),
        ];
        parts.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() / 1e6
    }
}

#[derive(Clone)]
pub struct Settings {
    pub mode: Mode,
    /// The most replies that the model may give for one answer.
    pub max_turns: u32,
    /// The size of the model's window.
    pub context_tokens: usize,
    /// The most tools that are offered one by one. If there are more, the model gets `search_tools`
    /// and `call_tool` instead.
    pub max_listed_tools: usize,
    /// The most tokens that one answer, or one script outside a conversation, may use together with
    /// all of its children.
    pub max_tokens_total: Option<u64>,
    /// The most model requests at once, over all conversations.
    pub max_concurrency: Option<usize>,
    /// The most children of one run that work at once.
    pub max_children: usize,
    pub child_timeout: Duration,
    /// Lists of tools by a name, which stands for them wherever a conversation's tools are chosen.
    pub toolsets: BTreeMap<String, Vec<String>>,
    /// The tools and toolsets of each entrance. One that is not listed has all of the host's.
    pub entrances: BTreeMap<String, Vec<String>>,
    /// The tools that most entrances lack, each with the entrances that have it by default. Any other
    /// entrance has such a tool only if its list names it, and `*` does not.
    pub optional_tools: BTreeMap<String, Vec<String>>,
    /// Prices by the name of their model.
    pub prices: BTreeMap<String, Price>,
    pub context: ContextSettings,
    pub learning: LearningSettings,
    pub recall: RecallSettings,
}

impl Settings {
    /// Replaces the name of each toolset with its tools.
    pub fn expand_toolsets(&self, names: &[String]) -> Vec<String> {
        let tools_of =
            |name: &String| self.toolsets.get(name).cloned().unwrap_or_else(|| vec![name.clone()]);
        names.iter().flat_map(tools_of).collect()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Code,
            max_turns: 30,
            context_tokens: 128_000,
            // OpenAI takes at most 128 tools.
            max_listed_tools: 120,
            max_tokens_total: None,
            max_concurrency: None,
            max_children: 8,
            child_timeout: Duration::from_secs(10 * 60),
            toolsets: BTreeMap::new(),
            entrances: BTreeMap::new(),
            optional_tools: BTreeMap::new(),
            prices: BTreeMap::new(),
            context: ContextSettings::default(),
            learning: LearningSettings::default(),
            recall: RecallSettings::default(),
        }
    }
}
