//! Every backend that toolcell ships, with a row for each.
//!
//! The rest of toolcell knows a backend only by its row. So `--backend`, `--terminal`, the config,
//! the help, `doctor` and batches all take up a new row by themselves.

use super::{BackendChoice, BackendContext, Built};

/// The name of a setting, and its value if it has one.
type NamedSetting = (&'static str, Option<String>);

/// What toolcell knows of one backend.
#[derive(Debug)]
pub struct BackendKind {
    /// The name that `--backend` takes, and that results show.
    pub name: &'static str,
    pub target: Target,
    /// The cargo feature that builds it in.
    pub feature: &'static str,
    /// The constructor is absent from a build without that feature.
    pub constructor: Option<fn(BackendChoice, &mut BackendContext) -> Built>,
    /// Returns the settings, beside its target, that decide which machine code runs on. A run is
    /// resumed, and an approval of a command holds, only where they are the same.
    pub destination: fn(&BackendChoice) -> Vec<NamedSetting>,
    pub has_shell: bool,
    /// Whether it has files of its own, so that a workspace can be there.
    pub is_remote: bool,
    /// Whether a maker runs its sandboxes, and charges for each.
    pub is_hosted: bool,
    /// Whether it applies `runtime_class`. One that does not refuses that option.
    pub has_runtime_class: bool,
    /// How many jobs of a batch run at once, if this machine's cores and memory do not decide that.
    pub default_jobs: Option<usize>,
    pub probe: Probe,
}

/// The option that says what a backend runs in or connects to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Nothing,
    Image,
    /// The maker has an image of its own, which is used unless the user names another.
    OptionalImage,
    SshHost,
    CommandLine,
}

/// When `doctor` may start a backend to see whether it works.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    Always,
    /// It is tried on an image that is already there.
    WithoutPulling,
    /// It would download the default image, so it is tried only if the user has named one.
    IfImageIsGiven,
    /// It is tried only if the settings choose it. The text says what trying it would do.
    IfChosen(&'static str),
}

/// Names a function of `constructors.rs` that only a build with this feature has.
macro_rules! constructor {
    ($feature:literal, $function:ident) => {
        cfg_select! {
            feature = $feature => { Some(super::constructors::$function) }
            _ => { None }
        }
    };
}

const REMOTE_JOBS: Option<usize> = Some(8);

/// The row that the others differ from: a native Python on this machine.
const NATIVE: BackendKind = BackendKind {
    name: "",
    target: Target::Nothing,
    feature: "native",
    constructor: None,
    destination: |_| Vec::new(),
    has_shell: true,
    is_remote: false,
    is_hosted: false,
    has_runtime_class: false,
    default_jobs: None,
    probe: Probe::Always,
};

const HOSTED: BackendKind = BackendKind {
    target: Target::Image,
    feature: "hosted",
    constructor: constructor!("hosted", hosted),
    destination: |choice| vec![("sandbox", choice.sandbox_name.clone())],
    is_hosted: true,
    default_jobs: REMOTE_JOBS,
    probe: Probe::IfChosen("start a sandbox that you pay for"),
    ..NATIVE
};

/// The first row is the default.
pub static BACKENDS: &[BackendKind] = &[
    BackendKind {
        name: "wasi",
        constructor: Some(super::constructors::wasi),
        has_shell: false,
        ..NATIVE
    },
    BackendKind { name: "local", constructor: constructor!("native", local), ..NATIVE },
    BackendKind {
        name: "docker",
        target: Target::Image,
        feature: "docker",
        constructor: constructor!("docker", docker),
        destination: |_| vec![("engine", std::env::var("DOCKER_HOST").ok())],
        probe: Probe::WithoutPulling,
        ..NATIVE
    },
    BackendKind {
        name: "ssh",
        target: Target::SshHost,
        constructor: constructor!("native", ssh),
        destination: |choice| {
            let file = choice.ssh_config.as_ref().and_then(|file| std::path::absolute(file).ok());
            vec![("config", file.map(|file| file.display().to_string()))]
        },
        is_remote: true,
        default_jobs: REMOTE_JOBS,
        ..NATIVE
    },
    BackendKind {
        name: "apptainer",
        target: Target::Image,
        constructor: constructor!("native", apptainer),
        probe: Probe::IfImageIsGiven,
        ..NATIVE
    },
    BackendKind {
        name: "kubernetes",
        target: Target::Image,
        feature: "kubernetes",
        constructor: constructor!("kubernetes", kubernetes),
        destination: |choice| {
            vec![
                ("context", choice.kube_context.clone()),
                ("namespace", choice.namespace.clone()),
                ("runtime_class", choice.runtime_class.clone()),
            ]
        },
        has_runtime_class: true,
        default_jobs: REMOTE_JOBS,
        probe: Probe::IfChosen("start a pod in your cluster"),
        ..NATIVE
    },
    BackendKind {
        name: "command",
        target: Target::CommandLine,
        constructor: constructor!("native", command),
        is_remote: true,
        default_jobs: REMOTE_JOBS,
        ..NATIVE
    },
    BackendKind { name: "daytona", ..HOSTED },
    BackendKind { name: "modal", ..HOSTED },
    BackendKind { name: "vercel", target: Target::OptionalImage, ..HOSTED },
    BackendKind { name: "e2b", target: Target::OptionalImage, ..HOSTED },
];

impl BackendKind {
    pub fn named(name: &str) -> Option<&'static Self> {
        BACKENDS.iter().find(|kind| kind.name == name)
    }

    /// Returns the names of the backends that pass a test, in the order of the table.
    pub fn names(passes: impl Fn(&Self) -> bool) -> Vec<&'static str> {
        BACKENDS.iter().filter(|kind| passes(kind)).map(|kind| kind.name).collect()
    }
}

impl PartialEq for BackendKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
