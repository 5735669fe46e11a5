//! Writes the description of `execute_code` from what a run is really granted.

use std::collections::BTreeMap;

use toolcell_core::Capabilities;

use crate::tools::Catalog;
use crate::tools::declarations::typescript;
use crate::types::RunGrant;
use crate::util::clip;
use toolcell_protocol::Language;

const PYTHON: &str = include_str!("description.md");
const JAVASCRIPT: &str = include_str!("description_javascript.md");
/// Above this size, models get an overview and search for tools. A longer list would cost every
/// request more than a search costs the few that need one.
const MAX_LISTING_BYTES: usize = 8000;
const MAX_SUMMARY_BYTES: usize = 200;
const MAX_OVERVIEW_BYTES: usize = 1200;

pub fn write(grant: &RunGrant, catalog: &Catalog, capabilities: &Capabilities) -> String {
    let RunGrant { limits, workspace, .. } = grant;
    let folder = match (workspace.is_private(), workspace.writable) {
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
    let added = (workspace.packages.iter()).map(|packages| {
        format!(" The user added: {}.", clip(&packages.names.join(", "), MAX_SUMMARY_BYTES))
    });
    let problems = grant.tools.problems().join("; ");
    let problems = if problems.is_empty() {
        problems
    } else {
        format!("\n\nNot available: {}", clip(&problems, 2 * MAX_SUMMARY_BYTES))
    };
    let is_python = ![Language::JavaScript, Language::TypeScript].contains(&grant.language);
    // Tools come last, so that nothing in their text is taken for a placeholder.
    (if is_python { PYTHON } else { JAVASCRIPT })
        .replace("{language}", &format!("{:?}", grant.language))
        .replace("{runtime}", &(capabilities.description.clone() + &added.collect::<String>()))
        .replace("{workspace}", folder)
        .replace("{limits}", &limits)
        .replace("{tools}", &(tools(catalog, is_python) + &problems))
}

fn tools(catalog: &Catalog, is_python: bool) -> String {
    let mut listing = String::new();
    for entry in catalog.tools() {
        let summary = entry.tool.description.trim().lines().next().unwrap_or_default();
        let signature = if is_python { entry.signature() } else { typescript::signature(entry) };
        listing += &format!("\n{signature}\n    {}", clip(summary, MAX_SUMMARY_BYTES));
        if listing.len() > MAX_LISTING_BYTES {
            return overview(catalog)
                .replace("`print(", if is_python { "`print(" } else { "`console.log(" });
        }
    }
    if listing.is_empty() {
        return "No tools are granted.".into();
    }
    format!(
        "`host_tools.describe(name)` explains a tool's arguments. Import these by name (for a.b, import a):\n{listing}"
    )
}

fn overview(catalog: &Catalog) -> String {
    let mut top_level_names: BTreeMap<_, usize> = BTreeMap::new();
    for entry in catalog.tools() {
        let top =
            entry.path.split_once('.').map_or((true, &*entry.path), |(group, _)| (false, group));
        *top_level_names.entry(top).or_default() += 1;
    }
    let shown = top_level_names.iter().map(|((is_tool, name), count)| {
        if *is_tool { name.to_string() } else { format!("{name}.* ({count})") }
    });
    format!(
        "There are {} tools: {}.\nFind them with `print(host_tools.search(\"some words\"))`, and read \
         about one with `print(host_tools.describe(name))`. For a.b, import a.",
        catalog.tools().count(),
        clip(&Vec::from_iter(shown).join(", "), MAX_OVERVIEW_BYTES),
    )
}
