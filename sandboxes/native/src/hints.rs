//! Gives hints for exceptions in which the sandbox's refusal shows only as an OS error.

use toolcell_core::Hint;
use toolcell_protocol::Exception;

use crate::Plan;

const NO_NETWORK: [&str; 3] =
    ["Network is unreachable", "failure in name resolution", "Name or service not known"];

pub fn for_exception(exception: &Exception, plan: &Plan) -> Option<Hint> {
    let mentions = |phrase: &str| exception.message.contains(phrase);
    Some(
        if !plan.network
            && (NO_NETWORK.into_iter().any(mentions)
                || plan.is_pod && mentions("Address family not supported"))
        {
            Hint::new(
                "Call a tool, such as http_request if you have it. The sandbox has no network.",
                "--allow-host grants http_request, and --network grants sockets.",
            )
        } else if mentions("Read-only file system") && !plan.writable {
            Hint::new(
                "Write under /mnt/data or /tmp. The workspace is read-only.",
                "--write lets scripts change the workspace.",
            )
        } else if mentions("Read-only file system") {
            Hint::for_model(
                "Write in the workspace, /mnt/data or /tmp, and not to .git or a protected path.",
            )
        } else if exception.kind == "PermissionError"
            && plan.masks.iter().any(|mask| mentions(&mask.path))
        {
            Hint::new(
                "Do without that file. Credential files are off limits.",
                "--hide '!PATH' shows a hidden file to scripts.",
            )
        } else if exception.kind == "ModuleNotFoundError" {
            Hint::new(
                "Use the standard library or an installed package. This Python lacks that one.",
                "--with NAME adds a package, and --python or --image chooses another Python.",
            )
        } else {
            return None;
        },
    )
}
