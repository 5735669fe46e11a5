//! Answers what Chromium reports: requests, dialogs, new tabs and the progress of loading. Nothing
//! here waits, so no page can keep the next event from being read.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::access::{Access, GREETING_URL};
use crate::cdp::{BROWSER, CdpError, Connection, Event, text};
use crate::notes::Console;
use crate::proxy;
use crate::tabs::{RemoteFrame, Tab, Tabs};

const MAX_TABS: usize = 8;
const MAX_AWAITED_REQUESTS: usize = 1000;
/// A script that opens more dialogs than this during one call is stopped.
const MAX_DIALOGS: usize = 20;
/// The requests whose answers may still change what a page says after it has loaded.
const AWAITED_TYPES: [&str; 4] = ["XHR", "Fetch", "Script", "Document"];

/// What the reader of events and the tools both work on.
pub struct Shared {
    pub cdp: Arc<Connection>,
    pub access: Arc<Access>,
    pub tabs: watch::Sender<Tabs>,
    pub console: Mutex<Console>,
    pub proxy_password: String,
}

impl Shared {
    pub fn warn(&self, warning: impl AsRef<str>) {
        self.access.notes.lock().warn(warning);
    }

    pub fn close_tab(&self, tab: &Tab) {
        self.cdp.send(BROWSER, "Target.closeTarget", json!({"targetId": tab.id}));
        self.tabs.send_modify(|tabs| tabs.forget(&tab.session));
    }

    pub fn handle(&self, event: Option<Event>) {
        let Some(Event { session, method, params }) = event else {
            return self.warn("A request or message of the page was too large, and was dropped.");
        };
        match &*method {
            "Fetch.requestPaused" => self.judge_request(&params),
            "Fetch.authRequired" => self.authenticate(&params),
            "Target.attachedToTarget" => self.attach(&session, &params),
            "Target.detachedFromTarget" => {
                let gone = text(&params["sessionId"]);
                self.tabs.send_modify(|tabs| tabs.forget(gone));
                self.cdp.abandon(gone, || CdpError::Detached);
            }
            "Inspector.targetCrashed" => {
                self.warn("A page has crashed.");
                let tab =
                    self.tabs.borrow().open.iter().find(|tab| tab.session == session).cloned();
                tab.inspect(|tab| self.close_tab(tab));
                self.cdp.abandon(&session, || CdpError::Crashed);
            }
            "Page.javascriptDialogOpening" => self.answer_dialog(&session, &params),
            "Page.fileChooserOpened" => {
                self.access.notes.lock().refuse("a file chooser", "pages get no file of the host");
            }
            "Browser.downloadWillBegin" => {
                let reason = "the browser downloads nothing; http_request can fetch a file";
                self.change_tab(&params["frameId"], |tab| tab.refusal = Some(reason.into()));
                self.access.notes.lock().refuse(text(&params["url"]), reason);
            }
            "Runtime.consoleAPICalled" => {
                let arguments = params["args"].as_array().into_iter().flatten();
                let line = Vec::from_iter(arguments.map(describe)).join(" ");
                self.console.lock().log(text(&params["type"]), &line);
            }
            "Runtime.exceptionThrown" => {
                self.console.lock().log_error(&describe_exception(&params["exceptionDetails"]));
            }
            _ => self.follow_loading(&method, &params),
        }
    }

    fn judge_request(&self, params: &Value) {
        let (id, kind) = (&params["requestId"], text(&params["resourceType"]));
        let (method, url) = (text(&params["request"]["method"]), text(&params["request"]["url"]));
        let fail = |reason| {
            self.cdp.send(
                BROWSER,
                "Fetch.failRequest",
                json!({"requestId": id, "errorReason": reason}),
            );
        };
        // It is Chromium that wants an icon, so the page is not to be blamed for the request.
        if kind == "Other" && url.ends_with("/favicon.ico") {
            return fail("Aborted");
        }
        if kind == "Document" {
            self.change_tab(&params["frameId"], |tab| tab.requested_url = url.into());
        }
        match if url == GREETING_URL { Ok(()) } else { self.access.admit_request(method, url) } {
            Ok(()) => self.cdp.send(BROWSER, "Fetch.continueRequest", json!({"requestId": id})),
            // A navigation that is aborted leaves the page as it was.
            Err(reason) if kind == "Document" => {
                self.change_tab(&params["frameId"], |tab| tab.refusal = Some(reason));
                fail("Aborted");
            }
            Err(_) => fail("BlockedByClient"),
        }
    }

    fn authenticate(&self, params: &Value) {
        let answer = match text(&params["authChallenge"]["source"]) {
            "Proxy" => json!({
                "response": "ProvideCredentials",
                "username": proxy::USER,
                "password": self.proxy_password,
            }),
            _ => json!({"response": "CancelAuth"}),
        };
        let answer = json!({"requestId": params["requestId"], "authChallengeResponse": answer});
        self.cdp.send(BROWSER, "Fetch.continueWithAuth", answer);
    }

