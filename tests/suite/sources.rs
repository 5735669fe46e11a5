//! Checks on the project's own files.

use std::fs;

use crate::support::repository;

/// `test = false` spares a crate the linking of an empty test program, and would hide a new test.
#[test]
fn no_unit_test_is_in_a_crate_that_does_not_run_them() {
    let mut crates_checked = 0;
    for group in ["host", "sandboxes"] {
        for folder in
            repository().join(group).read_dir().unwrap().map(|entry| entry.unwrap().path())
        {
            if !fs::read_to_string(folder.join("Cargo.toml")).unwrap().contains("\ntest = false") {
                continue;
            }
            crates_checked += 1;
            for file in ignore::Walk::new(folder.join("src")).map(Result::unwrap) {
                let source = fs::read_to_string(file.path()).unwrap_or_default();
                let has_test = source.contains("#[test]") || source.contains("::test]");
                assert!(
                    !has_test,
                    "{} has a test: remove its crate's `test = false`",
                    file.path().display()
                );
            }
        }
    }
    assert!(crates_checked > 0);
}
