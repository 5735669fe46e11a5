//! Today's help, JSON and tools still have everything that each release had.
//!
//! Both sides are reduced to a set of names and types. So an addition or new wording passes, and a
//! removal or a changed type fails.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use regex::Regex;
use serde_json::{Value, json};

use super::{read_json, releases};
use crate::support::TestFolder;

/// The options with which `freeze.py` lists the tools.
const ALL_TOOLS: [&str; 4] =
    ["--workspace=workspace", "--write", "--terminal=local", "--allow-host=example.com"];

type Names = BTreeSet<String>;

#[track_caller]
fn assert_none_is_gone(subject: &str, released: &Names, today: &Names) {
    assert!(!released.is_empty(), "nothing was found in the snapshot of {subject}");
    let gone = Vec::from_iter(released.difference(today));
    assert!(gone.is_empty(), "{subject} no longer has {gone:?}");
}

fn folder_with_config_of(release: &Path) -> TestFolder {
    let folder = TestFolder::new();
    folder.write("home/config.toml", fs::read(release.join("stored/home/config.toml")).unwrap());
    fs::create_dir(folder.path("workspace")).unwrap();
    folder
}

/// Returns the options of a help page, and each value that one of them is said to take.
fn options_in(page: &str) -> Names {
    let entry_start = Regex::new(r"(?m)^ {2,6}(?:(-\w), )?(--?[\w-]+|<\w+>|\[[A-Z]+\])").unwrap();
    let value_list = Regex::new(r"\[possible\s+values:([^\]]*)\]|(?m:^ {8,}- ([\w-]+))").unwrap();
    let descriptions = entry_start.split(page).skip(1);
    let mut names = Names::new();
    for (entry, description) in entry_start.captures_iter(page).zip(descriptions) {
        // A positional argument can be renamed without harm.
        let option = if entry[2].starts_with(['<', '[']) { "an argument" } else { &entry[2] };
        names.insert(option.to_owned());
        names.extend(entry.get(1).map(|short| short.as_str().to_owned()));
        for list in value_list.captures_iter(description) {
            let values = list.get(1).or(list.get(2)).unwrap().as_str().split(',');
            names.extend(values.map(|value| format!("{option} {}", value.trim())));
        }
    }
    names
}

#[test]
fn no_command_option_or_value_is_gone() {
    let folder = TestFolder::new();
    for release in releases() {
        let pages = release.join("snapshots/help");
        let mut shared = options_in(&fs::read_to_string(pages.join("toolcell.txt")).unwrap());
        assert!(shared.contains("--backend kubernetes") && shared.contains("--dry-run"));
        shared.retain(|name| !["--version", "-V", "--help", "-h"].contains(&name.as_str()));
        let every_option = folder.run(&["options"]).stdout;
        assert_none_is_gone("toolcell options", &shared, &options_in(&every_option));
        for flag in ["--version", "-V", "--help", "-h"] {
            assert_eq!(folder.run(&[flag]).code, 0, "{flag}");
        }

        // A help page shows only the options that bear on its command, so that each command still
        // takes all the others is checked by passing them. `--help` ends it before anything runs.
        let with_value = |name: &String| match name.split_once(' ') {
            Some((flag, value)) => Some(format!("{flag}={value}")),
            // The release listed the values of this option only under `--backend`.
            None if name == "--terminal" => Some("--terminal=docker".into()),
            None if shared.iter().any(|other| other.starts_with(&format!("{name} "))) => None,
            None => Some(format!("{name}=1")),
        };
        let all_flags = Vec::from_iter(shared.iter().filter_map(with_value));
        for page in pages.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let command = page.file_stem().unwrap().to_str().unwrap();
            let words = command.split('.').skip(1).chain(all_flags.iter().map(String::as_str));
            let ran = folder.run(&Vec::from_iter(words.chain(["--help"])));
            assert_eq!(ran.code, 0, "{command}: {}", ran.stderr);
            if command != "toolcell" {
                let released = options_in(&fs::read_to_string(&page).unwrap());
                assert_none_is_gone(command, &(&released - &shared), &options_in(&ran.stdout));
            }
        }
    }
}

/// Returns the path of each field, also with its type unless the field is null.
fn fields_in(value: &Value, path: &str) -> Names {
    let (kind, mut names) = match value {
        Value::Null => return Names::from([path.to_owned()]),
        Value::Bool(_) => ("boolean", Names::new()),
        Value::Number(number) if number.is_f64() => ("float", Names::new()),
        Value::Number(_) => ("integer", Names::new()),
        Value::String(_) => ("string", Names::new()),
        Value::Array(items) => {
            let path = format!("{path}[]");
            ("array", items.iter().flat_map(|item| fields_in(item, &path)).collect())
        }
        Value::Object(fields) => {
            let below = |(name, field)| fields_in(field, &format!("{path}.{name}"));
            ("object", fields.iter().flat_map(below).collect())
        }
    };
    names.extend([path.to_owned(), format!("{path}: {kind}")]);
    names
}

