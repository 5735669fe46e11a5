//! The description of `execute_code`, generated from what a run really gets.

use toolcell_core::Capabilities;

use crate::Settings;

const TEMPLATE: &str = include_str!("description.md");
/// A longer list would cost every request more than a search costs the few that need one.
const MAX_LISTING_BYTES: usize = 4500;

pub fn write(settings: &Settings, capabilities: &Capabilities) -> String {
    let limits = &settings.limits;
    let workspace = match (settings.workspace.is_private(), settings.workspace.writable) {
        (true, _) => "The current directory is an empty scratch folder.",
        (false, true) => "The current directory is the user's workspace, and is writable.",
        (false, false) => {
            "The current directory is the user's workspace, read-only; /tmp is writable."
        }
    };
    let limits = format!(
        "{:?}, {} tool calls, {} bytes of output",
        limits.timeout, limits.max_tool_calls, limits.max_output_bytes
    );
    // Tools come last, so that nothing in their text is taken for a placeholder.
    TEMPLATE
        .replace("{runtime}", &capabilities.description)
        .replace("{workspace}", workspace)
        .replace("{limits}", &limits)
        .replace("{tools}", &tools(settings))
}

fn tools(settings: &Settings) -> String {
    let mut listing = String::new();
    for entry in settings.catalog.tools() {
        let summary = entry.tool.description.lines().next().unwrap_or_default();
        listing += &format!("\n{}\n    {summary}", entry.signature());
        if listing.len() > MAX_LISTING_BYTES {
            return format!(
                "There are {} tools. Find them with `print(host_tools.search(\"some words\"))`, \
                 and read about one with `print(host_tools.describe(name))`.",
                settings.catalog.tools().count()
            );
        }
    }
    if listing.is_empty() {
        return "No tools are granted.".into();
    }
    format!(
        "`host_tools.describe(name)` explains a tool's arguments. Import these by name:\n{listing}"
    )
}
