//! The part of `toolcell doctor` that starts the browser.

use serde::Serialize;
use toolcell_runtime::plain_text;

use crate::{Cell, Config, Error};

#[derive(Serialize)]
pub struct BrowserCheck {
    /// Chromium's name and version, if it has started.
    browser: Option<String>,
    pub works: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
    advice: Vec<String>,
}

pub async fn check_browser(config: &Config) -> Result<BrowserCheck, Error> {
    let settings = config.apply_browser_options(Cell::builder())?.browser;
    Ok(match toolcell_browser::probe(&settings).await {
        Ok((version, memory_limit)) => {
            let mut advice =
                vec![format!("{:<18}{:<14}{memory_limit}", "--browser-memory", "sampled")];
            advice.extend(
                (!settings.is_sandboxed).then(|| toolcell_browser::NO_SANDBOX_WARNING.into()),
            );
            BrowserCheck { browser: Some(version), works: true, problem: None, advice }
        }
        Err(why) => {
            BrowserCheck { browser: None, works: false, problem: Some(why), advice: Vec::new() }
        }
    })
}

impl BrowserCheck {
    pub fn text(&self) -> String {
        let heading = match &self.browser {
            Some(version) => format!("browser: works ({version})\n"),
            None => "browser: not available\n".into(),
        };
        let notes = self.problem.iter().chain(&self.advice).map(|note| format!("  {note}\n"));
        plain_text(&(heading + &String::from_iter(notes)))
    }
}
