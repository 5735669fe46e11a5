//! The folders of each crate import each other in one direction only.
//!
//! A module here is a folder or a file directly under a crate's `src`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::support::repository;

/// Each folder of the runtime may import those before it.
const RUNTIME_LAYERS: [&str; 11] = [
    "util", "tools", "approval", "types", "journal", "changes", "gate", "builtin", "packages",
    "run", "recovery",
];

static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+|\S").unwrap());

/// For each module, the names that it imports from the crate's root, each with a file that does so.
type Imports = BTreeMap<String, BTreeMap<String, PathBuf>>;

/// Returns the first name of each path in what follows `crate::`, which may be a group in braces.
fn first_names(rest: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut depth = 0;
    let mut starts_a_path = true;
    for token in TOKEN.find_iter(rest).map(|token| token.as_str()) {
        match token {
            "{" => depth += 1,
            "}" => depth -= 1,
            "," => starts_a_path = depth == 1,
            name if starts_a_path => {
                names.push(name);
                starts_a_path = false;
            }
            _ => {}
        }
        if depth == 0 {
            break;
        }
    }
    names
}

/// Returns the names that a file takes from the root of its crate. `depth` is how many `super::`
/// lead there.
fn root_names(source: &str, depth: usize) -> Vec<String> {
    let without_tests = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = Regex::new("//.*").unwrap().replace_all(without_tests, "");
    let to_root = Regex::new(&format!(r"\bcrate::|[^:\w](super::){{{depth}}}")).unwrap();
    let names = to_root.find_iter(&code).flat_map(|start| first_names(&code[start.end()..]));
    names.map(str::to_owned).collect()
}

fn imports_of(src: &Path) -> Imports {
    let mut imports = Imports::new();
    let re_export = Regex::new("pub use [^;]*;").unwrap();
    for entry in ignore::Walk::new(src) {
        let file = entry.unwrap().into_path();
        if file.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let inside = file.strip_prefix(src).unwrap().with_extension("");
        let module = inside.iter().next().unwrap().to_str().unwrap().to_owned();
        let depth = inside.iter().count() - usize::from(inside.ends_with("mod"));
        let mut source = fs::read_to_string(&file).unwrap();
        if module == "lib" {
            // A re-export is no import. Whoever uses the name is counted as importing its module.
            source = re_export.replace_all(&source, "").into_owned();
        }
        let own = imports.entry(module).or_default();
        own.extend(root_names(&source, depth).into_iter().map(|name| (name, file.clone())));
    }
    imports
}

/// Returns the modules that each module imports, with re-exports followed to where they come from.
fn module_graph(src: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let imports = imports_of(src);
    let lib = fs::read_to_string(src.join("lib.rs")).unwrap();
    let mut origins = BTreeMap::new();
    for found in Regex::new(r"use (?:crate::|self::)?(\w+)::([^;]*);").unwrap().captures_iter(&lib)
    {
        for name in found[2].split(|c: char| !c.is_alphanumeric() && c != '_') {
            origins.insert(name.to_owned(), found[1].to_owned());
        }
    }
    let module_of = |name: &String| match origins.get(name) {
        _ if imports.contains_key(name) => name.clone(),
        Some(origin) => origin.clone(),
        None => "lib".into(),
    };
    let edges = imports.iter().map(|(module, names)| {
        (module.clone(), names.keys().map(module_of).filter(|other| other != module).collect())
    });
    edges.collect()
}

/// Returns the shortest chain of imports that leads from `start` back to it.
fn cycle_through(graph: &BTreeMap<String, BTreeSet<String>>, start: &str) -> Option<String> {
    let mut seen = BTreeSet::new();
    let mut chains = std::collections::VecDeque::from([(start, start.to_owned())]);
    while let Some((module, chain)) = chains.pop_front() {
        for next in graph.get(module).into_iter().flatten() {
            let chain = format!("{chain} -> {next}");
            if next == start {
                return Some(chain);
            }
            if seen.insert(next) {
                chains.push_back((next, chain));
            }
        }
    }
    None
}

#[test]
fn the_runtime_imports_only_downward_and_by_path() {
    let mut imports = imports_of(&repository().join("host/runtime/src"));
    imports.retain(|module, _| !["lib", "fuzzing"].contains(&module.as_str()));
    assert_eq!(BTreeSet::from_iter(imports.keys().map(String::as_str)), RUNTIME_LAYERS.into());
    for (position, layer) in RUNTIME_LAYERS.into_iter().enumerate() {
        let allowed =
            if layer == "builtin" { &["util", "tools"][..] } else { &RUNTIME_LAYERS[..position] };
        for (name, file) in &imports[layer] {
            assert!(
                name == layer || allowed.contains(&name.as_str()),
                "{} imports crate::{name}, and may import only {allowed:?}",
                file.display()
            );
        }
    }
}

#[test]
fn no_folder_of_any_crate_is_in_an_import_cycle() {
    let mut folders_checked = 0;
    for group in ["host", "sandboxes"] {
        for package in repository().join(group).read_dir().unwrap() {
            let src = package.unwrap().path().join("src");
            let graph = module_graph(&src);
            for folder in graph.keys().filter(|module| src.join(module).is_dir()) {
                assert_eq!(cycle_through(&graph, folder), None, "in {}", src.display());
                folders_checked += 1;
            }
        }
    }
    assert!(folders_checked > RUNTIME_LAYERS.len());
}

#[test]
fn only_the_command_line_parses_flags_and_nothing_imports_it() {
    let src = repository().join("host/toolcell/src");
    for (module, imported) in module_graph(&src) {
        assert!(!imported.contains("cli"), "{module} imports cli");
    }
    let printing = Regex::new(r"\bclap\b::|ProgressBar|(?m)^\s*e?println!").unwrap();
    for entry in ignore::Walk::new(&src) {
        let file = entry.unwrap().into_path();
        if file.is_file() && !file.starts_with(src.join("cli")) {
            let source = fs::read_to_string(&file).unwrap();
            assert!(!printing.is_match(&source), "{} parses flags or prints", file.display());
        }
    }
}

#[test]
fn imports_are_found_however_they_are_written() {
    let source =
        "use crate::{a::{X, Y}, B};\nuse super::own; // crate::c\nlet _ = super::super::d::f();";
    assert_eq!(root_names(source, 2), ["a", "B", "d"]);
    let graph = [("a", "b"), ("b", "c"), ("c", "a"), ("d", "a")]
        .map(|(from, to)| (from.to_owned(), BTreeSet::from([to.to_owned()])))
        .into();
    assert_eq!(cycle_through(&graph, "a").as_deref(), Some("a -> b -> c -> a"));
    assert_eq!(cycle_through(&graph, "d"), None);
}
