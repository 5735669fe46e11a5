//! Runs one suite through the real binary on every backend. See docs/testing.md.

mod boundary;
mod case;
mod commands;
mod credentials;
mod differential;
mod direct_calls;
mod docker;
mod endings;
mod file_changes;
mod grading;
mod host_tools;
mod hosted;
mod interpreter;
mod kernels;
mod kubernetes;
mod rig;
mod sessions;
mod ssh;
mod transactions;

use std::path::{Path, PathBuf};

use libtest_mimic::{Arguments, Trial};

use crate::rig::Rig;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn trial(rig: &Rig, name: &str, check: impl FnOnce(&Rig) + Send + 'static) -> Trial {
    let rig = rig.clone();
    Trial::test(format!("{}::{name}", rig.name), move || {
        check(&rig);
        Ok(())
    })
}

fn main() {
    let arguments = Arguments::from_args();
    let mut trials = Vec::new();
    let mut left_out = Vec::new();
    for rig in Rig::all() {
        let own = [
            boundary::trials,
            case::trials,
            commands::trials,
            credentials::trials,
            differential::trials,
            direct_calls::trials,
            docker::trials,
            endings::trials,
            file_changes::trials,
            grading::trials,
            host_tools::trials,
            hosted::trials,
            interpreter::trials,
            kernels::trials,
            kubernetes::trials,
            sessions::trials,
            ssh::trials,
            transactions::trials,
        ]
        .map(|trials| trials(&rig));
        trials.extend(own.into_iter().flatten().map(|trial| {
            let is_ignored = trial.has_ignored_flag() || !rig.is_started;
            trial.with_ignored_flag(is_ignored)
        }));
        if !rig.is_started {
            left_out.push(format!("  {}: needs {}", rig.name, rig.needs));
        }
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    left_out.push("  peers: needs Python and PyPI, and runs only as tests/peers/run".into());
    if !arguments.list {
        println!("Suites left out (tests/rigs/run starts the rigs):\n{}\n", left_out.join("\n"));
    }
    conclusion.exit();
}
