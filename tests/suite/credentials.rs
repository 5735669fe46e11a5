//! Credentials stay unreadable under any name, and whenever they appear.
//!
//! The conformance suite checks this on every backend. Here are the cases in which what `wasi`
//! remembers of a workspace could have gone out of date.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::TestFolder;

/// This script answers each path on stdin with the file's text.
const READER: &str = "import sys
for line in iter(sys.stdin.readline, ''):
    try: print(open(line.strip()).read().split(), flush=True)
    except PermissionError: print('refused', flush=True)";

#[test]
fn a_file_is_judged_again_when_it_gains_a_name_or_an_includer() {
    let folder = TestFolder::new();
    folder.write("ws/plain", "text");
    folder.write("ws/extra", "[http]\nextraheader=medlar");
    folder.write("ws/.git/config", "[core]\n");
    fs::hard_link(folder.path("ws/plain"), folder.path("ws/second")).unwrap();
    let mut command = folder.toolcell(&["run", "--workspace", "ws", "-c", READER]);
    let mut host = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut questions = host.stdin.take().unwrap();
    let mut answers = BufReader::new(host.stdout.take().unwrap()).lines();
    let mut read = move |path: &str| {
        writeln!(questions, "{path}").unwrap();
        answers.next().unwrap().unwrap()
    };
    assert_eq!(read("second"), "['text']");
    assert_eq!(read("extra"), "['[http]', 'extraheader=medlar']");

    fs::hard_link(folder.path("ws/plain"), folder.path("ws/site.key")).unwrap();
    folder.write("ws/.git/config", "[include]\npath = ../extra\n");
    assert_eq!(read("second"), "refused");
    assert_eq!(read("extra"), "['[http]', '#', 'withheld']");
    drop(read);
    assert!(host.wait().unwrap().success());
}

#[test]
fn a_script_can_use_the_links_that_it_makes() {
    let folder = TestFolder::new();
    folder.write("ws/a", "1");
    let code = "import os; os.link('a', 'b'); open('b', 'a').write('2'); print(open('a').read())";
    assert_eq!(folder.run(&["run", "--workspace", "ws", "--write", "-c", code]).stdout, "12\n");
}
