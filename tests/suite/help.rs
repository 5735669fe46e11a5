//! Tests what `--help` shows, and that the docs list what it lists.

use regex::Regex;

use crate::support::{TestFolder, assert_has};

fn help(command: &str) -> String {
    let ran = TestFolder::new().run(&Vec::from_iter(command.split_whitespace().chain(["--help"])));
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran.stdout
}

#[test]
fn the_first_page_fits_one_screen() {
    let page = help("");
    assert!(page.lines().count() <= 24, "{page}");
    assert!(page.lines().all(|line| line.chars().count() <= 80), "{page}");
    assert_has(&page, "Run a script once");
}

#[test]
fn a_command_shows_its_own_options_and_no_others() {
    for (command, own, foreign) in [
        ("run", "--workspace --timeout --backend --dry-run", "--listen --max-turns --jobs"),
        ("batch", "--out --jobs --memory", "--listen --queue --max-turns"),
        ("serve", "--listen --queue --workspace --model", "--out"),
        ("agent", "--model --workspace", "--listen --jobs"),
        ("doctor", "--backend --image", "--workspace --ask"),
        ("runs list", "--limit --profile", "--backend --timeout"),
        ("runs undo", "--keep-edits --dry-run", "--backend --memory"),
        ("completions", "--help", "--profile --backend"),
    ] {
        let page = help(command);
        let lists =
            |flag| Regex::new(&format!(r"(?m)^ +(-\w, )?{flag}\b")).unwrap().is_match(&page);
        assert!(own.split(' ').all(lists), "{command} lacks one of {own}:\n{page}");
        assert!(!foreign.split(' ').any(lists), "{command} has one of {foreign}:\n{page}");
    }
    assert_has(&help("run"), "\nLimits:\n");
}

#[test]
fn each_option_has_a_row_in_the_docs() {
    let folder = TestFolder::new();
    folder.write("home/config.toml", "not even TOML");
    let listed = folder.run(&["options"]).stdout;
    let flags = Regex::new(r"(?m)^ +(--[\w-]+)").unwrap();
    assert!(flags.captures_iter(&listed).count() > 50, "{listed}");
    for flag in flags.captures_iter(&listed) {
        let row = Regex::new(&format!(r"(?m)^\| `{}[ `\[=]", &flag[1])).unwrap();
        assert!(row.is_match(include_str!("../../docs/command-line.md")), "{} has none", &flag[1]);
    }
}
