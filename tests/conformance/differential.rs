//! Ordinary scripts must print what native CPython 3.14 printed for tests/differential/record.

use std::fs::{self, File};

use libtest_mimic::Trial;

use crate::rig::{Rig, RunFolder};
use crate::{files_in, repository, trial};

pub fn trials(rig: &Rig) -> Vec<Trial> {
    if !rig.is("python-3.14") {
        return Vec::new();
    }
    let scripts = files_in(&repository().join("tests/differential/scripts"));
    let names = scripts.iter().map(|script| script.file_stem().unwrap().display().to_string());
    names
        .map(|name| trial(rig, &format!("differential::{name}"), move |rig| check(rig, &name)))
        .collect()
}

fn check(rig: &Rig, name: &str) {
    let run_folder = RunFolder::new(rig);
    let folder = repository().join("tests/differential");
    let script = run_folder.path(&format!("workspace/{name}.py"));
    fs::copy(folder.join(format!("scripts/{name}.py")), &script).unwrap();
    let ran = (run_folder.toolcell().arg("run").arg(script))
        .args(["--workspace", "workspace", "--write", "--", "--limit", "3", "a b"])
        .stdin(File::open(folder.join("stdin.txt")).unwrap())
        .output()
        .unwrap();
    let expected = fs::read(folder.join(format!("expected/{name}.txt"))).unwrap();
    let actual = [ran.stdout, format!("[exit {}]\n", ran.status.code().unwrap()).into()].concat();
    assert_eq!(
        actual.escape_ascii().to_string(),
        expected.escape_ascii().to_string(),
        "{}",
        String::from_utf8_lossy(&ran.stderr)
    );
}
