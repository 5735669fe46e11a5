//! What the host remembers about permission bits between two calls of the Python guest.

use toolcell_core::Metadata;

const DEVICE_MODE: u32 = 0o666;

#[derive(Default)]
pub struct GuestModes {
    /// The file that the guest's latest `stat` found, unless that was a device.
    pub latest_file: Option<Target>,
    /// The mode that the latest `stat` found, until the guest takes it.
    pub latest_mode: Option<u32>,
    /// The modes for new files and folders. Both stay `None` for a guest that knows no modes.
    pub for_new_file: Option<u32>,
    pub for_new_folder: Option<u32>,
}

/// The way in which the guest named the file of a `stat`.
pub enum Target {
    Path(String),
    /// The key of a descriptor in the guest's table. A handle would keep its file open.
    Descriptor(u32),
}

impl GuestModes {
    /// Remembers what a `stat` found. `found` is `None` for a device.
    pub fn note_stat(&mut self, target: Target, found: Option<&Metadata>) {
        self.latest_file = found.map(|_| target);
        self.latest_mode = Some(found.map_or(DEVICE_MODE, |found| found.mode));
    }
}
