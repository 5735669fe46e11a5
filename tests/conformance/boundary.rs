//! Tests what a sandbox can reach of the host. The unconfined rig is the control: it reaches
//! everything.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use libtest_mimic::Trial;

use crate::docker::docker;
use crate::rig::{Rig, RunFolder, stdout_of};
use crate::{repository, trial};

pub fn trials(rig: &Rig) -> Vec<Trial> {
    Vec::from_iter(rig.is("terminal").then(|| trial(rig, "boundary::host_is_out_of_reach", check)))
}

fn check(rig: &Rig) {
    let run_folder = RunFolder::new(rig);
    // A container's loopback is its own. It knows the host as the first address of its bridge.
    let address = match rig.is("docker") {
        true => {
            let subnet = docker(&[
                "network",
                "inspect",
                "bridge",
                "-f",
                "{{(index .IPAM.Config 0).Subnet}}",
            ]);
            format!("{}.1", subnet.rsplit_once('.').unwrap().0)
        }
        false if rig.is("kubernetes") => crate::kubernetes::NODE.into(),
        false => "127.0.0.1".into(),
    };
    let server = TcpListener::bind((address.as_str(), 0)).unwrap();
    let _socket = UnixListener::bind(run_folder.path("home/socket")).unwrap();
    let _abstract = abstract_listener(&run_folder.expand("{place}"));
    fs::write(run_folder.path("home/diary"), "").unwrap();
    let (port, pid) = (server.local_addr().unwrap().port(), std::process::id());
    let targets =
        format!("{address} {port} {{place}}/home/socket {{place}} {{place}}/home/diary {pid}");

    let everything = "network socket abstract home proc ";
    for (flag, confined) in [("--network=false", ""), ("--network", "network ")] {
        let mut command = run_folder.toolcell();
        command.args(["run", "-c", include_str!("through_terminal.py"), flag, "--"]);
        command.args(run_folder.expand(&targets).split(' '));
        command.stdin(File::open(repository().join("tests/conformance/reach.py")).unwrap());
        let reached = if rig.is("confined") { confined } else { everything };
        assert_eq!(stdout_of(&mut command), format!("{reached}\n{reached}"), "with {flag}");
    }
}

#[cfg(target_os = "linux")]
fn abstract_listener(name: &str) -> UnixListener {
    use std::os::linux::net::SocketAddrExt;
    UnixListener::bind_addr(&std::os::unix::net::SocketAddr::from_abstract_name(name).unwrap())
        .unwrap()
}

#[cfg(not(target_os = "linux"))]
fn abstract_listener(_: &str) -> UnixListener {
    unreachable!("the rigs need Linux")
}
