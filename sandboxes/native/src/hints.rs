//! Gives hints for exceptions in which the sandbox's refusal shows only as an OS error.

use toolcell_protocol::Exception;

use crate::Plan;

const NO_NETWORK: [&str; 3] =
    ["Network is unreachable", "failure in name resolution", "Name or service not known"];

pub fn for_exception(exception: &Exception, plan: &Plan) -> Option<String> {
    let mentions = |phrase: &str| exception.message.contains(phrase);
    let hint = if !plan.network
        && (NO_NETWORK.into_iter().any(mentions)
            || plan.is_pod && mentions("Address family not supported"))
    {
        "The sandbox has no network. Use a tool, or have the user pass --network."
    } else if mentions("Read-only file system") && !plan.writable {
        "The workspace is read-only: write under /tmp, or have the user pass --write."
    } else if mentions("Read-only file system") {
        "Only the workspace and /tmp are writable, and .git and protected paths are not."
    } else if exception.kind == "PermissionError"
        && plan.masks.iter().any(|mask| mentions(&mask.path))
    {
        "Credential files are off limits (the user can change the list with --hide)."
    } else if exception.kind == "ModuleNotFoundError" {
        "This Python lacks that package. The user can choose another with --python or --image."
    } else {
        return None;
    };
    Some(hint.into())
}
