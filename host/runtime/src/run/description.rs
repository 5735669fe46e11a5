//! Writes the description of `execute_code` from what a run is really granted.
//!
//! Every request of a conversation pays for this text, so it has only what a first script needs.
//! The rest, such as the full list of packages, is in the hint of the error that calls for it.

use std::time::Duration;

use toolcell_core::{Capabilities, Limits, PythonInfo};

use crate::packages::importable_names;
use crate::run::tool_listing::ToolListing;
use crate::run::{Executor, Settings};
use crate::tools::Registered;
use crate::types::RunGrant;
use crate::util::clip;
use toolcell_protocol::Language;

const PYTHON: &str = include_str!("description.md");
const JAVASCRIPT: &str = include_str!("description_javascript.md");
/// Claude Code cuts a description at this many characters, and no character is under a byte.
const MAX_BYTES: usize = 2048;
/// The tools get at least this much of the description, whatever else there is to say.
const MIN_TOOLS_BYTES: usize = 500;
/// The room for each list of names, such as the packages. The first that leaves the tools theirs is used.
const LIST_BYTES: [usize; 3] = [300, 120, 40];
const MAX_BACKEND_BYTES: usize = 400;

/// The description waits this long to learn which packages a native backend has.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(15);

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

impl Executor {
    /// Returns the description of `execute_code` that a model reads.
    pub async fn description(&self) -> String {
        self.describe(&self.settings.grant, &[]).await
    }

    /// Returns the description for an agent whose scripts get `grant`, which may be less than the
    /// host's. It leaves out `skill_view`, which an agent has as a tool of its own.
    pub async fn description_for(&self, grant: &RunGrant) -> String {
        self.describe(grant, &["skill_view"]).await
    }

    async fn describe(&self, grant: &RunGrant, unlisted: &[&str]) -> String {
        let catalog = grant.tools.complete().await;
        let capabilities = self.backend.capabilities();
        // A backend that is down still gets a description, without its packages. So does one
        // that would charge for the sandbox that lists them.
        let python = match capabilities.python {
            _ if capabilities.is_paid => None,
            None if capabilities.has_shell && grant.language == Language::Python => {
                tokio::time::timeout(DESCRIBE_TIMEOUT, self.python())
                    .await
                    .ok()
                    .and_then(Result::ok)
            }
            _ => None,
        };
        let tools = (catalog.tools())
            .filter(|entry| entry.tool.is_listed && !unlisted.contains(&&*entry.tool.name));
        write(
            &self.settings,
            grant,
            &Vec::from_iter(tools.map(|entry| &**entry)),
            &capabilities,
            python,
        )
    }
}

/// `python` is given if the backend's own description does not say what is installed.
fn write(
    settings: &Settings,
    grant: &RunGrant,
    tools: &[&Registered],
    capabilities: &Capabilities,
    python: Option<&PythonInfo>,
) -> String {
    let is_python = ![Language::JavaScript, Language::TypeScript].contains(&grant.language);
    let mut text = String::new();
    for list_bytes in LIST_BYTES {
        text = Introduction { settings, grant, capabilities, python, list_bytes }.write(is_python);
        if text.len() + MIN_TOOLS_BYTES <= MAX_BYTES {
            break;
        }
    }
    let listing = ToolListing {
        tools,
        secrets: &settings.secrets,
        is_python,
        has_workspace: !grant.workspace.is_private(),
    };
    let listed = listing.write(MAX_BYTES.saturating_sub(text.len()));
    text + &listed
}

/// All that the description says before it lists the tools.
struct Introduction<'a> {
    settings: &'a Settings,
    grant: &'a RunGrant,
    capabilities: &'a Capabilities,
    python: Option<&'a PythonInfo>,
    list_bytes: usize,
}

impl Introduction<'_> {
    fn write(&self, is_python: bool) -> String {
        let Settings { files, inputs, .. } = self.settings;
        let RunGrant { language, workspace, tools, .. } = self.grant;
        let folder = match (workspace.is_private(), workspace.writable) {
            (true, _) if is_python => {
                "The user gets what plt.show() shows, and the files in /mnt/data, the current directory."
            }
            (true, _) => "The user gets the files in /mnt/data, the current directory.",
            (false, true) => "The current directory is the user's, writable.",
            (false, false) => "The current directory is the user's, read-only.",
        };
        let template = if is_python { PYTHON } else { JAVASCRIPT };
        [
            template
                .trim_end()
                .replace("{language}", &format!("{language:?}"))
                .replace("{workspace}", folder)
                .replace("{runtime}", &self.runtime()),
            self.sentence("/mnt/data has", files.0.keys().cloned()),
            self.sentence("These globals are set", inputs.keys().cloned()),
            self.lowered_limits(),
            self.sentence("Not available", tools.problems()),
            "\n".into(),
        ]
        .concat()
    }

    /// Names the limits that are below their defaults. A script seldom reaches a default, and its
    /// result says so when it does.
    fn lowered_limits(&self) -> String {
        let Limits { timeout, max_tool_calls, max_output_bytes, .. } = self.grant.limits;
        let usual = Limits::default();
        let lowered = [
            (timeout < usual.timeout).then(|| format!("{timeout:?}")),
            (max_tool_calls < usual.max_tool_calls).then(|| format!("{max_tool_calls} tool calls")),
            (max_output_bytes < usual.max_output_bytes)
                .then(|| format!("{max_output_bytes} bytes of output")),
        ];
        match Vec::from_iter(lowered.into_iter().flatten()).join(", ") {
            list if list.is_empty() => list,
            list => format!(" Limits: {list}."),
        }
    }

    fn runtime(&self) -> String {
        let mut text = self.masked_and_clipped(&self.capabilities.description, MAX_BACKEND_BYTES);
        if let Some(python) = self.python {
            text = text.replacen("Python", &format!("Python {}", clip(&python.version, 20)), 1);
            let mut names = Vec::from_iter(python.installed.keys().cloned());
            names.retain(|name| !["pip", "setuptools", "wheel"].contains(&name.as_str()));
            names.sort_by_key(|name| !WELL_KNOWN.contains(&name.as_str()));
            text += &self.sentence("Installed", names);
        }
        let packages = &self.settings.packages;
        let named = packages.with.iter().map(|package| package.name.clone());
        let local = packages.local.iter().flat_map(|folder| importable_names(folder.path()));
        text += &self.sentence("The user added", named.chain(local));
        text + &self.sentence("A PEP 723 `# /// script` block can add", packages.allowed.clone())
    }

    /// Returns a sentence that lists some names, after a space, or nothing if there are none.
    fn sentence(&self, start: &str, names: impl IntoIterator<Item = String>) -> String {
        match Vec::from_iter(names).join(", ") {
            list if list.is_empty() => list,
            list => format!(" {start}: {}.", self.masked_and_clipped(&list, self.list_bytes)),
        }
    }

    /// Masking comes first, since it changes the length, and would miss a secret that was cut.
    fn masked_and_clipped(&self, text: &str, max_bytes: usize) -> String {
        clip(&self.settings.secrets.mask(text).0, max_bytes).into_owned()
    }
}
