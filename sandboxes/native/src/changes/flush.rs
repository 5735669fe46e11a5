//! Syncs the changes in an overlay or a copy back while the script is still running, so that a tool
//! on the host finds the files that the script has just written.

use std::time::Duration;

use toolcell_core::PendingChanges;
use toolcell_core::workspace::OnConflict;

use super::{ChangeTracker, Listings};
use crate::workspace::listing::{Listing, differences};

/// The kernel's clock for file times ticks at least this often.
const FILE_CLOCK_TICK: Duration = Duration::from_millis(10);

/// What the sandbox held when a flush failed. Those changes are tried again when the run ends.
pub struct FailedFlush {
    pub in_sandbox: Listing,
    why: String,
}

impl PendingChanges for ChangeTracker {
    fn flush(&self) -> Result<(), String> {
        let listings = &mut *self.listings.lock();
        let Listings { in_sandbox, layer, failed_flush, .. } = listings;
        let last_seen = failed_flush.as_ref().map_or(&*in_sandbox, |failed| &failed.in_sandbox);
        let rules = &self.workspace.grant().rules;
        let now = match layer {
            Some(layer) => layer.merged_if_changed(last_seen, rules).map_err(Into::into),
            None => self.files.scan_if_changed(),
        };
        match now.map_err(|error| error.to_string())? {
            Some(now) => self.flush_listing(now, listings),
            None => failed_flush.as_ref().map_or(Ok(()), |failed| Err(failed.why.clone())),
        }
    }

    fn take_in(&self) -> Result<(), String> {
        self.refresh().map_err(|error| error.to_string())
    }
}

impl ChangeTracker {
    fn flush_listing(&self, now: Listing, listings: &mut Listings) -> Result<(), String> {
        let Listings { on_host, in_sandbox, layer, failed_flush, warnings } = listings;
        let changes = differences(in_sandbox, &now).map_err(|error| error.to_string());
        let saved = changes.and_then(|changes| {
            if !changes.is_empty() {
                // A write in the same tick as the listing can leave a file's size and times as they
                // were. After this pause, such a write is either read below or has a later time.
                std::thread::sleep(FILE_CLOCK_TICK);
            }
            // A conflict is left to the run's end, which then keeps only the script's last version.
            self.save(&changes, layer.as_ref(), on_host, OnConflict::Refuse)
                .map_err(|error| error.to_string())
        });
        match saved {
            Ok(more_warnings) => {
                warnings.extend(more_warnings);
                *in_sandbox = now;
                *failed_flush = None;
                Ok(())
            }
            Err(why) => {
                *failed_flush = Some(FailedFlush { in_sandbox: now, why: why.clone() });
                Err(why)
            }
        }
    }
}
