//! Runs the scripts in tests/cases. Each starts with TOML in comments that says what to expect.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use libtest_mimic::Trial;
use serde::Deserialize;
use serde_json::Value;

use crate::rig::{Rig, RunFolder};
use crate::{files_in, repository, trial};

/// A result leaves out these text fields when they are empty.
const OPTIONAL_TEXTS: [&str; 5] = ["error", "warning", "hint", "advice", "limit"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    /// The case runs only on rigs that have these traits.
    #[serde(default)]
    on: Vec<String>,
    /// These files make up the workspace. Without them, runs get the private folder.
    files: Option<BTreeMap<String, Content>>,
    #[serde(default)]
    links: BTreeMap<String, String>,
    #[serde(default)]
    host_env: BTreeMap<String, String>,
    /// The runs happen in order, on the same files.
    run: Vec<Run>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Run {
    #[serde(default)]
    on: Vec<String>,
    #[serde(default)]
    flags: String,
    /// The result's fields must equal these values. `status` must be "success" unless it is given.
    #[serde(default)]
    is: BTreeMap<String, Value>,
    #[serde(default)]
    has: BTreeMap<String, String>,
    #[serde(default)]
    lacks: BTreeMap<String, String>,
    /// A sandbox that cannot guard a path lets the script change it, and the run fails at its end.
    #[serde(default)]
    may_be_refused: bool,
    /// These files, named from the workspace, are expected after the run. `false` means that a file
    /// must not exist.
    #[serde(default)]
    after: BTreeMap<String, Content>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Content {
    Text(String),
    Bytes(Vec<u8>),
    Exists(bool),
}

impl Content {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
            Self::Exists(_) => &[],
        }
    }
}

pub fn trials(rig: &Rig) -> Vec<Trial> {
    let topics = files_in(&repository().join("tests/cases"));
    let applicable = |script: std::path::PathBuf| {
        let mut case = Case::read(&script);
        // Counting looks at every trait, so a misspelt one is found even after one that is unmet.
        let unmet = |traits: &[String]| traits.iter().filter(|wanted| !rig.is(wanted)).count();
        case.run.retain(|run| unmet(&case.on) + unmet(&run.on) == 0);
        let topic = script.parent()?.file_name()?.display();
        let name = format!("{topic}::{}", script.file_stem()?.display());
        (!case.run.is_empty()).then(|| trial(rig, &name, move |rig| case.check(rig, &script)))
    };
    topics.iter().flat_map(|topic| files_in(topic)).filter_map(applicable).collect()
}

impl Case {
    fn read(script: &Path) -> Self {
        let source = fs::read_to_string(script).unwrap();
        let header: Vec<_> = source.lines().map_while(|line| line.strip_prefix('#')).collect();
        toml::from_str(&header.join("\n"))
            .unwrap_or_else(|error| panic!("{}: {error}", script.display()))
    }

    fn check(&self, rig: &Rig, script: &Path) {
        let run_folder = RunFolder::new(rig);
        let workspace = run_folder.path("workspace");
        fs::copy(script, run_folder.path("case.py")).unwrap();
        for (name, content) in self.files.iter().flatten() {
            fs::create_dir_all(workspace.join(name).parent().unwrap()).unwrap();
            fs::write(workspace.join(name), content.bytes()).unwrap();
        }
        for (name, target) in &self.links {
            std::os::unix::fs::symlink(run_folder.expand(target), workspace.join(name)).unwrap();
        }
        for run in &self.run {
            let ran = (run_folder.toolcell().args(["run", "case.py", "--json"]))
                .args(self.files.iter().flat_map(|_| ["--workspace", "workspace"]))
                .args(shlex::split(&run_folder.expand(&run.flags)).unwrap())
                .envs(&self.host_env)
                .output()
                .unwrap();
            let said = String::from_utf8_lossy(&ran.stderr);
            let result: Value = serde_json::from_slice(&ran.stdout).expect(&said);
            assert_eq!(result["exit_code"], ran.status.code().unwrap());
            run.check(&result, &workspace);
            run_folder.assert_no_folder_is_left();
        }
    }
}

impl Run {
    fn check(&self, result: &Value, workspace: &Path) {
        let context = format!("with flags {:?}, in {result:#}", self.flags);
        let field = |name: &str| name.split('/').fold(result, |value, key| &value[key]);
        let text = |name: &str| match field(name) {
            Value::String(text) => text.as_str(),
            Value::Null if OPTIONAL_TEXTS.contains(&name) => "",
            _ => panic!("the result has no text field {name:?} {context}"),
        };
        let was_refused = self.may_be_refused && text("error").contains("were not kept");
        if !self.is.contains_key("status") && !was_refused {
            assert_eq!(result["status"], "success", "{context}");
        }
        for (name, expected) in &self.is {
            assert_eq!(field(name), expected, "{name} {context}");
        }
        for (name, part) in &self.has {
            assert!(text(name).contains(part), "{name} lacks {part:?} {context}");
        }
        for (name, part) in &self.lacks {
            assert!(!text(name).contains(part), "{name} has {part:?} {context}");
        }
        for (name, expected) in &self.after {
            let path = workspace.join(name);
            match expected {
                Content::Exists(exists) => {
                    assert_eq!(path.symlink_metadata().is_ok(), *exists, "{name} {context}");
                }
                content => {
                    assert_eq!(
                        fs::read(path).ok().as_deref(),
                        Some(content.bytes()),
                        "{name} {context}"
                    );
                }
            }
        }
    }
}
