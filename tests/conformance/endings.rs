//! Runs that are ended from outside must leave nothing behind.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use libtest_mimic::Trial;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sysinfo::{ProcessRefreshKind, RefreshKind, System, UpdateKind};

use crate::rig::{Place, Rig, eventually};
use crate::trial;

const SCRIPT: &str = include_str!("lingering.py");

pub fn trials(rig: &Rig) -> Vec<Trial> {
    vec![
        trial(rig, "endings::ctrl_c", |rig| signalled(rig, Signal::SIGINT, Some(130))),
        trial(rig, "endings::sigterm", |rig| signalled(rig, Signal::SIGTERM, Some(130))),
        trial(rig, "endings::sigkill_of_the_host", |rig| signalled(rig, Signal::SIGKILL, None)),
    ]
}

/// A run that has written a file and, where it can, started a process that tries to outlive it.
struct Lingering<'a> {
    place: Place<'a>,
    host: Child,
    marker: String,
}

impl<'a> Lingering<'a> {
    fn start(rig: &'a Rig) -> Self {
        let place = Place::new(rig);
        let marker = place.path("marker").display().to_string();
        let mut command = place.toolcell();
        command.args(["run", "-c", SCRIPT]).env("TOOLCELL_ENV", format!("MARKER={marker}"));
        let mut host = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(host.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "started\n");
        let run = Self { place, host, marker };
        if rig.is("terminal") {
            eventually("the script's process is seen", || run.has_process());
        }
        run
    }

    fn has_process(&self) -> bool {
        let processes = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);
        let system = System::new_with_specifics(RefreshKind::nothing().with_processes(processes));
        let system = system.unwrap();
        system.processes().values().any(|process| process.cmd().contains(&(&self.marker).into()))
    }

    fn assert_nothing_is_left(&self) {
        eventually("the script's process is gone", || !self.has_process());
        self.place.assert_no_folder_is_left();
    }
}

fn signalled(rig: &Rig, signal: Signal, exit_code: Option<i32>) {
    let mut run = Lingering::start(rig);
    kill(Pid::from_raw(run.host.id() as i32), signal).unwrap();
    assert_eq!(run.host.wait().unwrap().code(), exit_code);
    run.assert_nothing_is_left();
}
