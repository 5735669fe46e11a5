//! Gives each run or session a browser of its own, and keeps their number within the limit.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use toolcell_runtime::{AllowedHosts, CallContext, KeptState, ToolError, ToolState};

use crate::browser::Browser;
use crate::settings::{NO_SANDBOX_WARNING, Settings};

/// A run that waits for a browser looks this often for a session that has stopped using its own.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// One run's or session's hold on a browser.
#[derive(Default)]
pub struct Holder(Mutex<Held>);

#[derive(Default)]
struct Held {
    browser: Option<Arc<Browser>>,
    /// Why the script's browser did not come with it, as after a resume.
    loss: Option<&'static str>,
    /// When the session's last run ended, unless a run has used the browser since.
    idle_since: Option<Instant>,
    is_closed: bool,
}

impl Held {
    /// Returns the browser or, if the script has had one before, why that is gone.
    fn live_browser(&self) -> Result<Arc<Browser>, Option<String>> {
        let Some(browser) = &self.browser else { return Err(self.loss.map(String::from)) };
        browser.end_cause().map_or_else(|| Ok(browser.clone()), |cause| Err(Some(cause.into())))
    }
}

impl KeptState for Holder {
    fn run_ended(&self) {
        self.0.lock().idle_since = Some(Instant::now());
    }

    fn is_open(&self) -> bool {
        self.0.lock().live_browser().is_ok()
    }

    fn close(&self) -> BoxFuture<'static, ()> {
        let mut held = self.0.lock();
        held.is_closed = true;
        let gone = held.browser.take().map(|browser| {
            browser.stop("its run or session has ended");
            browser.gone.clone().cancelled_owned()
        });
        OptionFuture::from(gone).map(drop).boxed()
    }
}

impl Holder {
    pub fn of(state: &ToolState) -> Result<Arc<Self>, ToolError> {
        let holder = state.get_or_make(|loss| Self(Mutex::new(Held { loss, ..Held::default() })));
        holder.ok_or_else(run_has_ended)
    }

    /// Returns the browser for a call that needs the page which earlier calls have left.
    pub fn browser(&self) -> Result<Arc<Browser>, ToolError> {
        self.claim().map_err(|cause| match cause {
            None => ToolError::not_found(
                "no page is open; call browser_navigate(url) first. A page stays open after a \
                 script only in a session",
            ),
            Some(cause) => ToolError::not_found(format!(
                "the browser has ended, with its page and cookies, since {cause}; \
                 browser_navigate(url) starts a new one"
            )),
        })
    }

    fn claim(&self) -> Result<Arc<Browser>, Option<String>> {
        let mut held = self.0.lock();
        held.idle_since = None;
        held.live_browser()
    }
}

fn run_has_ended() -> ToolError {
    ToolError::new("the run has ended").not_made()
}

pub struct Pool {
    settings: Settings,
    pub hosts: Arc<AllowedHosts>,
    places: Arc<Semaphore>,
    holders: Mutex<Vec<Weak<Holder>>>,
}

impl Pool {
    pub fn new(settings: Settings, hosts: AllowedHosts) -> Self {
        let places = Arc::new(Semaphore::new(settings.max_browsers.get().into()));
        Self { settings, hosts: Arc::new(hosts), places, holders: Mutex::default() }
    }

    /// Returns the holder's browser once it is ready, after starting one if there is none.
    pub async fn browser_for(
        &self,
        holder: &Arc<Holder>,
        context: &CallContext,
    ) -> Result<Arc<Browser>, ToolError> {
        let browser = match holder.claim() {
            Ok(browser) => browser,
            Err(loss) => self.start(holder, loss, context).await?,
        };
        browser.ready().await?;
        if !self.settings.is_sandboxed {
            context.warn("browser sandbox", Some(NO_SANDBOX_WARNING));
        }
        Ok(browser)
    }

    async fn start(
        &self,
        holder: &Arc<Holder>,
        loss: Option<String>,
        context: &CallContext,
    ) -> Result<Arc<Browser>, ToolError> {
        let place = self.wait_for_place(context).await?;
        let browser = Arc::new(Browser::start(&self.settings, self.hosts.clone(), Some(place))?);
        if let Some(cause) = loss {
            browser.shared.warn(format!(
                "This is a new browser, without the cookies and logins of the earlier one, since \
                 {cause}."
            ));
        }
        {
            let mut held = holder.0.lock();
            if held.is_closed {
                return Err(run_has_ended());
            }
            held.browser = Some(browser.clone());
        }
        let mut holders = self.holders.lock();
        holders.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(holder));
        holders.push(Arc::downgrade(holder));
        Ok(browser)
    }

    async fn wait_for_place(
        &self,
        context: &CallContext,
    ) -> Result<OwnedSemaphorePermit, ToolError> {
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            return Ok(place);
        }
        // The warning stays only if the run ends while it waits.
        let max = self.settings.max_browsers;
        let warning =
            format!("The run was waiting, since all {max} browsers were in use (--max-browsers).");
        context.warn("browser wait", Some(&warning));
        let making_room = async {
            loop {
                self.stop_longest_idle().await;
                tokio::time::sleep(IDLE_CHECK_INTERVAL).await;
            }
        };
        let place = tokio::select! {
            biased;
            place = self.places.clone().acquire_owned() => place?,
            never = making_room => never,
        };
        context.warn("browser wait", None);
        Ok(place)
    }

    /// Ends the browser of the session that has been idle longest, if any is idle.
    async fn stop_longest_idle(&self) {
        let holders = Vec::from_iter(self.holders.lock().iter().filter_map(Weak::upgrade));
        let idle = holders.iter().filter(|holder| holder.is_open());
        let idle = idle.filter_map(|holder| Some((holder.0.lock().idle_since?, holder)));
        let stopped = idle.min_by_key(|(since, _)| *since).and_then(|(_, holder)| {
            let held = holder.0.lock();
            let browser = held.browser.as_ref().filter(|_| held.idle_since.is_some())?;
            browser.stop("it was idle when another run needed one (--max-browsers)");
            Some(browser.gone.clone().cancelled_owned())
        });
        OptionFuture::from(stopped).await;
    }
}
