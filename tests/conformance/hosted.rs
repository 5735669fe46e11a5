//! Checks the hosted backends' pump and shim on a poor channel, and what a launcher is told.

use std::fs;

use libtest_mimic::Trial;

use crate::rig::{Rig, RunFolder, stderr_of, stdout_of};
use crate::trial;

const REVERSES_A_FILE: &str = "open('out.bin', 'wb').write(open('in.bin', 'rb').read()[::-1])";
const PRINTS_MUCH: &str = "import sys; sys.stderr.write('x' * 3_000_000)";

pub fn trials(rig: &Rig) -> Vec<Trial> {
    if rig.name == "command" {
        return vec![trial(rig, "launcher::the_program_learns_the_plan", program_learns_the_plan)];
    }
    if !rig.is("hosted") {
        return Vec::new();
    }
    let mut trials = vec![trial(rig, "channel::every_byte_passes_both_ways", every_byte_passes)];
    for (fault, cause) in [
        ("cut", "the connection was cut"),
        ("drop", "part of the sandbox's output was lost or repeated"),
        ("repeat", "part of the sandbox's output was lost or repeated"),
        ("drop_input", "part of the input was lost or repeated"),
        ("fail_input", "a write to the sandbox may not have arrived"),
    ] {
        let check = move |rig: &Rig| a_fault_loses_the_run(rig, fault, cause);
        trials.push(trial(rig, &format!("channel::{fault}_loses_the_run"), check));
    }
    trials
}

fn every_byte_passes(rig: &Rig) {
    let folder = RunFolder::new(rig);
    // The counter makes each block differ, so that blocks out of order would show.
    let byte = |index: usize| (index + index / 256 + index / 65_536) as u8;
    let mut bytes = Vec::from_iter((0..10 << 20).map(byte));
    fs::write(folder.path("workspace/in.bin"), &bytes).unwrap();
    let flags = ["run", "--workspace", "workspace", "--write", "-c", REVERSES_A_FILE];
    stdout_of(folder.toolcell().args(flags));
    bytes.reverse();
    assert!(fs::read(folder.path("workspace/out.bin")).unwrap() == bytes);
}

fn a_fault_loses_the_run(rig: &Rig, fault: &str, cause: &str) {
    let folder = RunFolder::new(rig);
    fs::write(folder.path("input"), vec![b'y'; if fault.ends_with("input") { 3 << 20 } else { 0 }])
        .unwrap();
    let script = format!("open('a.txt', 'w').close(); open(0).read(); {PRINTS_MUCH}");
    let mut command = folder.toolcell();
    command.args(["run", "--workspace", "workspace", "--write", "-c", &script]);
    command.env("TEXT_CHANNEL_FAULT", fault).stdin(fs::File::open(folder.path("input")).unwrap());
    let stderr = stderr_of(&mut command, 125).replace("xx", "");
    assert!(stderr.contains(cause), "{stderr}");
    assert!(!folder.path("workspace/a.txt").exists());
}

fn program_learns_the_plan(rig: &Rig) {
    let folder = RunFolder::new(rig);
    let program = "sh -c 'env | grep TOOLCELL_LAUNCH | sort >told; exec sh'";
    let told = |flags: &str| {
        let mut command = folder.toolcell();
        stdout_of(command.args(["run", "--command", program, "-c", "0"]).args(flags.split(' ')));
        fs::read_to_string(folder.path("told")).unwrap().replace("TOOLCELL_LAUNCH_", "")
    };
    assert_eq!(told("--timeout 10s"), "MEMORY_MIB=536\nNETWORK=false\nSECONDS=3610\n");
    assert_eq!(
        told("--network --memory 1GiB --sandbox-lifetime 5m"),
        "MEMORY_MIB=1048\nNETWORK=true\nSECONDS=300\n"
    );
}
