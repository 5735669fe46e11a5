//! Runs that are ended from outside must leave nothing behind.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Stdio};

use libtest_mimic::Trial;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sysinfo::{Process, ProcessRefreshKind, RefreshKind, System, UpdateKind};

use crate::rig::{Rig, RunFolder, eventually};
use crate::{docker, trial};

const SCRIPT: &str = include_str!("lingering.py");

pub fn trials(rig: &Rig) -> Vec<Trial> {
    let mut trials = vec![
        trial(rig, "endings::ctrl_c", |rig| signalled(rig, Signal::SIGINT, Some(130))),
        trial(rig, "endings::sigterm", |rig| signalled(rig, Signal::SIGTERM, Some(130))),
        trial(rig, "endings::sigkill_of_the_host", |rig| signalled(rig, Signal::SIGKILL, None)),
    ];
    if rig.is("terminal") {
        trials.push(trial(rig, "endings::timeout", |rig| {
            _ = Lingering::start(rig, "5s").ends_with(Some(124))
        }));
        trials.push(trial(rig, "endings::lost", lost));
    }
    trials
}

/// A run that has written a file and, where it can, started a process that tries to outlive it.
struct Lingering<'a> {
    run_folder: RunFolder<'a>,
    host: Child,
    marker: String,
    /// This is `/proc/PID/cgroup` of the process that the run started. It also names the container.
    cgroups: String,
}

fn processes() -> System {
    let processes = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always).without_tasks();
    System::new_with_specifics(RefreshKind::nothing().with_processes(processes)).unwrap()
}

impl<'a> Lingering<'a> {
    fn start(rig: &'a Rig, timeout: &str) -> Self {
        let run_folder = RunFolder::new(rig);
        let marker = run_folder.path("marker").display().to_string();
        let mut command = run_folder.toolcell();
        command
            .args(["run", "-c", SCRIPT, "--timeout", timeout])
            .env("TOOLCELL_ENV", format!("MARKER={marker}"));
        let mut host = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(host.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "started\n");
        let mut run = Self { run_folder, host, marker, cgroups: String::new() };
        if rig.is("terminal") {
            let pid = run.process(&processes()).expect("it is running").pid();
            run.cgroups = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
        }
        run
    }

    fn process<'s>(&self, system: &'s System) -> Option<&'s Process> {
        system.processes().values().find(|process| process.cmd().contains(&(&self.marker).into()))
    }

    /// Checks that the run ends with `exit_code` and leaves nothing behind. Returns its stderr.
    fn ends_with(mut self, exit_code: Option<i32>) -> String {
        let mut stdout = String::new();
        let mut said = String::new();
        self.host.stdout.take().unwrap().read_to_string(&mut stdout).unwrap();
        self.host.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        assert_eq!(self.host.wait().unwrap().code(), exit_code, "{said}");
        assert_eq!(stdout, "", "the script ran again");

        eventually("the script's process is gone", || self.process(&processes()).is_none());
        self.run_folder.assert_no_folder_is_left();
        for group in self.cgroups.lines().filter(|line| line.contains("toolcell-")) {
            let folder =
                Path::new("/sys/fs/cgroup").join(group.split_once(':').unwrap().1.replace(':', ""));
            eventually("its cgroup is removed", || !folder.exists());
        }
        if self.run_folder.rig.is("docker") {
            eventually("its container is removed", || {
                !docker::containers().lines().any(|id| self.cgroups.contains(id))
            });
        }
        said
    }
}

fn signalled(rig: &Rig, signal: Signal, exit_code: Option<i32>) {
    let run = Lingering::start(rig, "300s");
    kill(Pid::from_raw(run.host.id() as i32), signal).unwrap();
    run.ends_with(exit_code);
}

/// Kills the run's SSH client, or else its supervisor.
fn lost(rig: &Rig) {
    let (run, system) = (Lingering::start(rig, "300s"), processes());
    let victim = if rig.is("ssh") {
        let is_client = |process: &&Process| {
            process.name() == "ssh"
                && process.parent().map(|pid| pid.as_u32()) == Some(run.host.id())
        };
        system.processes().values().find(is_client).unwrap().pid()
    } else {
        let command = run.process(&system).unwrap().parent().unwrap();
        system.process(command).unwrap().parent().unwrap()
    };
    kill(Pid::from_raw(victim.as_u32() as i32), Signal::SIGKILL).unwrap();
    let said = run.ends_with(Some(125));
    assert!(said.contains("The run was lost"), "{said}");
}
