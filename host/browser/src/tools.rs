//! The browser's tools, under Hermes Agent's names, and what all of their results have.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolcell_runtime::{
    AllowedHosts, CallContext, Effect, Tool, ToolError, ToolInternals, ToolState,
};
use url::Url;

use crate::browser::Browser;
use crate::notes::Notes;
use crate::page::Page;
use crate::pool::{Holder, Pool};
use crate::settings::Settings;
use crate::{input, navigation, reading, snapshot};

/// The time for one call, which starts once the browser is ready.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// What to do about a call that takes longer, on an open page and while opening one.
const IF_PAGE_HANGS: &str = "browser_navigate leaves one that hangs";
const IF_OPENING_HANGS: &str = "check that its server is up, or try again later";

#[derive(Serialize, JsonSchema)]
struct Reply<T> {
    success: bool,
    /// Where the browser is after the call.
    url: String,
    #[serde(flatten)]
    result: T,
    #[serde(flatten)]
    notes: Notes,
}

/// Returns the tools. Nothing is looked for or started until `browser_navigate` is called.
pub fn tools(settings: Settings, allowed_hosts: AllowedHosts) -> Vec<Tool> {
    let pool = Arc::new(Pool::new(settings, allowed_hosts));
    let evaluates = |arguments: &Value| match arguments["expression"] {
        Value::Null => Effect::Read,
        _ => Effect::Write,
    };
    vec![
        Tool::keeping_state(
            "browser_navigate",
            "Open a URL in a browser, and return a snapshot, or the elements that match `selector`.\n\
             It runs the page's JavaScript. The other browser tools work on this page.",
            move |arguments, context| navigate(pool.clone(), arguments, context),
        )
        .read_only()
        .taking_url(),
        on_page(
            "browser_snapshot",
            "Describe the page as text, with a ref such as e5 for each thing to click or type in.",
            snapshot::snapshot,
        )
        .read_only(),
        on_page(
            "browser_extract",
            "Return the page's elements that match a CSS selector: text, links, a table's rows.",
            reading::extract,
        )
        .read_only(),
        on_page("browser_click", "Click an element of the page.", input::click),
        on_page("browser_type", "Replace the text in a field of the page.", input::type_text),
        on_page("browser_press", "Press a key in the page.", input::press),
        on_page("browser_scroll", "Scroll the page by most of a window.", navigation::scroll)
            .read_only(),
        on_page("browser_back", "Go back to the page before.", navigation::back).read_only(),
        on_page(
            "browser_console",
            "Return the page's console messages and errors, or the value of a JavaScript expression.",
            reading::console,
        )
        .writes_if(evaluates),
        on_page("browser_get_images", "List the images of the page.", reading::images).read_only(),
        Tool::keeping_state("browser_vision", "Show the model a screenshot of the page.", vision)
            .read_only()
            .acting_on(Box::new(target)),
    ]
}

/// Makes a tool that works on the page which earlier calls have left open.
fn on_page<A, R, F>(name: &str, description: &str, work: fn(Arc<Browser>, A) -> F) -> Tool
where
    A: DeserializeOwned + JsonSchema + Send + 'static,
    R: Serialize + JsonSchema + Send + 'static,
    F: Future<Output = Result<R, ToolError>> + Send + 'static,
{
    let call = move |arguments, context: CallContext| async move {
        let browser = Holder::of(&context.state()?.0)?.browser()?;
        reply(&browser, &context, IF_PAGE_HANGS, work(browser.clone(), arguments)).await
    };
    Tool::keeping_state(name, description, call).acting_on(Box::new(target))
}

/// Returns the page and the element that a call acts on, since a ref alone tells a person nothing.
fn target(state: &ToolState, arguments: &Value) -> Result<Map<String, Value>, ToolError> {
    let browser = Holder::of(state)?.browser()?;
    let page = Page::any(&browser)?;
    let mut target = Map::from_iter([("page".into(), page.url().into())]);
    if let Some(name) = arguments["ref"].as_str() {
        let element = browser.refs.lock().find(name, &page.tab.session)?;
        target.insert("element".into(), element.label.into());
        if element.frame.id != page.tab.id {
            target.insert("frame".into(), element.frame.url.clone().into());
        }
    }
    Ok(target)
}

