//! Advice for the mistakes that models commonly make, on any backend.

use toolcell_core::{Hint, Limit};
use toolcell_protocol::Exception;

use crate::tools::Catalog;

const HERMES_HELPERS: [&str; 3] = ["json_parse", "shell_quote", "retry"];

/// This hint comes before any other, since following another means running a script again.
pub const DO_NOT_REPEAT: &str = "Do not run the whole script again: what the warning lists was \
    not undone, and would happen twice. Leave it out of the next script, and check first on \
    anything that is in doubt.";
const ALREADY_CALLED: &str = "The call was already made: a plain call of a tool runs at once and \
    returns its result, which needs no await. Only for calls that are still to be made, \
    `tool.aio(...)` gives something to await or gather.";

/// `may_have_forgotten` says that the run had no session, although it could have had one.
pub fn for_exception(
    exception: &Exception,
    catalog: &Catalog,
    called_tools: bool,
    may_have_forgotten: bool,
) -> Option<String> {
    let message = exception.message.as_str();
    let quoted = message.split('\'').nth(1).unwrap_or_default();
    let is_tool = |name: &str| !name.is_empty() && catalog.lookup(name).is_ok();
    match exception.kind.as_str() {
        "ReferenceError" | "SyntaxError" if let Some(hint) = for_javascript(message, quoted, catalog) => Some(hint),
        "SyntaxError" => for_bad_syntax(exception).map(String::from),
        "NameError" if is_tool(quoted) || quoted == "ToolError" => {
            Some(format!("Add `from host_tools import {quoted}`."))
        }
        "NameError" if HERMES_HELPERS.contains(&quoted) => {
            Some(format!("Add `from hermes_tools import {quoted}`."))
        }
        "NameError" if ["host_tools", "hermes_tools"].contains(&quoted) => {
            Some(format!("Add `import {quoted}`."))
        }
        "NameError" if let Some(import) = usual_import(quoted) => Some(format!("Add `{import}`.")),
        "NameError" if may_have_forgotten && message.ends_with("is not defined") => Some(
            "Each call starts afresh. To keep variables from one call to the next, give both the same \
             `session`."
                .into(),
        ),
        "ImportError" if message.contains("'hermes_tools'") && is_tool(quoted) => {
            Some(format!("Use `from host_tools import {quoted}`."))
        }
        "ImportError" if message.contains("'host_tools'") && HERMES_HELPERS.contains(&quoted) => {
            Some(format!("Use `from hermes_tools import {quoted}`."))
        }
        "ImportError" if message.contains("'host_tools'") || message.contains("'hermes_tools'") => {
            catalog.lookup(quoted).err().map(|error| error.message)
        }
        "TypeError" | "ValueError" if called_tools && awaits_a_result(exception) => {
            Some(ALREADY_CALLED.into())
        }
        "AttributeError" | "TypeError" if called_tools && is_dict_used_as_text(message) => Some(
            "Tools return dicts, already parsed. Take the field, as in read_file(path)[\"content\"]."
                .into(),
        ),
        "FileNotFoundError" if quoted.starts_with('/') && !is_in_sandbox(quoted) => Some(
            "Use a relative path. A script sees only the current directory, /mnt/data and /tmp."
                .into(),
        ),
        "FileNotFoundError" if !quoted.is_empty() && message.contains("No such file") => Some(
            "Check the name with os.listdir(). Files that the user has given are in /mnt/data."
                .into(),
        ),
        "UnicodeDecodeError" if message.starts_with("'utf-8' codec") => Some(
            "The data is not UTF-8. Pass its encoding, which for a file from Windows is often \
             \"cp1252\" or \"utf-16\"."
                .into(),
        ),
        "EOFError" if message.contains("reading a line") => {
            Some("There is no more input, and nobody to ask. Put the values in the script.".into())
        }
        _ => None,
    }
}

