//! Passes the browser's options on to a cell's builder.

use super::Config;
use crate::with::With;
use crate::{CellBuilder, Error};

impl Config {
    /// Whether the settings show that the user means to use the browser.
    pub(crate) fn asks_for_browser(&self) -> bool {
        let options = &self.options;
        options.browser.unwrap_or(options.chromium.is_some() || options.browser_sandbox.is_some())
    }

    #[cfg(feature = "browser")]
    pub(crate) fn apply_browser_options(&self, builder: CellBuilder) -> Result<CellBuilder, Error> {
        let options = &self.options;
        Ok(builder
            .with(options.browser, CellBuilder::browser)
            .with(&options.chromium, CellBuilder::chromium)
            .with(options.browser_sandbox, CellBuilder::browser_sandbox)
            .with(options.max_browsers, CellBuilder::max_browsers)
            .with(options.browser_memory.map(|size| size.0), CellBuilder::browser_memory_bytes))
    }

    #[cfg(not(feature = "browser"))]
    pub(crate) fn apply_browser_options(&self, builder: CellBuilder) -> Result<CellBuilder, Error> {
        if self.asks_for_browser() {
            return Err(Error::missing_feature("browser", "browser"));
        }
        Ok(builder)
    }
}
