//! Between the calls of a session, passes on what others changed in the real workspace.

use toolcell_core::{Files, Workspace};

use super::copy::MAX_COPY_BYTES;
use super::listing::{Kind, Listing, Node};

const MAX_FILES: usize = 2000;

/// Returns the paths that were sent or removed, and those that could not be.
pub fn send<'a>(
    known: &'a Listing,
    now: &'a Listing,
    workspace: &Workspace,
    sandbox: &dyn Files,
) -> [Vec<&'a str>; 2] {
    let differs = |path: &str, node: &Node, other: &Listing| {
        let is_same = |it: &Node| it.kind == node.kind && it.fingerprint() == node.fingerprint();
        node.kind != Kind::Folder
            && !other.get(path).is_some_and(is_same)
            && workspace.grant().rules.check_write(path).is_ok()
    };
    let removed =
        known.iter().filter(|(path, it)| !now.contains_key(*path) && differs(path, it, now));
    let made = now.iter().filter(|(path, node)| differs(path, node, known));
    let (mut sent, mut left) = (Vec::new(), Vec::new());
    for (path, _) in removed.chain(made) {
        let worked = match now.get(path).map(|node| node.kind) {
            _ if sent.len() >= MAX_FILES => false,
            None => sandbox.remove(path).err().is_none_or(|error| error.is_not_found()),
            Some(Kind::File) => (workspace.read(path, MAX_COPY_BYTES))
                .is_ok_and(|content| sandbox.write(path, &content).is_ok()),
            Some(_) => false,
        };
        if worked { &mut sent } else { &mut left }.push(path.as_str());
    }
    [sent, left]
}
