//! Turns a script's code, as a model has sent it, into the program that a sandbox runs.

use serde_json::value::RawValue;
use serde_json::{Map, Value};
use toolcell_protocol::{Json, Language};

use crate::util::clip;
use crate::util::tag_unsafe_integers;
use crate::util::tags::exact_json;

/// Returns the code inside a Markdown fence, if the fence is all that `code` holds. Its lines keep
/// their numbers.
pub fn without_fence(code: &str) -> Option<String> {
    let trimmed = code.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let mark = trimmed.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let (opening, rest) = trimmed.split_once('\n')?;
    let language = opening.trim_start_matches(mark);
    let fence = &opening[..opening.len() - language.len()];
    if fence.len() < 3 || language.contains(mark) {
        return None;
    }
    let body = rest.trim_end();
    let body = body.strip_suffix(fence).map_or(body, |body| body.trim_end_matches([' ', '\t']));
    let lines_before = code[..code.len() - rest.len()].matches('\n').count();
    Some("\n".repeat(lines_before) + body)
}

/// Returns the name under which a sandbox's script of this number, from 1, shows in tracebacks.
/// A session's scripts get different names, since a traceback may pass through several.
pub fn usual_name(language: Language, number: u64) -> String {
    let extension = match language {
        Language::JavaScript => "js",
        Language::TypeScript => "ts",
        Language::Wasm => "wasm",
        _ => "py",
    };
    match number {
        1 => format!("script.{extension}"),
        _ => format!("script-{number}.{extension}"),
    }
}

pub fn check_input_names(inputs: &Map<String, Value>) -> Result<(), String> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && name.chars().all(|c| c.is_alphanumeric() || c == '_')
            && !name.starts_with("__")
    };
    inputs.keys().find(|name| !is_name(name)).map_or(Ok(()), |name| {
        Err(format!("{:?} cannot be the name of a variable", clip(name, 100)))
    })
}

pub fn inputs_json(inputs: Map<String, Value>, language: Language) -> Option<Json> {
    let json = exact_json(&Value::Object(Some(inputs).filter(|inputs| !inputs.is_empty())?));
    let json = if language == Language::Python { json } else { tag_unsafe_integers(&json).into() };
    Some(RawValue::from_string(json).expect("a value is JSON"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fence_round_the_whole_script_is_removed() {
        for (code, inside) in [
            ("```python\nprint(1)\n```", Some("\nprint(1)\n")),
            ("\r\n ```\r\nprint(1)\r\n```\r\n\n", Some("\n\nprint(1)\r\n")),
            ("````py\n# a\n```\n````", Some("\n# a\n```\n")),
            ("~~~\nprint(1)", Some("\nprint(1)")),
            ("Here:\n```\n1\n```", None),
            ("`a template`.length\n", None),
            ("~~~x~~~\n", None),
        ] {
            assert_eq!(without_fence(code).as_deref(), inside, "{code:?}");
        }
    }
}
