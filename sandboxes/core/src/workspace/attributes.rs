//! A file's extended attributes, such as its access list, which a new version of it must keep.

use std::collections::BTreeMap;
use std::fs::File;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, flistxattr_query, fsetxattr};
use serde::{Deserialize, Serialize};

/// The largest value that Linux allows for one attribute.
const MAX_VALUE_BYTES: usize = 64 << 10;
/// This attribute is never copied. Its capabilities were granted to the old content, and a write in
/// place would drop them too.
const CAPABILITIES: &str = "security.capability";

/// A file's extended attributes, by name. The values are in base64, since the journal stores them
/// as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes(BTreeMap<String, String>);

impl Attributes {
    /// Reads a file's attributes. A file system that does not support them gives none.
    pub(super) fn of(file: &File) -> Self {
        let Ok(length @ 1..) = flistxattr_query(file) else { return Self::default() };
        let mut names = vec![0_u8; length];
        let Ok(length) = flistxattr(file, &mut names[..]) else { return Self::default() };
        let mut value = vec![0_u8; MAX_VALUE_BYTES];
        let read = |name: &[u8]| {
            let name = str::from_utf8(name).ok().filter(|name| *name != CAPABILITIES)?;
            let length = fgetxattr(file, name, &mut value[..]).ok()?;
            Some((name.to_owned(), BASE64_STANDARD.encode(&value[..length])))
        };
        Self(names[..length].split(|byte| *byte == 0).filter_map(read).collect())
    }

    /// Sets these attributes on `file`. Those that this user may not set are left out, as an editor
    /// would leave them out.
    pub(super) fn copy_to(&self, file: &File) {
        for (name, value) in &self.0 {
            if let Ok(value) = BASE64_STANDARD.decode(value) {
                fsetxattr(file, name, &value, XattrFlags::empty()).ok();
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
