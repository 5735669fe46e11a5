use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::ProgressBar;

/// Shows slow preparation: a spinner on a terminal, and otherwise one line.
pub fn reporter(as_log: bool) -> impl Fn(Option<&str>) + Send + Sync + 'static {
    let current: Mutex<Option<ProgressBar>> = Mutex::default();
    move |message| {
        let Ok(mut current) = current.lock() else { return };
        let Some(message) = message else {
            return current.take().into_iter().for_each(|spinner| spinner.finish_and_clear());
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
