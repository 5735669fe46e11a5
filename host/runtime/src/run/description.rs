//! Writes the description of `execute_code` from what a run is really granted.

use std::collections::BTreeMap;

use toolcell_core::{Capabilities, PythonInfo};

use crate::packages::importable_names;
use crate::run::Settings;
use crate::tools::declarations::typescript;
use crate::tools::{Catalog, READ_OUTPUT, Tool};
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

/// These come first among a Python's packages, since there may be too many to list.
const WELL_KNOWN: [&str; 12] = [
    "numpy",
    "pandas",
    "scipy",
    "matplotlib",
    "scikit-learn",
    "pillow",
    "sympy",
    "openpyxl",
    "pyarrow",
    "polars",
    "seaborn",
    "requests",
];
const MAX_PACKAGES_BYTES: usize = 300;

/// `python` is given if the backend's own description does not say what is installed.
pub fn write(
    settings: &Settings,
    catalog: &Catalog,
    capabilities: &Capabilities,
    python: Option<&PythonInfo>,
) -> String {
    let grant = &settings.grant;
    let RunGrant { limits, workspace, .. } = grant;
    let folder = match (workspace.is_private(), workspace.writable) {
        (true, _) => "The current directory is /mnt/data, whose files the user can fetch.",
        (false, true) => "The current directory is the user's workspace, and is writable.",
        (false, false) => {
            "The current directory is the user's workspace, read-only. /mnt/data is writable."
        }
    };
    let folder = [
        folder.to_owned(),
        sentence("/mnt/data has", settings.files.0.keys().cloned()),
        sentence("These globals are set", settings.inputs.keys().cloned()),
    ];
    let limits = format!(
        "{:?}, {} tool calls, {} bytes of output",
        limits.timeout, limits.max_tool_calls, limits.max_output_bytes
    );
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
        .replace("{runtime}", &runtime(settings, capabilities, python))
        .replace("{workspace}", &folder.concat())
        .replace("{limits}", &limits)
        .replace("{tools}", &(tools(catalog, is_python, workspace.is_private()) + &problems))
}

fn runtime(
    settings: &Settings,
    capabilities: &Capabilities,
    python: Option<&PythonInfo>,
) -> String {
    let mut text = capabilities.description.clone();
    if let Some(python) = python {
        text = text.replacen("Python", &format!("Python {}", python.version), 1);
        let mut names = Vec::from_iter(python.installed.keys().cloned());
        names.retain(|name| !["pip", "setuptools", "wheel"].contains(&name.as_str()));
        names.sort_by_key(|name| !WELL_KNOWN.contains(&name.as_str()));
        text += &sentence("Installed", names);
    }
    let packages = &settings.packages;
    let local = packages.local.iter().flat_map(|folder| importable_names(folder.path()));
    text +=
        &sentence("The user added", packages.with.iter().map(|it| it.name.clone()).chain(local));
    text + &sentence("A PEP 723 `# /// script` block can add", packages.allowed.clone())
}

/// Returns a sentence that lists some names, after a space, or nothing if there are none.
fn sentence(start: &str, names: impl IntoIterator<Item = String>) -> String {
    match Vec::from_iter(names).join(", ") {
        list if list.is_empty() => list,
        list => format!(" {start}: {}.", clip(&list, MAX_PACKAGES_BYTES)),
    }
}

fn tools(catalog: &Catalog, is_python: bool, is_private: bool) -> String {
    // Without a workspace, a Python script has little use for the file tools, so names are enough.
    let is_minor =
        |tool: &Tool| is_python && is_private && (tool.uses_files || tool.name == READ_OUTPUT);
    let minor = catalog.tools().filter(|entry| is_minor(&entry.tool));
    let minor = Vec::from_iter(minor.map(|entry| entry.path.as_str())).join(", ");
    let mut listing = String::new();
    for entry in catalog.tools().filter(|entry| !is_minor(&entry.tool)) {
        let summary = entry.tool.description.trim().lines().next().unwrap_or_default();
        let signature = if is_python { entry.signature() } else { typescript::signature(entry) };
        listing += &format!("\n{signature}\n    {}", clip(summary, MAX_SUMMARY_BYTES));
        if listing.len() > MAX_LISTING_BYTES {
            return overview(catalog)
                .replace("`print(", if is_python { "`print(" } else { "`console.log(" });
        }
    }
    if !minor.is_empty() {
        listing += &format!("\n{minor}");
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
