//! Tests that the description of `execute_code` says what applies, and fits the length at which
//! clients cut it.

use regex::Regex;
use serde_json::{Value, json};
use toolcell::{Language, Limits, Tool};

use crate::support::{TestFolder, assert_has, cell};

const MAX_BYTES: usize = 2048;

fn wordy_tool(number: usize) -> Tool {
    let properties = json!({"customer": {"type": "string"}, "größe": {"type": "integer"}});
    let name = format!("group{}.look_up_order_{number}", number % 300);
    Tool::blocking(name, "Übersicht. ".repeat(100), |arguments: Value| Ok(arguments))
        .input_schema(json!({"type": "object", "properties": properties}))
}

#[tokio::test]
async fn any_number_of_tools_is_listed_or_left_to_a_search() {
    for language in [Language::Python, Language::JavaScript] {
        for count in [0, 1, 3, 10, 25, 40, 60, 1000] {
            let tools = (0..count).map(wordy_tool);
            let builder = tools.fold(cell().language(language), |cell, tool| cell.tool(tool));
            let text = builder.build().unwrap().description().await;
            assert!(text.len() <= MAX_BYTES, "{count} tools take {} bytes", text.len());
            assert_has(&text, "what it prints");
            let all_are_named = (0..count).all(|number| text.contains(&format!("order_{number}")));
            assert!(all_are_named || text.contains("host_tools.search("), "{text}");
        }
    }
}

#[test]
fn long_lists_leave_room_for_the_tools_and_for_what_is_not_available() {
    let folder = TestFolder::new();
    let mut config = String::new();
    let mut arguments = vec!["tools".to_owned(), "--description".into(), "--workspace=.".into()];
    for number in 0..60 {
        config += &format!("[mcp.broken_server_{number}]\nurl = '${{UNSET_NAME}}'\n");
        folder.write(&format!("quarterly_report_{number}.csv"), "");
        arguments.push(format!("--file=quarterly_report_{number}.csv"));
        arguments.push(format!("--var=regional_threshold_{number}=1"));
        arguments.push(format!("--allow-package=some-long-package-{number}"));
    }
    folder.write("home/config.toml", config);
    let text = folder.run(&Vec::from_iter(arguments.iter().map(String::as_str))).stdout;
    assert!(text.trim_end().len() <= MAX_BYTES, "{text}");
    assert_has(&text, "Not available: the MCP server broken_server_0");
    assert_has(&text, "read_file(path");
}

#[tokio::test]
async fn only_what_applies_to_the_grant_is_said() {
    let schema = json!({"type": "object", "required": ["id"], "properties": {
        "id": {"type": "string"},
        "page": {"type": "integer", "default": 1},
        "after": {"type": ["string", "null"]},
    }});
    let describe = async |name: &str, doc: &str, limits| {
        let tool = Tool::from_schema(name, doc, schema.clone(), |value| async { Ok(value) });
        let builder = cell().tool(tool).only_tools([name]).limits(limits);
        builder.build().unwrap().description().await
    };

    let plain = describe("find", "Finds.", Limits::default().max_tool_calls(50_000)).await;
    assert!(plain.ends_with("\nfind(id: str, page: int = 1, after?: str) # Finds."), "{plain}");
    let lowered = Limits::default().max_output_bytes(900);
    let full = describe("shop.find", "Finds.\nIt ignores case.", lowered).await;
    for part in ["Limits: 900 bytes of output.", "For a.b, import a.", "describe(name)"] {
        assert_has(&full, part);
        assert!(!plain.contains(&part[..6]), "{plain}");
    }
}

/// The lines of the file tools are written by hand, so this keeps them true to the tools.
#[test]
fn the_usual_call_of_a_file_tool_is_the_start_of_its_signature() {
    let folder = TestFolder::new();
    let description = folder.run(&["tools", "--description", "--workspace=."]).stdout;
    let signatures = folder.run(&["tools", "--workspace=."]).stdout;
    let (word, parameter) = (Regex::new(r"\w+").unwrap(), Regex::new(r"[(,] ?(\w+)").unwrap());
    for tool in ["patch(", "read_file(", "search_files(", "write_file("] {
        let [usual, whole] = [&description, &signatures].map(|text| {
            let line = text.lines().find(|line| line.starts_with(tool)).unwrap();
            line.split(" #").next().unwrap()
        });
        let [named, all] = [usual, whole].map(|line| {
            let found = parameter.captures_iter(line.split(" -> ").next().unwrap());
            Vec::from_iter(found.map(|name| name[1].to_owned()))
        });
        assert!(all.starts_with(&named), "{named:?} do not start {all:?}");
        word.find_iter(usual).for_each(|word| assert_has(whole, word.as_str()));
    }
}
