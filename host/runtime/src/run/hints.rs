//! Advice for the mistakes that models commonly make, on any backend.

use toolcell_core::Limit;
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

pub fn for_exception(
    exception: &Exception,
    catalog: &Catalog,
    called_tools: bool,
) -> Option<String> {
    let message = exception.message.as_str();
    let quoted = message.split('\'').nth(1).unwrap_or_default();
    let is_tool = |name: &str| !name.is_empty() && catalog.lookup(name).is_ok();
    match exception.kind.as_str() {
        "ReferenceError" | "SyntaxError" if let Some(hint) = for_javascript(message, quoted, catalog) => Some(hint),
        "SyntaxError" if exception.traceback.contains("```") => {
            Some("Send the code alone, without Markdown fences.".into())
        }
        "NameError" if is_tool(quoted) || quoted == "ToolError" => {
            Some(format!("Add `from host_tools import {quoted}`."))
        }
        "NameError" if HERMES_HELPERS.contains(&quoted) => {
            Some(format!("Add `from hermes_tools import {quoted}`."))
        }
        "NameError" if ["host_tools", "hermes_tools"].contains(&quoted) => {
            Some(format!("Add `import {quoted}`."))
        }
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
            "A script sees only its workspace (the current directory) and /tmp. Use a relative path."
                .into(),
        ),
        _ => None,
    }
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
    path.starts_with("/workspace/") || path.starts_with("/tmp/")
}

pub fn for_limit(limit: Limit) -> String {
    let remedy = match limit {
        Limit::Time => {
            "Overlap slow calls with asyncio.gather or Promise.all, or do less in one script"
        }
        Limit::Cpu => "Look for an endless loop, or do less in one script",
        Limit::Memory => "Process the data in pieces",
        Limit::Disk => "Write less, or remove files when done with them",
        Limit::ToolCalls => "Use fewer, broader calls",
        Limit::Writes => {
            "Write less, or change fewer files. A tool counts as a write unless the user lists it in read_only, or sets trust for its server"
        }
        _ => "Do less in one script",
    };
    format!("{remedy}. The user can raise the limit with {}.", limit.option())
}
