//! Converts a server's result to the value that a script gets.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::value::to_raw_value;
use toolcell_runtime::{Json, ToolError, parsed_if_json};

/// Returns the structured content in place of the text blocks, if there is any. One value is
/// returned as it is, and several are returned as a list.
pub fn for_script(result: CallToolResult) -> Result<Json, ToolError> {
    if result.is_error == Some(true) {
        let texts = Vec::from_iter(
            result.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str())),
        );
        let error = ToolError::new(if texts.is_empty() {
            "the tool failed".into()
        } else {
            texts.join("\n")
        });
        return Err(error.detail("data", result.structured_content));
    }
    // Text beside structured content only repeats it and is dropped. Other blocks, such as images,
    // are kept, since they would otherwise be lost.
    let structured = result.structured_content.as_ref().map(to_raw_value);
    let blocks = result.content.iter().filter_map(|block| match block {
        ContentBlock::Text(text) => {
            result.structured_content.is_none().then(|| Ok(parsed_if_json(&text.text)))
        }
        other => Some(to_raw_value(other)),
    });
    let mut values = structured.into_iter().chain(blocks).collect::<Result<Vec<_>, _>>()?;
    Ok(if values.len() > 1 { to_raw_value(&values)? } else { values.pop().unwrap_or_default() })
}