#[test]
fn no_json_field_is_gone_or_has_another_type() {
    for release in releases() {
        let folder = folder_with_config_of(&release);
        for snapshot in read_json(&release.join("snapshots/results.json")).as_array().unwrap() {
            let arguments = snapshot["arguments"].as_array().unwrap();
            let arguments =
                Vec::from_iter(arguments.iter().map(|word| match word.as_str().unwrap() {
                    // 0.1.0 took numpy as its example of a missing module.
                    "import numpy" => "import no_such_module",
                    word => word,
                }));
            let ran = folder.run(&arguments);
            let (subject, today) = (format!("{arguments:?}"), ran.json());
            assert_eq!(snapshot["exit_code"], ran.code, "{subject}: {today:#}");
            assert_eq!(snapshot["json"]["status"], today["status"], "{subject}");
            let released = fields_in(&snapshot["json"], "");
            assert_none_is_gone(&subject, &released, &fields_in(&today, ""));
        }
    }
}

/// Returns the path of each property in a JSON Schema, with each of its types and listed values.
fn properties_in(schema: &Value, path: &str) -> Names {
    let mut names = Names::from([path.to_owned()]);
    for keyword in ["type", "enum"] {
        let values = match &schema[keyword] {
            Value::Null => &[],
            Value::Array(values) => values.as_slice(),
            single => std::slice::from_ref(single),
        };
        names.extend(values.iter().map(|value| format!("{path}: {keyword} {value}")));
    }
    for keyword in ["properties", "$defs"] {
        for (name, property) in schema[keyword].as_object().into_iter().flatten() {
            names.extend(properties_in(property, &format!("{path}.{name}")));
        }
    }
    for keyword in ["anyOf", "oneOf"] {
        let choices = schema[keyword].as_array().into_iter().flatten();
        names.extend(choices.flat_map(|choice| properties_in(choice, path)));
    }
    if let Some(items) = schema.get("items") {
        names.extend(properties_in(items, &format!("{path}[]")));
    }
    names
}

/// `input` and `output` are the keys under which each tool has its schemas.
fn assert_tools_are_kept(released: &Value, today: &Value, [input, output]: [&str; 2]) {
    assert_ne!(released, &json!([]));
    for old in released.as_array().unwrap() {
        let name = old["name"].as_str().unwrap();
        let new = today.as_array().unwrap().iter().find(|tool| tool["name"] == name);
        let new = new.unwrap_or_else(|| panic!("the tool {name} is gone"));
        for key in [input, output] {
            assert_none_is_gone(
                name,
                &properties_in(&old[key], key),
                &properties_in(&new[key], key),
            );
        }
        let required = |tool: &Value| {
            let names = tool[input]["required"].as_array().into_iter().flatten();
            Names::from_iter(names.map(Value::to_string))
        };
        assert!(required(new).is_subset(&required(old)), "{name} requires a new parameter");
    }
}

/// Returns each tool that a description lists, with the position and name of each parameter.
fn signatures_in(description: &str) -> Names {
    let signature = Regex::new(r"(?m)^([\w.]+)\((.*)\) -> ").unwrap();
    let parameter = Regex::new(r"(\w+): ").unwrap();
    let mut names = Names::new();
    for tool in signature.captures_iter(description) {
        names.insert(tool[1].to_owned());
        let parameters = parameter.captures_iter(&tool[2]).enumerate();
        names.extend(parameters.map(|(index, name)| format!("{} {index} {}", &tool[1], &name[1])));
    }
    names
}

#[test]
fn no_tool_or_parameter_is_gone() {
    for release in releases() {
        let folder = folder_with_config_of(&release);
        let list = |format| folder.run(&[&["tools", format], &ALL_TOOLS[..]].concat());
        let released = read_json(&release.join("snapshots/tools.json"));
        assert_tools_are_kept(&released, &list("--json").json(), ["input_schema", "output_schema"]);

        let description = fs::read_to_string(release.join("snapshots/description.txt")).unwrap();
        let today = signatures_in(&folder.run(&[&["tools"], &ALL_TOOLS[..]].concat()).stdout);
        assert_none_is_gone("the list of tools", &signatures_in(&description), &today);
    }
}

#[test]
fn no_mcp_tool_or_parameter_is_gone() {
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let folder = TestFolder::new();
    let mut server =
        folder.toolcell(&["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    for message in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/list"}),
    ] {
        writeln!(server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }
    let answer = BufReader::new(server.stdout.as_mut().unwrap())
        .lines()
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap())
        .find(|answer| answer["id"] == 2);
    server.wait().unwrap();

    let today = &answer.unwrap()["result"]["tools"];
    for release in releases() {
        let released = read_json(&release.join("snapshots/mcp-tools.json"));
        assert_tools_are_kept(&released, today, ["inputSchema", "outputSchema"]);
    }
}
