//! What is open in a browser, and what is still loading, as far as Chromium has reported it.

use std::collections::HashSet;

#[derive(Clone, Default)]
pub struct Tab {
    /// The id of the tab's target, which is also that of its main frame.
    pub id: String,
    pub session: String,
    /// The URL of the document. It is empty until one has arrived.
    pub url: String,
    /// The URL that was last asked for, which changes with each redirect.
    pub requested_url: String,
    /// Why that URL was refused, if it was.
    pub refusal: Option<String>,
    /// How many documents the tab has had.
    pub documents: u64,
    /// The HTTP status of the latest document, if it came from a server.
    pub status: Option<u64>,
    pub is_loading: bool,
    /// Whether the tab shows Chromium's own page about an error.
    pub has_failed: bool,
    pub is_popup: bool,
}

/// A frame of another site, which Chromium runs in another process and gives a session of its own.
pub struct RemoteFrame {
    pub session: String,
    pub tab_session: String,
}

/// One document, in a tab or in a frame within one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Frame {
    pub session: String,
    pub id: String,
    /// This id changes when the frame gets another document.
    pub loader: String,
    pub url: String,
}

#[derive(Default)]
pub struct Tabs {
    /// The last tab is the one that the tools work on.
    pub open: Vec<Tab>,
    pub remote_frames: Vec<RemoteFrame>,
    /// The requests for data, scripts and frames that the present call has led to, and that are not
    /// answered yet.
    pub requests: HashSet<String>,
    /// How many such requests there have been.
    pub requests_started: u64,
    /// Whether the next popup has been given a URL to load.
    pub popup_has_url: bool,
    /// Whether the present call says yes to a page's `confirm` or `prompt`.
    pub accepts_dialogs: bool,
}

impl Tabs {
    pub fn current(&self) -> Option<&Tab> {
        self.open.last()
    }

    pub fn by_id(&mut self, id: &str) -> Option<&mut Tab> {
        self.open.iter_mut().find(|tab| tab.id == id)
    }

    /// Returns the session of the tab that a session is, or is a frame of.
    pub fn tab_session(&self, session: &str) -> String {
        let frame = self.remote_frames.iter().find(|frame| frame.session == session);
        frame.map_or(session, |frame| &frame.tab_session).into()
    }

    pub fn forget(&mut self, session: &str) {
        self.open.retain(|tab| tab.session != session);
        self.remote_frames.retain(|frame| frame.session != session && frame.tab_session != session);
    }

    pub fn is_loading(&self) -> bool {
        self.current().is_some_and(|tab| tab.is_loading)
    }
}
