//! The tab that the tools work on: its frames, our scripts in it, and waiting for it to settle.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};
use toolcell_runtime::{ToolError, clip};

use crate::browser::Browser;
use crate::cdp::{CdpError, text};
use crate::events::describe_exception;
use crate::tabs::{Frame, Tab, Tabs};

const MAX_FRAMES: usize = 50;
const MAX_READINGS: usize = 3;
const MAX_URL_BYTES: usize = 8000;
/// A frame of another site may hang while its page does not.
pub const FRAME_TIMEOUT: Duration = Duration::from_secs(5);
/// A page that is still loading after this long is used as it is.
const LOAD_TIMEOUT: Duration = Duration::from_secs(15);
/// The same holds for a loaded page that still waits for data, which it may do for ever.
const DATA_TIMEOUT: Duration = Duration::from_secs(5);
/// The page gets this long to act on what has happened, by its own clock.
const PAUSE: &str = "() => new Promise(resolve => setTimeout(resolve, 25))";

pub struct Page {
    pub browser: Arc<Browser>,
    pub tab: Tab,
}

impl Page {
    /// Returns the current tab, whatever it shows.
    pub fn any(browser: &Arc<Browser>) -> Result<Self, ToolError> {
        let tab = browser.shared.tabs.borrow().current().cloned();
        let tab = tab.filter(|tab| tab.is_popup || !["", "about:blank"].contains(&&*tab.url));
        let no_page = || ToolError::not_found("no page is open; call browser_navigate(url) first");
        Ok(Self { browser: browser.clone(), tab: tab.ok_or_else(no_page)? })
    }

    /// Returns the current tab if it shows a page of the web, and none of Chromium's own.
    pub fn current(browser: &Arc<Browser>) -> Result<Self, ToolError> {
        let page = Self::any(browser)?;
        let scheme = page.tab.url.split(':').next().unwrap_or_default();
        if page.tab.has_failed || !["http", "https", "blob", "about", ""].contains(&scheme) {
            let url = clip(&page.tab.url, 200);
            let problem = format!("{url} could not be loaded; go back, or navigate elsewhere");
            return Err(ToolError::not_found(problem));
        }
        Ok(page)
    }

    /// Whether the current tab still has the document that it had when this value was made.
    fn is_still_shown(&self, tabs: &Tabs) -> bool {
        tabs.current()
            .is_some_and(|now| now.id == self.tab.id && now.documents == self.tab.documents)
    }

    pub fn url(&self) -> String {
        clip(&self.tab.url, MAX_URL_BYTES).into()
    }

    pub async fn call(
        &self,
        session: &str,
        method: &str,
        params: Value,
    ) -> Result<Value, CdpError> {
        self.browser.shared.cdp.call(session, method, params).await
    }

    pub fn warn(&self, warning: impl AsRef<str>) {
        self.browser.shared.warn(warning);
    }

    /// Returns the frames that one session has, with its own first.
    pub async fn frames_of(&self, session: &str) -> Result<Vec<Arc<Frame>>, CdpError> {
        let tree = self.call(session, "Page.getFrameTree", json!({})).await?;
        let (mut frames, mut unvisited) = (Vec::new(), vec![&tree["frameTree"]]);
        while let Some(node) = unvisited.pop() {
            let [id, loader, url] = ["id", "loaderId", "url"].map(|key| text(&node["frame"][key]));
            let (session, url) = (session.into(), clip(url, MAX_URL_BYTES).into());
            if node["frame"]["unreachableUrl"].is_null() || frames.is_empty() {
                frames.push(Arc::new(Frame { session, id: id.into(), loader: loader.into(), url }));
            }
            unvisited.extend(node["childFrames"].as_array().into_iter().flatten().rev());
        }
        Ok(frames)
    }

    pub async fn main_frame(&self) -> Result<Arc<Frame>, CdpError> {
        Ok(self.frames_of(&self.tab.session).await?.swap_remove(0))
    }

    /// Returns the tab's frames, with the main one first.
    pub async fn frames(&self) -> Result<Vec<Arc<Frame>>, CdpError> {
        let mut frames = self.frames_of(&self.tab.session).await?;
        let sessions = {
            let tabs = self.browser.shared.tabs.borrow();
            let own =
                tabs.remote_frames.iter().filter(|frame| frame.tab_session == self.tab.session);
            Vec::from_iter(own.take(MAX_FRAMES).map(|frame| frame.session.clone()))
        };
        let asked = sessions.iter().map(|session| timeout(FRAME_TIMEOUT, self.frames_of(session)));
        for answer in futures::future::join_all(asked).await {
            match answer {
                Ok(Ok(more)) => frames.extend(more),
                _ => self.warn("A frame did not answer, and is left out."),
            }
        }
        if frames.len() > MAX_FRAMES {
            self.warn(format!("Only the first {MAX_FRAMES} frames of the page were read."));
            frames.truncate(MAX_FRAMES);
        }
        Ok(frames)
    }

