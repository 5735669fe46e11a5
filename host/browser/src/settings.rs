//! What the user can set about the browser, and where Chromium is.

use std::num::NonZeroU16;
use std::path::PathBuf;

/// What a result and `doctor` say while Chromium's sandbox is off.
pub const NO_SANDBOX_WARNING: &str = "Chromium runs without its sandbox (--browser-sandbox=false), \
    so a page that exploits it gets all of this user's access.";

const USUAL_PROGRAMS: [&str; 6] = [
    "chromium",
    "chromium-browser",
    "google-chrome-stable",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];

#[derive(Clone)]
pub struct Settings {
    /// Chromium's name or path. Without one, the usual names are tried.
    pub program: Option<PathBuf>,
    pub is_sandboxed: bool,
    pub max_browsers: NonZeroU16,
    /// The most that the processes of one browser may take together.
    pub memory_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        let max_browsers = NonZeroU16::new(4).expect("it is not zero");
        Self { program: None, is_sandboxed: true, max_browsers, memory_bytes: 2 << 30 }
    }
}

impl Settings {
    /// Returns the program to start, or says what the user has to do first.
    pub(crate) fn startable_program(&self) -> Result<PathBuf, String> {
        let program = match &self.program {
            Some(program) => which::which(program)
                .map_err(|_| format!("--chromium {} is no program", program.display()))?,
            None => USUAL_PROGRAMS.iter().find_map(|name| which::which(name).ok()).ok_or(
                "the browser tools need Chromium, which is not on the PATH; the user can install \
                 it (on Debian: apt install chromium) or pass --chromium PATH",
            )?,
        };
        if self.is_sandboxed && nix::unistd::geteuid().is_root() {
            return Err("Chromium's sandbox does not work for root; the user can run toolcell as \
                another user, or accept the risk with --browser-sandbox=false"
                .into());
        }
        Ok(program)
    }
}
