//! One Chromium, with its proxy and the task that looks after both.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytesize::ByteSize;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, OwnedSemaphorePermit};
use tokio_util::sync::{CancellationToken, DropGuard};
use toolcell_runtime::{AllowedHosts, ToolError};

use crate::access::{Access, GREETING_URL};
use crate::cdp::{BROWSER, Connection, text};
use crate::events::Shared;
use crate::memory;
use crate::process::Process;
use crate::proxy::Proxy;
use crate::refs::Refs;
use crate::settings::Settings;
use crate::tabs::Tab;

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Dropping a browser ends it.
pub struct Browser {
    pub shared: Arc<Shared>,
    pub refs: Mutex<Refs>,
    proxy: Arc<Proxy>,
    /// The id of the private context that all tabs are in, once Chromium is set up.
    context: OnceCell<Value>,
    end_cause: Arc<OnceLock<String>>,
    stopped: CancellationToken,
    /// This token is cancelled once the processes and the folder are gone.
    pub gone: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Browser {
    /// Starts Chromium, and does not wait for it. `place` is given up when it is gone.
    pub fn start(
        settings: &Settings,
        hosts: Arc<AllowedHosts>,
        place: Option<OwnedSemaphorePermit>,
    ) -> Result<Self, ToolError> {
        let program = settings.startable_program().map_err(ToolError::new)?;
        let cannot_start = |error| ToolError::new(format!("Chromium cannot start: {error}"));
        let (stopped, gone) = (CancellationToken::new(), CancellationToken::new());
        let _stop_on_drop = stopped.clone().drop_guard();
        let access = Arc::new(Access::new(hosts));
        let proxy = Proxy::start(access.clone(), stopped.clone()).map_err(cannot_start)?;
        let (mut process, commands, answers) =
            Process::start(&program, settings.is_sandboxed, &proxy.servers)
                .map_err(cannot_start)?;
        let (cdp, writing) = Connection::new(commands);
        let (tabs, console, proxy_password) =
            (Default::default(), Mutex::default(), proxy.password.clone());
        let shared = Arc::new(Shared { cdp, access, tabs, console, proxy_password });
        let (refs, context, end_cause) = Default::default();
        let browser =
            Self { shared, refs, proxy, context, end_cause, stopped, gone, _stop_on_drop };

        let (shared, end_cause) = (browser.shared.clone(), browser.end_cause.clone());
        let (stopped, gone) = (browser.stopped.clone(), browser.gone.clone().drop_guard());
        let max_bytes = settings.memory_bytes;
        tokio::spawn(async move {
            let mut writing = Box::pin(writing);
            let cause = tokio::select! {
                () = stopped.cancelled() => "it was closed".into(),
                never = &mut writing => match never {},
                () = shared.cdp.read(answers, |event| shared.handle(event)) => {
                    format!("Chromium has exited: {}", process.last_words().await)
                }
                () = memory::exceeded(&shared.cdp, max_bytes) => {
                    format!("it took more than {} of memory (--browser-memory)", ByteSize(max_bytes))
                }
            };
            end_cause.get_or_init(|| cause);
            stopped.cancel();
            drop(writing);
            process.end().await;
            drop((place, gone));
        });
        Ok(browser)
    }

    /// Ends the browser. `cause` completes "the browser has ended, since ...".
    pub fn stop(&self, cause: &str) {
        self.end_cause.get_or_init(|| cause.into());
        self.stopped.cancel();
    }

    pub fn end_cause(&self) -> Option<&str> {
        self.end_cause.get().map(String::as_str)
    }

    /// Does some work, unless the browser ends first.
    pub async fn while_alive<T>(
        &self,
        work: impl Future<Output = Result<T, ToolError>>,
    ) -> Result<T, ToolError> {
        match (self.stopped.run_until_cancelled(work).await, self.end_cause()) {
            (Some(Ok(done)), _) => Ok(done),
            (Some(Err(error)), None) => Err(error),
            (_, cause) => {
                let cause = cause.unwrap_or_default();
                Err(ToolError::new(format!("the browser has ended, since {cause}")))
            }
        }
    }

    /// Waits until Chromium is set up. One that cannot be is ended.
    pub async fn ready(&self) -> Result<(), ToolError> {
        let setting_up = self.context.get_or_try_init(|| self.set_up());
        let too_slow = || ToolError::new(format!("Chromium did not start in {START_TIMEOUT:?}"));
        let outcome = tokio::time::timeout(START_TIMEOUT, self.while_alive(setting_up)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(too_slow()));
        outcome.map(drop).inspect_err(|_| self.stop("it could not be set up"))
    }

    async fn set_up(&self) -> Result<Value, ToolError> {
        let call = |method, params| self.shared.cdp.call(BROWSER, method, params);
        // On the browser's own session this holds for every tab, frame and worker.
        call("Fetch.enable", json!({"handleAuthRequests": true})).await?;
        let tabs = json!({
            "autoAttach": true,
            "waitForDebuggerOnStart": true,
            "flatten": true,
            "filter": [{"type": "page"}],
        });
        call("Target.setAutoAttach", tabs).await?;
        // A private context keeps its cookies and storage in memory, so no page can fill the disk.
        let context =
            call("Target.createBrowserContext", json!({})).await?["browserContextId"].take();
        let no_downloads =
            json!({"behavior": "deny", "eventsEnabled": true, "browserContextId": context});
        call("Browser.setDownloadBehavior", no_downloads).await?;
        let tab = self.open_tab_in(&context).await?;
        self.shared.cdp.call(&tab.session, "Page.navigate", json!({"url": GREETING_URL})).await?;
        if !self.proxy.was_greeted.load(Relaxed) {
            return Err(ToolError::new(
                "Chromium does not use toolcell's proxy, so the allowed hosts cannot be enforced; \
                 a policy of this machine may set another",
            ));
        }
        Ok(context)
    }

    /// Opens an empty tab in place of all others. Cookies stay.
    pub async fn replace_tabs(&self) -> Result<Tab, ToolError> {
        self.open_tab_in(self.context.get().unwrap_or(&Value::Null)).await
    }

    async fn open_tab_in(&self, context: &Value) -> Result<Tab, ToolError> {
        let Shared { cdp, tabs, .. } = &*self.shared;
        let open = tabs.borrow().open.clone();
        open.iter().for_each(|tab| self.shared.close_tab(tab));
        let target = json!({"url": "about:blank", "browserContextId": context});
        let created = cdp.call(BROWSER, "Target.createTarget", target).await?;
        let find = |open: &[Tab]| open.iter().find(|tab| tab.id == created["targetId"]).cloned();
        let mut tabs = tabs.subscribe();
        let tabs = tabs.wait_for(|tabs| find(&tabs.open).is_some()).await?;
        Ok(find(&tabs.open).expect("it has just been found"))
    }
}

/// Starts a browser that can reach nothing, to learn whether that works. Returns Chromium's name
/// and version, and how its memory is limited.
pub async fn probe(settings: &Settings) -> Result<(String, String), String> {
    let browser = Browser::start(settings, Arc::new(AllowedHosts::new(&[])?), None);
    let browser = browser.map_err(|error| error.to_string())?;
    let version = async {
        browser.ready().await?;
        Ok::<_, ToolError>(browser.shared.cdp.call(BROWSER, "Browser.getVersion", json!({})).await?)
    };
    let version = version.await.map_err(|error| error.to_string());
    browser.stop("it was only tried");
    browser.gone.cancelled().await;
    let (bytes, interval) = (ByteSize(settings.memory_bytes), memory::SAMPLE_INTERVAL);
    Ok((text(&version?["product"]).into(), format!("{bytes}, measured every {interval:?}")))
}
