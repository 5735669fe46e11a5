//! Lists the tools in the description of `execute_code`, in as much detail as there is room for.

use std::collections::BTreeMap;

use toolcell_protocol::Parameter;

use crate::tools::declarations::python::literal;
use crate::tools::declarations::types::Type;
use crate::tools::declarations::typescript;
use crate::tools::{READ_OUTPUT, Registered};
use crate::util::clip;
use crate::util::mask::Secrets;

const PYTHON_USAGE: &str = include_str!("description_tools.md");
const JAVASCRIPT_USAGE: &str = include_str!("description_tools_javascript.md");
/// The usual calls of the built-in file tools in Python, a line each. Their whole signatures take
/// more than twice the tokens.
const FILE_TOOLS: &str = include_str!("description_file_tools.txt");
const GROUPS: &str = " For a.b, import a.";
const MORE: &str = " host_tools.describe(name) says more.";
const MAX_SUMMARY_BYTES: usize = 200;
const MAX_SHORT_SUMMARY_BYTES: usize = 80;

/// How much is said of one tool, from least to most.
#[derive(Clone, Copy)]
enum Detail {
    Name,
    /// The names of the parameters.
    Parameters,
    /// Also the keys of the result, and the start of the summary.
    Summary,
    /// The typed signature, and the summary.
    Types,
}

pub struct ToolListing<'a> {
    pub tools: &'a [&'a Registered],
    pub secrets: &'a Secrets,
    pub is_python: bool,
    pub has_workspace: bool,
}

impl ToolListing<'_> {
    /// Returns a listing of at most `max_bytes`, with secrets masked. Each tool gets one step of
    /// detail before any gets the next. If even the names do not fit, it tells the model to search.
    pub fn write(&self, max_bytes: usize) -> String {
        let mut listed = Vec::new();
        let usage = if self.is_python { PYTHON_USAGE } else { JAVASCRIPT_USAGE }.trim_end();
        let has_groups = self.tools.iter().any(|entry| entry.path.contains('.'));
        let heading = format!("{usage}{}", if has_groups { GROUPS } else { "" });
        let mut used = heading.len() + MORE.len();
        for &entry in self.tools {
            let name = self.text(entry, Detail::Name);
            used += name.len();
            if used > max_bytes {
                return self.overview(&heading, max_bytes);
            }
            listed.push((entry, name));
        }
        if listed.is_empty() {
            return "No tools are granted.".into();
        }
        // The user's own tools get the room first, since models know tools like the built-in ones.
        listed.sort_by_key(|(entry, _)| is_for_files(entry));
        // Without a workspace, a Python script has little use for the file tools, so names are enough.
        let is_minor = |entry| self.is_python && !self.has_workspace && is_for_files(entry);
        for detail in [Detail::Parameters, Detail::Summary, Detail::Types] {
            let mut all_fit = true;
            for (entry, text) in listed.iter_mut().filter(|(entry, _)| !is_minor(entry)) {
                let fuller = self.text(entry, detail);
                let needed = used - text.len() + fuller.len();
                if needed <= max_bytes {
                    (used, *text) = (needed, fuller);
                } else {
                    all_fit = false;
                }
            }
            if !all_fit {
                break;
            }
        }
        let says_all = listed.iter().all(|(entry, text)| self.says_all(entry, text));
        let more = if says_all { "" } else { MORE };
        let texts = listed.into_iter().map(|(_, text)| text);
        let (lines, names): (String, String) = texts.partition(|text| text.starts_with('\n'));
        format!("{heading}{more}{lines}{}", names.replacen(", ", "\n", 1))
    }

    /// Whether `text` has everything that `host_tools.describe` would tell of the tool.
    fn says_all(&self, entry: &Registered, text: &str) -> bool {
        text == self.text(entry, Detail::Types) && text.contains(entry.stub().doc.trim())
    }

    /// Returns a tool's text with the separator before it: a comma for a name, and otherwise a newline.
    fn text(&self, entry: &Registered, detail: Detail) -> String {
        let masked = |text: &str| self.secrets.mask(text).0;
        let comment = if self.is_python { "#" } else { "//" };
        let with_summary = |call: String, max_bytes| {
            let summary = masked(entry.tool.description.trim());
            match summary.lines().next() {
                Some(summary) => {
                    format!("\n{} {comment} {}", masked(&call), clip(summary, max_bytes))
                }
                None => format!("\n{}", masked(&call)),
            }
        };
        match detail {
            Detail::Name => format!(", {}", masked(&entry.path)),
            Detail::Parameters => format!("\n{}", masked(&self.untyped_call(entry))),
            _ if self.is_python
                && let Some(call) = usual_call(entry) =>
            {
                format!("\n{call}")
            }
            Detail::Summary => with_summary(
                self.untyped_call(entry) + &result_keys(entry),
                MAX_SHORT_SUMMARY_BYTES,
            ),
            Detail::Types if self.is_python => {
                with_summary(python_signature(entry), MAX_SUMMARY_BYTES)
            }
            Detail::Types => with_summary(typescript::signature(entry), MAX_SUMMARY_BYTES),
        }
    }

    /// Returns a call such as `read_file(path, offset?)`, in which `?` marks what is optional.
    fn untyped_call(&self, entry: &Registered) -> String {
        let names = entry.stub().parameters.iter().map(|parameter| {
            let name = if self.is_python { &parameter.identifier } else { &parameter.key };
            format!("{name}{}", if parameter.required { "" } else { "?" })
        });
        match Vec::from_iter(names).join(", ") {
            names if self.is_python || names.is_empty() => format!("{}({names})", entry.path),
            names => format!("{}({{{names}}})", entry.path),
        }
    }

    /// Names the groups, with the number of tools in each, and says how to search.
    fn overview(&self, heading: &str, max_bytes: usize) -> String {
        let mut top_level_names: BTreeMap<_, usize> = BTreeMap::new();
        for &entry in self.tools {
            let group = entry.path.split_once('.').map(|(group, _)| (false, group));
            *top_level_names.entry(group.unwrap_or((true, &entry.path))).or_default() += 1;
        }
        let names = top_level_names.iter().map(|((is_tool, name), count)| {
            if *is_tool { name.to_string() } else { format!("{name}.* ({count})") }
        });
        let print = if self.is_python { "print" } else { "console.log" };
        let text = format!(
            "{heading} Find one with {print}(host_tools.search(\"some words\")).{MORE}\n\
             There are {} tools: {}.",
            self.tools.len(),
            Vec::from_iter(names).join(", "),
        );
        clip(&self.secrets.mask(&text).0, max_bytes.saturating_sub("...".len())).into_owned()
    }
}

