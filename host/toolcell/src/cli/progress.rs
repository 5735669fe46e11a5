//! Tells the user about slow preparation, such as the first compile.

use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::ProgressBar;

/// Returns a callback that shows a spinner on a terminal, and otherwise one line. With `as_log` it
/// logs that line instead.
pub fn reporter(as_log: bool) -> impl Fn(Option<&str>) + Send + Sync + 'static {
    let current: Mutex<Option<ProgressBar>> = Mutex::default();
    move |message| {
        let Ok(mut current) = current.lock() else { return };
        let Some(message) = message else {
            if let Some(spinner) = current.take() {
                spinner.finish_and_clear();
            }
            return;
        };
        let spinner = current.get_or_insert_with(|| {
            if as_log {
                tracing::info!("{message}");
                return ProgressBar::hidden();
            }
            if !std::io::stderr().is_terminal() {
                writeln!(std::io::stderr(), "toolcell: {message}").ok();
            }
            let spinner = ProgressBar::new_spinner();
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        });
        spinner.set_message(message.to_owned());
    }
}
