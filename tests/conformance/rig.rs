//! Describes the backends under test, and makes a clean folder in which to run the binary on one.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::Deserialize;
use tempfile::TempDir;

/// Names the folder in which tests/rigs/run has started everything.
pub const RIGS_VARIABLE: &str = "TOOLCELL_TEST_RIGS";
/// Names the kubeconfig of the cluster that tests/rigs/cluster has started.
const CLUSTER_VARIABLE: &str = "TOOLCELL_TEST_CLUSTER";
/// This is the id of the account that tests/rigs/run provides.
const ORDINARY_USER: u32 = 61234;
/// This timeout only bounds a failure: no test passes or fails by its speed.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

static RIGS: LazyLock<BTreeMap<String, Rig>> =
    LazyLock::new(|| toml::from_str(include_str!("rigs.toml")).unwrap());

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rig {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub is_started: bool,
    /// Says what the rig needs beyond Rust.
    #[serde(default)]
    pub needs: String,
    pub flags: String,
    /// Cases choose their rigs by these traits.
    pub traits: Vec<String>,
    #[serde(default)]
    as_ordinary_user: bool,
}

impl Rig {
    pub fn all() -> Vec<Self> {
        let variable =
            |rig: &Self| if rig.is("kubernetes") { CLUSTER_VARIABLE } else { RIGS_VARIABLE };
        let named = |(name, rig): (String, Self)| Self {
            name,
            is_started: std::env::var_os(variable(&rig)).is_some() || rig.needs.is_empty(),
            ..rig
        };
        RIGS.clone().into_iter().map(named).collect()
    }

    /// `wanted` is a trait, or one after `!`. It panics if no rig has that trait, because a misspelt
    /// one would leave its test out on every rig.
    pub fn is(&self, wanted: &str) -> bool {
        if let Some(unwanted) = wanted.strip_prefix('!') {
            return !self.is(unwanted);
        }
        let has_trait = |rig: &Self| rig.traits.iter().any(|own| own == wanted);
        assert!(RIGS.values().any(has_trait), "no rig in rigs.toml has the trait {wanted:?}");
        has_trait(self)
    }
}

/// A temporary folder in which one test runs the binary. `{place}` in a text stands for its path.
pub struct RunFolder<'a> {
    pub rig: &'a Rig,
    folder: TempDir,
}

impl<'a> RunFolder<'a> {
    pub fn new(rig: &'a Rig) -> Self {
        assert!(rig.is_started, "this suite needs {}: run it under tests/rigs/run", rig.needs);
        let folder = tempfile::tempdir().unwrap();
        for name in ["home", "temporary", "workspace"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        Self { rig, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Fills in `{place}`, `{repository}` and `{rigs}`.
    pub fn expand(&self, text: &str) -> String {
        text.replace("{place}", self.folder.path().to_str().unwrap())
            .replace("{repository}", crate::repository().to_str().unwrap())
            .replace("{rigs}", &std::env::var(RIGS_VARIABLE).unwrap_or_default())
    }

    pub fn give_to_ordinary_user(&self) {
        let owner = format!("{ORDINARY_USER}:{ORDINARY_USER}");
        stdout_of(Command::new("chown").args(["-Rh", &owner]).arg(self.path("")));
    }

    /// Returns a command that runs the binary on this rig. Write the test's files first, because
    /// this may give the folder to the ordinary user.
    pub fn toolcell(&self) -> Command {
        // tests/rigs/aarch64 names a command that runs another build under emulation.
        let other = std::env::var_os("TOOLCELL_TEST_COMMAND");
        let mut command = Command::new(other.unwrap_or(env!("CARGO_BIN_EXE_toolcell").into()));
        let mut cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache");
        if self.rig.as_ordinary_user {
            self.give_to_ordinary_user();
            // That account may have no way into the target folder.
            command = Command::new(self.expand("{rigs}/bin/toolcell"));
            let engine =
                fs::metadata("/var/run/docker.sock").ok().filter(|_| self.rig.is("docker"));
            command.uid(ORDINARY_USER).gid(engine.map_or(ORDINARY_USER, |socket| socket.gid()));
            cache = self.expand("{rigs}/account/cache").into();
        }
        command
            .env_clear()
            .envs(std::env::vars().filter(|(name, _)| name == "DOCKER_HOST" || name == "PATH"))
            .envs(std::env::var_os(CLUSTER_VARIABLE).map(|file| ("KUBECONFIG", file)))
            .envs(self.rig.is("podman").then(|| ("DOCKER_HOST", crate::docker::podman_address())))
            .env("HOME", self.path("home"))
            .env("TMPDIR", self.path("temporary"))
            .env("TOOLCELL_CACHE", cache)
            .current_dir(self.path(""))
            .stdin(Stdio::null())
            .args(shlex::split(&self.expand(&self.rig.flags)).unwrap());
        command
    }

    pub fn assert_no_folder_is_left(&self) {
        eventually("temporary folders are removed", || {
            self.path("temporary").read_dir().unwrap().next().is_none()
        });
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < WAIT_TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let ran = command.output().unwrap();
    let stdout = String::from_utf8(ran.stdout).unwrap();
    let stderr = String::from_utf8(ran.stderr).unwrap();
    assert!(ran.status.success(), "{}: {stdout}{stderr}", ran.status);
    stdout
}

/// Runs a command that must fail with `exit_code`, and returns its stderr.
#[track_caller]
pub fn stderr_of(command: &mut Command, exit_code: i32) -> String {
    let ran = command.output().unwrap();
    let stderr = String::from_utf8(ran.stderr).unwrap();
    assert_eq!(ran.status.code(), Some(exit_code), "{stderr}");
    stderr
}

pub fn block_on(work: impl Future<Output = ()>) {
    tokio::runtime::Runtime::new().unwrap().block_on(work);
}
