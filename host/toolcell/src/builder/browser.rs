//! The builder's settings for the browser tools.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Once;

use toolcell_runtime::{AllowedHosts, ToolInternals};

use super::CellBuilder;
use crate::{Error, Tool};

/// This name stands for all of the browser's tools in `--tools`.
const TOOLSET: &str = "browser";

impl CellBuilder {
    /// With `true`, tells models of the browser tools. With `false`, removes those tools. By default
    /// a cell that [allows a host](Self::allow_host) has them, but spends no tokens on listing them.
    pub fn browser(self, is_wanted: bool) -> Self {
        Self { wants_browser: Some(is_wanted), ..self }
    }

    /// Chooses the browser's program. By default Chromium or Chrome is looked for on the `PATH`.
    pub fn chromium(mut self, program: impl Into<PathBuf>) -> Self {
        self.browser.program = Some(program.into());
        self.rules.trusted.extend(self.browser.program.clone().filter(|path| path.is_file()));
        self
    }

    /// With `false`, turns off Chromium's own sandbox, which does not work for root. A page that
    /// exploits Chromium then has all of this user's access. By default it is on.
    pub fn browser_sandbox(mut self, is_on: bool) -> Self {
        self.browser.is_sandboxed = is_on;
        self
    }

    /// Sets how many browsers there may be at once. Further runs wait for one. The default is 4.
    pub fn max_browsers(mut self, count: NonZeroU16) -> Self {
        self.browser.max_browsers = count;
        self
    }

    /// Ends a browser whose processes take more memory than this together. The default is 2 GiB.
    pub fn browser_memory_bytes(mut self, bytes: u64) -> Self {
        self.browser.memory_bytes = bytes;
        self
    }

    /// Returns the browser tools that the cell has. A host that is allowed only by its credential is
    /// not among theirs, since the browser gets no credential.
    pub(super) fn build_browser_tools(&mut self) -> Result<Vec<Tool>, Error> {
        // This is no error, since a tenant inherits the setting but not the hosts.
        if self.wants_browser == Some(true) && self.web.allowed_hosts.is_empty() {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!("--browser adds no tools until a host is allowed; add --allow-host");
            });
        }
        if self.wants_browser == Some(false) || self.web.allowed_hosts.is_empty() {
            return Ok(Vec::new());
        }
        let hosts = AllowedHosts::new(&self.web.allowed_hosts).map_err(Error::invalid)?;
        let tools = toolcell_browser::tools(self.browser.clone(), hosts);
        self.resolve_toolset(TOOLSET, tools.iter().map(|tool| tool.name()));
        let is_listed = |tool: &Tool| {
            self.wants_browser == Some(true)
                || self.granted.iter().flatten().any(|name| name == tool.name())
        };
        Ok(tools
            .into_iter()
            .map(|tool| if is_listed(&tool) { tool } else { tool.unlisted() })
            .collect())
    }
}