async fn navigate(
    pool: Arc<Pool>,
    mut arguments: navigation::Arguments,
    context: CallContext,
) -> Result<Reply<navigation::Opened>, ToolError> {
    let url = Url::parse(arguments.url.trim()).map_err(|error| {
        ToolError::invalid_arguments(format!("bad URL, which should start with https://: {error}"))
    })?;
    pool.hosts.check_url(&url)?;
    // Chromium must get the URL that was checked, and not a text that it might read in another way.
    arguments.url = url.into();
    let browser = pool.browser_for(&Holder::of(&context.state()?.0)?, &context).await?;
    let opening = navigation::navigate(browser.clone(), arguments);
    reply(&browser, &context, IF_OPENING_HANGS, opening).await
}

#[derive(Deserialize, JsonSchema)]
struct VisionArguments {
    /// What to look for. It is returned, to stand beside the screenshot.
    #[serde(default)]
    #[schemars(length(max = 10_000))]
    question: String,
    /// Return the screenshot in base64, and do not show it.
    #[serde(default)]
    as_base64: bool,
}

#[derive(Serialize, JsonSchema)]
struct Screenshot {
    question: String,
    /// The PNG, if it was asked for. Otherwise it is among the images of the run's result.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    png_base64: Option<String>,
}

async fn vision(
    VisionArguments { question, as_base64 }: VisionArguments,
    context: CallContext,
) -> Result<Reply<Screenshot>, ToolError> {
    let browser = Holder::of(&context.state()?.0)?.browser()?;
    let taking = async {
        let mut png_base64 = Some(reading::screenshot(&browser).await?);
        if let Some(png) = png_base64.take_if(|_| !as_base64) {
            context.show(png)?;
        }
        Ok(Screenshot { question, png_base64 })
    };
    reply(&browser, &context, IF_PAGE_HANGS, taking).await
}

/// Does a call's work under its rules and its time limit, and adds what has happened meanwhile.
async fn reply<T>(
    browser: &Arc<Browser>,
    context: &CallContext,
    timeout_advice: &str,
    work: impl Future<Output = Result<T, ToolError>>,
) -> Result<Reply<T>, ToolError> {
    let shared = &browser.shared;
    *shared.access.rules.lock() = Some(context.state()?.1);
    shared.tabs.send_modify(|tabs| {
        tabs.requests.clear();
        tabs.accepts_dialogs = false;
    });
    let outcome = tokio::time::timeout(CALL_TIMEOUT, browser.while_alive(work)).await;
    shared.tabs.send_modify(|tabs| tabs.accepts_dialogs = false);
    let page = Page::any(browser);
    let outcome = outcome.unwrap_or_else(|_| {
        if let Ok(page) = &page {
            shared.cdp.send(&page.tab.session, "Page.stopLoading", json!({}));
        }
        Err(ToolError::new(format!(
            "the page did not answer within {CALL_TIMEOUT:?}; {timeout_advice}"
        )))
    });

    let notes = std::mem::take(&mut *shared.access.notes.lock());
    warn_of(&notes, context);
    match outcome {
        Ok(result) => {
            let url = page.map(|page| page.url()).unwrap_or_default();
            Ok(Reply { success: true, url, result, notes })
        }
        Err(error) if notes.refused.is_empty() => Err(error),
        Err(error) => Err(error.detail("refused", json!(notes.refused))),
    }
}

/// Repeats the notes in the run's result, since a script may print nothing of them.
fn warn_of(notes: &Notes, context: &CallContext) {
    if let Some(first) = notes.refused.first() {
        let url = toolcell_runtime::clip(&first.url, 120);
        let warning = format!("A page was refused requests, such as {url}: {}", first.reason);
        context.warn("browser refusal", Some(&warning));
    }
    for warning in &notes.warnings {
        context.warn(warning, Some(warning));
    }
}