fn is_for_files(entry: &Registered) -> bool {
    entry.tool.uses_files || entry.tool.name == READ_OUTPUT
}

/// Returns the tool's line in [`FILE_TOOLS`], unless it is a user's tool of the same name.
fn usual_call(entry: &Registered) -> Option<&'static str> {
    let is_named = |line: &&str| line.split('(').next() == Some(&entry.path);
    FILE_TOOLS.lines().find(is_named).filter(|_| entry.tool.uses_files)
}

/// Returns a signature such as `find(text: str, limit: int = 10, after?: str) -> list[str]`.
fn python_signature(entry: &Registered) -> String {
    let stub = entry.stub();
    let parameters = stub.parameters.iter().map(|parameter| {
        let Parameter { identifier, annotation, required, default, .. } = parameter;
        match (required, default.is_null()) {
            (true, _) => format!("{identifier}: {annotation}"),
            (false, true) => format!("{identifier}?: {}", annotation.trim_end_matches(" | None")),
            (false, false) => format!("{identifier}: {annotation} = {}", literal(default)),
        }
    });
    let call = format!("{}({})", entry.path, Vec::from_iter(parameters).join(", "));
    if stub.returns == "Any" { call } else { format!("{call} -> {}", stub.returns) }
}

/// Returns the keys that a tool's result always has, as in ` -> {content, truncated}`.
fn result_keys(entry: &Registered) -> String {
    let Type::Record(fields) = Type::of(&entry.tool.output_schema) else { return String::new() };
    let keys = fields.iter().filter(|field| field.is_required).map(|field| field.key);
    match Vec::from_iter(keys).join(", ") {
        keys if keys.is_empty() => keys,
        keys => format!(" -> {{{keys}}}"),
    }
}