    /// Returns the context in which our scripts see a frame's document. The page's own scripts
    /// cannot change the built-in functions there.
    pub async fn world(&self, frame: &Frame) -> Result<Value, CdpError> {
        let world = json!({"frameId": frame.id, "worldName": "toolcell"});
        let mut made = self.call(&frame.session, "Page.createIsolatedWorld", world).await?;
        Ok(made["executionContextId"].take())
    }

    /// Calls one of our functions in a frame, with one argument.
    pub async fn run(
        &self,
        frame: &Frame,
        function: &str,
        argument: Value,
    ) -> Result<Value, ToolError> {
        let place = json!({"executionContextId": self.world(frame).await?});
        self.run_at(frame, place, function, argument).await
    }

    /// Works like [`run`](Self::run). `place` names the context, or the object that is to be `this`.
    pub async fn run_at(
        &self,
        frame: &Frame,
        mut place: Value,
        function: &str,
        argument: Value,
    ) -> Result<Value, ToolError> {
        place["functionDeclaration"] = function.into();
        place["arguments"] = json!([{"value": argument}]);
        (place["returnByValue"], place["awaitPromise"]) = (true.into(), true.into());
        let answer = self.call(&frame.session, "Runtime.callFunctionOn", place).await?;
        Ok(result_of(answer)?["value"].take())
    }

    pub async fn title(&self) -> Result<String, ToolError> {
        let function = "() => document.title.slice(0, 1000)";
        Ok(text(&self.run(&*self.main_frame().await?, function, Value::Null).await?).into())
    }
}

/// Returns the object that a script has ended with, or its exception as an error.
pub fn result_of(mut answer: Value) -> Result<Value, ToolError> {
    match answer.get("exceptionDetails") {
        Some(details) => Err(ToolError::new(clip(&describe_exception(details), 2000))),
        None => Ok(answer["result"].take()),
    }
}

/// Reads the current page. If that gives way to another meanwhile, as by a late redirect, the new
/// one is read instead, so that a result never mixes two pages.
pub async fn read<T, F>(
    browser: &Arc<Browser>,
    reading: impl Fn(Arc<Page>) -> F,
) -> Result<T, ToolError>
where
    F: Future<Output = Result<T, ToolError>>,
{
    for _ in 0..MAX_READINGS {
        let page = Arc::new(Page::current(browser)?);
        let outcome = reading(page.clone()).await;
        let is_settled =
            |tabs: &Tabs| page.is_still_shown(tabs) && (outcome.is_ok() || !tabs.is_loading());
        if is_settled(&browser.shared.tabs.borrow()) {
            return outcome;
        }
        settle(browser).await;
    }
    Err(ToolError::new("the page keeps loading others, and so cannot be read"))
}

/// Waits for what an action has set off: a new page, a popup, or requests for data.
pub async fn settle(browser: &Arc<Browser>) {
    let mut tabs = browser.shared.tabs.subscribe();
    let load_deadline = Instant::now() + LOAD_TIMEOUT;
    let mut data_deadline = None;
    loop {
        if timeout_at(load_deadline, tabs.wait_for(|tabs| !tabs.is_loading())).await.is_err() {
            return browser.shared.warn("The page had not finished loading.");
        }
        let deadline = *data_deadline.get_or_insert(Instant::now() + DATA_TIMEOUT);
        let has_data = tabs.wait_for(|tabs| tabs.requests.is_empty() || tabs.is_loading());
        if timeout_at(deadline, has_data).await.is_err() || Instant::now() > deadline {
            return browser.shared.warn("The page was still waiting for data.");
        }
        let Ok(page) = Page::any(browser) else { return };
        let started = tabs.borrow().requests_started;
        // An error here means that the page has gone, and the next one is waited for.
        let pause = async { page.run(&*page.main_frame().await?, PAUSE, Value::Null).await };
        if timeout_at(load_deadline, pause).await.is_err() {
            return browser.shared.warn("The page does not respond.");
        }
        let tabs = tabs.borrow();
        if tabs.is_loading() {
            data_deadline = None;
        } else if tabs.requests_started == started && page.is_still_shown(&tabs) {
            return;
        }
        if Instant::now() > load_deadline {
            return browser.shared.warn("The page keeps loading others.");
        }
    }
}
