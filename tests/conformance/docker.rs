//! What is particular to Docker.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use libtest_mimic::Trial;
use toolcell::{BackendChoice, Cell};

use crate::rig::{Place, Rig, block_on, complaint, eventually, printed};
use crate::trial;

const IMAGE: &str = "toolcell-test:1";

pub fn trials(rig: &Rig) -> Vec<Trial> {
    if rig.name != "docker" {
        return Vec::new();
    }
    vec![
        trial(rig, "engine::a_missing_image_is_pulled", pull),
        trial(rig, "engine::leftovers_are_reaped", reap),
        trial(rig, "engine::warm_containers_serve_one_run", warm),
        trial(rig, "engine::docker_host_is_followed", docker_host),
    ]
}

pub fn docker(arguments: &[&str]) -> String {
    printed(Command::new("docker").args(arguments)).trim().to_owned()
}

pub fn containers() -> String {
    docker(&["ps", "--all", "--quiet", "--no-trunc"])
}

fn pull(rig: &Rig) {
    let place = Place::new(rig);
    let registry = fs::read_to_string(place.expand("{rigs}/registry-address")).unwrap();
    let image = format!("{}/pulled", registry.trim());
    docker(&["tag", IMAGE, &image]);
    docker(&["push", &image]);
    docker(&["rmi", &image]);
    let run = |image: &str| {
        let mut command = place.toolcell();
        command.args(["--image", image, "run", "-c", "print(1)"]);
        command
    };
    let ran = run(&image).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&ran.stderr), format!("toolcell: pulling {image}\n"));
    assert_eq!(ran.stdout, b"1\n");
    docker(&["rmi", &image]);
    assert!(complaint(&mut run(&format!("{image}:absent")), 125).contains("cannot pull"));
}

fn reap(rig: &Rig) {
    let create = |label: &str| docker(&["create", "--label", label, IMAGE, "true"]);
    let labels = ["toolcell.running-by=1", "toolcell.running-by=99999999999", "toolcell.test=1"];
    let [abandoned, starting, unrelated] = labels.map(create);
    printed(Place::new(rig).toolcell().args(["run", "-c", "1"]));
    eventually("it is removed", || !containers().contains(&abandoned));
    // This fails if either is gone.
    docker(&["rm", &starting, &unrelated]);
}

fn warm(_: &Rig) {
    let cell =
        Cell::builder().journal(false).backend(BackendChoice::docker(IMAGE)).build().unwrap();
    let script = "import os; print(os.listdir('/tmp'), open('/proc/self/mountinfo').read()); open('/tmp/x', 'w')";
    block_on(async {
        let mut used = HashSet::new();
        for _ in 0..4 {
            let output = cell.run(script).await.unwrap().output;
            assert!(output.starts_with("[]"), "{output}");
            let id = output.split("/containers/").nth(1).unwrap()[..64].to_owned();
            assert!(used.insert(id));
        }
        let are_gone = move || {
            eventually("they are removed", || !used.iter().any(|id| containers().contains(id)))
        };
        tokio::task::spawn_blocking(are_gone).await.unwrap();
    });
}

fn docker_host(rig: &Rig) {
    let place = Place::new(rig);
    let mut command = place.toolcell();
    command
        .env("DOCKER_HOST", place.expand("unix://{place}/engine.sock"))
        .args(["run", "-c", "print(1)"]);
    assert!(complaint(&mut command, 125).contains("engine.sock"));
    std::os::unix::fs::symlink("/var/run/docker.sock", place.path("engine.sock")).unwrap();
    assert_eq!(printed(&mut command), "1\n");
}
