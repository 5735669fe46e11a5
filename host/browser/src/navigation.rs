//! Opens a URL, goes back, and scrolls.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use toolcell_runtime::{ToolError, ToolErrorInternals, clip};
use url::Url;

use crate::browser::Browser;
use crate::cdp::text;
use crate::page::{Page, read, settle};
use crate::reading::{self, ExtractArguments, Extraction, NoArguments};
use crate::snapshot::{self, Snapshot};
use crate::tabs::Tab;

const SCROLL: &str = include_str!("../js/scroll.js");
/// A tab that does not answer within this time is replaced, and not asked to leave its page.
const HUNG_AFTER: Duration = Duration::from_secs(3);

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    pub url: String,
    /// Return the elements that match this, as browser_extract does, in place of a snapshot.
    selector: Option<String>,
    /// The seconds to wait for a first match.
    #[serde(default)]
    #[schemars(range(min = 0, max = 20))]
    wait: f64,
}

#[derive(Serialize, JsonSchema)]
pub struct Opened {
    title: String,
    /// The HTTP status. One such as 404 is no error.
    status: Option<u64>,
    #[serde(flatten)]
    snapshot: Option<Snapshot>,
    #[serde(flatten)]
    extraction: Option<Extraction>,
}

pub async fn navigate(browser: Arc<Browser>, arguments: Arguments) -> Result<Opened, ToolError> {
    let Arguments { url, selector, wait } = arguments;
    let tab = only_tab(&browser).await?;
    browser.shared.access.failures.lock().clear();
    browser.shared.tabs.send_modify(|tabs| {
        if let Some(tab) = tabs.by_id(&tab.id) {
            (tab.requested_url, tab.refusal) = (url.clone(), None);
        }
    });
    let started =
        browser.shared.cdp.call(&tab.session, "Page.navigate", json!({"url": url})).await?;
    settle(&browser).await;
    if let Some(problem) = started["errorText"].as_str() {
        return Err(why_not_opened(&browser, &tab, problem));
    }
    let (snapshot, extraction) = match selector {
        Some(selector) => {
            let arguments = ExtractArguments { selector, wait };
            (None, Some(reading::extract(browser.clone(), arguments).await?))
        }
        None => (Some(snapshot::snapshot(browser.clone(), Default::default()).await?), None),
    };
    let heading = |page: Arc<Page>| async move { Ok((page.title().await?, page.tab.status)) };
    let (title, status) = read(&browser, heading).await?;
    Ok(Opened { title, status, snapshot, extraction })
}

/// Closes all tabs but the current one, and that too if it hangs. Returns the tab to use.
async fn only_tab(browser: &Browser) -> Result<Tab, ToolError> {
    let mut open = browser.shared.tabs.borrow().open.clone();
    if let Some(tab) = open.pop() {
        let asked =
            browser.shared.cdp.call(&tab.session, "Runtime.evaluate", json!({"expression": "0"}));
        if matches!(timeout(HUNG_AFTER, asked).await, Ok(Ok(_))) {
            open.iter().for_each(|other| browser.shared.close_tab(other));
            return Ok(tab);
        }
    }
    browser.replace_tabs().await
}

fn why_not_opened(browser: &Browser, tab: &Tab, problem: &str) -> ToolError {
    let tabs = browser.shared.tabs.borrow();
    let tab = tabs.open.iter().find(|open| open.id == tab.id).unwrap_or(tab);
    let message = |why: &str| format!("{} was not opened: {why}", clip(&tab.requested_url, 300));
    let origin = Url::parse(&tab.requested_url).map(|url| url.origin());
    let of_proxy =
        origin.ok().and_then(|origin| browser.shared.access.failures.lock().remove(&origin));
    match (tab.refusal.as_ref().map(ToolError::denied).or(of_proxy), tab.status) {
        (Some(error), _) if error.is_denied() => ToolError::denied(message(&error.to_string())),
        (Some(error), _) => ToolError::new(message(&error.to_string())),
        (None, Some(status)) if problem == "net::ERR_HTTP_RESPONSE_CODE_FAILURE" => {
            ToolError::new(message(&format!("the server sent the status {status}, and no page")))
                .detail("status", status)
        }
        (None, _) => ToolError::new(message(problem)),
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Nothing {}

pub async fn back(browser: Arc<Browser>, _: NoArguments) -> Result<Nothing, ToolError> {
    let page = Page::any(&browser)?;
    let history = page.call(&page.tab.session, "Page.getNavigationHistory", json!({})).await?;
    let earlier = history["currentIndex"].as_u64().and_then(|index| index.checked_sub(1));
    let earlier = earlier.map(|index| &history["entries"][index as usize]);
    match earlier.filter(|entry| text(&entry["url"]).starts_with("http")) {
        Some(entry) => {
            let entry = json!({"entryId": entry["id"]});
            page.call(&page.tab.session, "Page.navigateToHistoryEntry", entry).await?;
        }
        None if browser.shared.tabs.borrow().open.len() > 1 => browser.shared.close_tab(&page.tab),
        None => return Err(ToolError::not_found("there is no earlier page")),
    }
    settle(&browser).await;
    Page::current(&browser).map(|_| Nothing {})
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Up,
    Down,
}

#[derive(Deserialize, JsonSchema)]
pub struct ScrollArguments {
    direction: Direction,
}

#[derive(Serialize, JsonSchema)]
pub struct Scrolled {
    scrolled: Direction,
    /// False if the page was at its end already.
    moved: bool,
}

pub async fn scroll(
    browser: Arc<Browser>,
    arguments: ScrollArguments,
) -> Result<Scrolled, ToolError> {
    let page = Page::current(&browser)?;
    let moved = page.run(&*page.main_frame().await?, SCROLL, json!(arguments.direction)).await?;
    settle(&browser).await;
    Ok(Scrolled { scrolled: arguments.direction, moved: moved == true })
}
