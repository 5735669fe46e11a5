//! Chooses a model, its protocol, its address and its key.

use serde::Deserialize;
use serde_json::{Map, Value};

#[cfg(feature = "cli")]
use crate::Error;
use crate::agent::Provider;
use crate::config::Config;
use crate::config::values::Api;
use crate::config::variables::Variables;
use crate::with::With;

const DEFAULT_ANTHROPIC_MODEL: &str = "claude-sonnet-5-6";
const DEFAULT_OPENAI_MODEL: &str = "gpt-6.2-sol";

/// One model and where it is. The options describe the first, and each `[[fallback]]` or
/// `[auxiliary.NAME]` table another.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Endpoint {
    model: Option<String>,
    provider: Option<Api>,
    base_url: Option<String>,
    api_key_env: Option<String>,
    context_tokens: Option<usize>,
    /// The fields to add to the body of each request.
    pub request: Map<String, Value>,
}

/// Takes a blank variable as one that is not set.
fn unless_blank(value: Option<String>) -> Option<String> {
    value.filter(|value| !value.trim().is_empty())
}

/// Whether a word is made of capital words and short numbers, as `MY_KEY_2` is and no key would be.
fn is_plainly_a_name(word: &str) -> bool {
    let is_plain = |part: &str| {
        let letters = part.trim_end_matches(|last: char| last.is_ascii_digit());
        let is_short = letters.len() <= 12 && part.len() - letters.len() <= 2;
        is_short && letters.chars().all(|letter| letter.is_ascii_uppercase())
    };
    word.starts_with(|first: char| first.is_ascii_uppercase()) && word.split('_').all(is_plain)
}

/// Returns the key in the variable that `api_key_env` names.
pub fn named_key(name: &str, variables: &Variables) -> Result<String, String> {
    unless_blank(variables.named(name)).ok_or_else(|| {
        // What was given may be the key itself, by mistake, and must then not be quoted.
        let shown = if is_plainly_a_name(name) { name } else { "it" };
        let place = match variables.own {
            Some(_) => format!("the file .env of the {}'s folder", variables.whose),
            None => "the environment".into(),
        };
        format!("the variable that api_key_env names is not set; put {shown} in {place}")
    })
}

impl Endpoint {
    fn api(&self, variables: &Variables) -> Api {
        let variable = |name| unless_blank(variables.unnamed(name));
        let is_claude = match &self.model {
            Some(model) => model.starts_with("claude"),
            None => self.base_url.is_none() && variable("ANTHROPIC_API_KEY").is_some(),
        };
        self.provider.unwrap_or(if is_claude { Api::Anthropic } else { Api::Openai })
    }

    pub fn provider(self, is_fallback: bool, variables: &Variables) -> Result<Provider, String> {
        let variable = |name: &str| unless_blank(variables.unnamed(name));
        let api = self.api(variables);
        let (prefix, default_model) = match api {
            Api::Anthropic => ("ANTHROPIC", DEFAULT_ANTHROPIC_MODEL),
            _ => ("OPENAI", DEFAULT_OPENAI_MODEL),
        };
        let model = self.model.unwrap_or(default_model.into());
        let provider = match api {
            Api::Anthropic => Provider::anthropic(model),
            Api::Openai => Provider::openai(model),
            Api::OpenaiChat => Provider::openai_chat(model),
            Api::OpenaiResponses => Provider::openai_responses(model),
        };
        // A fallback at another address gets a key only if it names one, so that the first
        // provider's key is not sent there.
        let is_elsewhere = is_fallback && self.base_url.is_some();
        let base_url = self.base_url.or_else(|| variable(&format!("{prefix}_BASE_URL")));
        let key = match self.api_key_env {
            Some(name) => Some(named_key(&name, variables)?),
            None => variable(&format!("{prefix}_API_KEY")).filter(|_| !is_elsewhere),
        };
        if key.is_none() && base_url.is_none() {
            return Err(match variables.own {
                Some(_) => format!(
                    "{prefix}_API_KEY is not in the file .env of the {0}'s folder; put it or another \
                     provider's key there, or set api_key_env or base_url in the {0}'s config",
                    variables.whose
                ),
                None => format!(
                    "{prefix}_API_KEY is not set; set it or another provider's key, or pass --base-url for a local model"
                ),
            });
        }
        let provider = provider.with(key, Provider::api_key).with(base_url, Provider::base_url);
        let provider = provider.with(self.context_tokens, Provider::context_tokens);
        Ok(provider.with(self.request, |provider, (name, value)| provider.field(name, value)))
    }
}

impl Config {
    pub(super) fn first_endpoint(&self) -> Endpoint {
        let options = &self.options;
        Endpoint {
            model: options.model.clone(),
            provider: options.provider,
            base_url: options.base_url.clone(),
            api_key_env: options.api_key_env.clone(),
            context_tokens: None,
            request: Map::new(),
        }
    }

    /// Fails if a conversation in which these models have answered would go to another maker only
    /// because no model was chosen. Its history may be private to a local model.
    #[cfg(feature = "cli")]
    pub(crate) fn check_model_for_resume(&self, earlier_models: &[&str]) -> Result<(), Error> {
        let endpoint = self.first_endpoint();
        let is_of_default_maker = |model: &&str| match endpoint.api(&self.variables) {
            Api::Anthropic => model.starts_with("claude"),
            // OpenAI's open models, such as gpt-oss, mostly run elsewhere.
            _ => model.starts_with("gpt-") && !model.starts_with("gpt-oss"),
        };
        let is_chosen = endpoint.model.is_some() || endpoint.base_url.is_some();
        match earlier_models.last() {
            Some(model) if !is_chosen && !earlier_models.iter().any(is_of_default_maker) => {
                Err(Error::invalid(format!(
                    "this conversation was with {model:?}, and its history would now go to the \
                     default model; pass the --model and --base-url that it should go on with"
                )))
            }
            _ => Ok(()),
        }
    }
}