    /// Sets up a new tab, frame or worker, which runs no script until this is done.
    fn attach(&self, parent: &str, params: &Value) {
        let (session, target) = (text(&params["sessionId"]), &params["targetInfo"]);
        let send = |method, params| self.cdp.send(session, method, params);
        let kind = text(&target["type"]);
        if kind == "page" {
            self.open_tab(session, target);
            let size =
                json!({"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": false});
            send("Emulation.setDeviceMetricsOverride", size);
            send("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        } else if kind == "iframe" {
            self.tabs.send_modify(|tabs| {
                let tab_session = tabs.tab_session(parent);
                tabs.remote_frames.push(RemoteFrame { session: session.into(), tab_session });
            });
        }
        if ["page", "iframe"].contains(&kind) {
            send("Page.enable", json!({}));
            send("Runtime.enable", json!({}));
            let no_bodies =
                json!({"maxTotalBufferSize": 0, "maxResourceBufferSize": 0, "maxPostDataSize": 1});
            send("Network.enable", no_bodies);
            send("Page.setInterceptFileChooserDialog", json!({"enabled": true, "cancel": true}));
            let all = json!({"autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true});
            send("Target.setAutoAttach", all);
        }
        send("Runtime.runIfWaitingForDebugger", json!({}));
    }

    fn open_tab(&self, session: &str, target: &Value) {
        let is_popup = self.tabs.borrow().current().is_some();
        let tab = Tab {
            id: text(&target["targetId"]).into(),
            session: session.into(),
            is_loading: is_popup && self.tabs.borrow().popup_has_url,
            is_popup,
            ..Tab::default()
        };
        if self.tabs.borrow().open.len() >= MAX_TABS {
            self.warn(format!("A new tab was closed, since {MAX_TABS} are open."));
            return self.close_tab(&tab);
        }
        self.tabs.send_modify(|tabs| tabs.open.push(tab));
    }

    fn answer_dialog(&self, session: &str, params: &Value) {
        let kind = text(&params["type"]);
        let is_question = ["confirm", "prompt"].contains(&kind);
        let accept = !is_question || self.tabs.borrow().accepts_dialogs;
        let mut notes = self.access.notes.lock();
        notes.add_dialog(kind, text(&params["message"]), accept);
        if !accept {
            notes
                .warn("A page's question was answered with Cancel; accept_dialog says OK instead.");
        }
        if notes.dialog_count > MAX_DIALOGS {
            notes.warn("A script of the page was stopped, since it kept opening dialogs.");
            self.cdp.send(session, "Runtime.terminateExecution", json!({}));
        }
        let answer = json!({"accept": accept, "promptText": text(&params["defaultPrompt"])});
        self.cdp.send(session, "Page.handleJavaScriptDialog", answer);
    }

    fn follow_loading(&self, method: &str, params: &Value) {
        let (frame, request) = (&params["frameId"], text(&params["requestId"]));
        match method {
            "Page.windowOpen" => self.tabs.send_modify(|tabs| {
                tabs.popup_has_url = text(&params["url"]).starts_with("http");
            }),
            "Page.frameStartedLoading" => self.change_tab(frame, |tab| tab.is_loading = true),
            "Page.frameStoppedLoading" => {
                let mut unused = None;
                self.change_tab(frame, |tab| {
                    // A popup whose URL was refused must not take the place of its opener.
                    let is_unused =
                        tab.is_popup && tab.url.is_empty() && !tab.requested_url.is_empty();
                    unused = is_unused.then(|| tab.clone());
                    tab.is_loading = is_unused;
                });
                unused.inspect(|tab| self.close_tab(tab));
            }
            "Page.frameNavigated" => self.tabs.send_modify(|tabs| {
                let frame = &params["frame"];
                let Some(tab) = tabs.by_id(text(&frame["id"])) else { return };
                tab.documents += 1;
                tab.has_failed = frame["unreachableUrl"].is_string();
                let url = if tab.has_failed { &frame["unreachableUrl"] } else { &frame["url"] };
                tab.url = [text(url), text(&frame["urlFragment"])].concat();
                tabs.requests.clear();
            }),
            "Page.navigatedWithinDocument" => {
                self.change_tab(frame, |tab| tab.url = text(&params["url"]).into());
            }
            "Network.responseReceived" if params["type"] == "Document" => {
                self.change_tab(frame, |tab| tab.status = params["response"]["status"].as_u64());
            }
            "Network.requestWillBeSent" if AWAITED_TYPES.contains(&text(&params["type"])) => {
                // The script of a worker has no loader, and its end is reported to the worker.
                self.tabs.send_modify(|tabs| {
                    if params["loaderId"] != "" && tabs.requests.len() < MAX_AWAITED_REQUESTS {
                        tabs.requests.insert(request.into());
                        tabs.requests_started += 1;
                    }
                });
            }
            "Network.loadingFinished" | "Network.loadingFailed" => {
                self.tabs.send_if_modified(|tabs| tabs.requests.remove(request));
            }
            _ => {}
        }
    }

    /// Changes the tab whose main frame this is. Any other frame changes nothing.
    fn change_tab(&self, frame_id: &Value, change: impl FnOnce(&mut Tab)) {
        self.tabs.send_if_modified(|tabs| tabs.by_id(text(frame_id)).map(change).is_some());
    }
}

/// Returns a JavaScript value as a console shows it, with only the outer level of an object.
fn describe(object: &Value) -> String {
    let is_plain = object["type"] == "object" && object["subtype"] != "error";
    match (object.get("value"), object["preview"]["properties"].as_array()) {
        (Some(value), _) => toolcell_runtime::as_text(value),
        (None, Some(properties)) if is_plain => {
            let is_array = object["subtype"] == "array";
            let shown = properties.iter().map(|property| match is_array {
                true => text(&property["value"]).into(),
                false => format!("{}: {}", text(&property["name"]), text(&property["value"])),
            });
            let shown = Vec::from_iter(shown).join(", ");
            if is_array { format!("[{shown}]") } else { format!("{{{shown}}}") }
        }
        _ => text(object.get("description").unwrap_or(&object["type"])).into(),
    }
}

pub fn describe_exception(details: &Value) -> String {
    details.get("exception").map_or_else(|| text(&details["text"]).into(), describe)
}
