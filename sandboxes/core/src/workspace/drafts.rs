//! Drafts: files under a temporary name, which a rename puts in their place.

use std::fs::File;

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, flistxattr_query, fsetxattr};

use super::Workspace;

/// The most that Linux allows for the names of a file's extended attributes, and for one value.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// How the names of a run's drafts start.
pub(super) fn prefix(run_id: &str) -> String {
    format!(".toolcell-{}-", &blake3::hash(run_id.as_bytes()).to_hex()[..12])
}

pub(super) fn new_name(prefix: &str) -> String {
    format!("{prefix}{:012x}", rand::random::<u64>() >> 16)
}

impl Workspace {
    /// The prefix for the run that is being observed. Without one, nothing will look for them.
    pub(super) fn draft_prefix(&self) -> String {
        prefix(self.ledger.observer.lock().as_ref().map_or("", |observer| observer.run_id()))
    }
}

/// Gives a draft the extended attributes, such as access lists, of the file that it replaces.
/// Those that this user may not set are left out, as an editor would leave them out.
pub(super) fn copy_attributes(old: &File, draft: &File) {
    let Ok(length @ 1..) = flistxattr_query(old) else { return };
    let mut names = vec![0_u8; length];
    let Ok(length) = flistxattr(old, &mut names[..]) else { return };
    let mut value = vec![0_u8; MAX_ATTRIBUTE_BYTES];
    for name in names[..length].split(|byte| *byte == 0) {
        // Capabilities were granted to the old content, and a write in place would drop them too.
        if name != b"security.capability"
            && let Ok(length) = fgetxattr(old, name, &mut value[..])
        {
            fsetxattr(draft, name, &value[..length], XattrFlags::empty()).ok();
        }
    }
}