fn for_bad_syntax(exception: &Exception) -> Option<&'static str> {
    // The traceback quotes the line after the one that names the file.
    let mut lines = exception.traceback.lines().skip_while(|line| !line.contains("File \""));
    let line = lines.nth(1).unwrap_or_default().trim();
    Some(if exception.traceback.contains("```") {
        "Send the code alone, or as one fenced block with no text round it."
    } else if line.starts_with(['!', '%']) && line.contains("pip ") {
        "Leave that line out, and import only what the tool's description lists. This is plain \
         Python, and cannot install packages."
    } else if line.starts_with("%matplotlib") {
        "Leave that line out. plt.show() shows a chart without it."
    } else if line.starts_with(['!', '%']) {
        "Write that line in Python. There are no notebook commands, such as ! or %."
    } else if exception.message.starts_with("'return' outside function") {
        "Print the result, or end the script with it as an expression, without `return`."
    } else {
        return None;
    })
}

fn usual_import(name: &str) -> Option<String> {
    Some(match name {
        "np" => "import numpy as np".into(),
        "pd" => "import pandas as pd".into(),
        "plt" => "import matplotlib.pyplot as plt".into(),
        "asyncio" | "json" | "math" | "os" | "re" | "sys" => format!("import {name}"),
        _ => return None,
    })
}

fn for_javascript(message: &str, quoted: &str, catalog: &Catalog) -> Option<String> {
    let undefined = message.strip_suffix(" is not defined").unwrap_or_default();
    if message.ends_with("in module 'host_tools'") {
        catalog.lookup(quoted).err().map(|error| error.message)
    } else if undefined == "host_tools" {
        Some("Add `import * as host_tools from \"host_tools\"`.".into())
    } else if !undefined.is_empty() && catalog.lookup(undefined).is_ok() {
        Some(format!("Add `import {{ {undefined} }} from \"host_tools\"`."))
    } else {
        let wants_node = ["require", "fetch", "Buffer"].contains(&undefined)
            || (message.starts_with("Cannot find module") && !quoted.starts_with(['.', '/']));
        wants_node.then(|| "There is no Node.js API, fetch or package. Import tools, such as read_file, from \"host_tools\".".into())
    }
}

/// Whether the script gave `await` or asyncio a value where they need a coroutine.
fn awaits_a_result(exception: &Exception) -> bool {
    let phrases = [
        "can't be awaited",
        "'await' expression",
        "an awaitable is required",
        "a coroutine was expected",
    ];
    // `gather` first uses each of its arguments as a key.
    let gathers_a_result =
        exception.message.contains("unhashable type") && exception.traceback.contains("gather");
    gathers_a_result || phrases.iter().any(|phrase| exception.message.contains(phrase))
}

fn is_dict_used_as_text(message: &str) -> bool {
    ["'dict' object has no attribute", "not dict", "not \"dict\"", "got 'dict'"]
        .iter()
        .any(|phrase| message.contains(phrase))
}

fn is_in_sandbox(path: &str) -> bool {
    ["/workspace/", "/mnt/data/", "/tmp/"].iter().any(|folder| path.starts_with(folder))
}

pub fn for_limit(limit: Limit, called_tools: bool) -> Hint {
    let remedy = match limit {
        Limit::Time if called_tools => {
            "Overlap slow calls with asyncio.gather or Promise.all, or do less in one script."
        }
        Limit::Time | Limit::Cpu => "Look for an endless loop, or do less in one script.",
        Limit::Memory => "Process the data in pieces.",
        Limit::Disk => "Write less, or remove files when done with them.",
        Limit::ToolCalls => "Use fewer, broader calls.",
        Limit::Writes => "Write less, or change fewer files.",
        _ => "Do less in one script.",
    };
    let note = match limit {
        Limit::Writes => {
            " A tool counts as a write unless it is read_only, or its server has trust."
        }
        _ => "",
    };
    Hint::new(remedy, format!("{} raises the limit.{note}", limit.option()))
}
