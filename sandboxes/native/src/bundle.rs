//! The Python that is sent to a sandbox.

use std::sync::LazyLock;

/// Holds the supervisor's bytecode and synced files. The name changes whenever the layout does.
pub const CACHE_FOLDER: &str = "native-v1";
/// Ends the line with which the boot script greets, before "ready" or "empty".
pub const GREETING: &str = "toolcell stream 1 ";

const BOOT: &str = include_str!("../../../guest-sdk/python/src/toolcell_native/boot.py");
const YAML: &[u8] = include_bytes!("../../../guest-sdk/python/dist/yaml.zip");

macro_rules! sources {
    ($($file:literal),* $(,)?) => {
        [$(($file, include_bytes!(concat!("../../../guest-sdk/python/src/", $file)).as_slice())),*]
    };
}

/// Each file after a line with its name and size, then an empty line.
pub static BUNDLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let sources = sources![
        "hermes_tools.py",
        "host_skills.py",
        "host_tools.py",
        "toolcell_guest/__init__.py",
        "toolcell_guest/documents.py",
        "toolcell_guest/hermes_format.py",
        "toolcell_guest/rpc.py",
        "toolcell_guest/runner.py",
        "toolcell_guest/stubs.py",
        "toolcell_guest/tracebacks.py",
        "toolcell_guest/wire.py",
        "toolcell_native/__init__.py",
        "toolcell_native/cgroups.py",
        "toolcell_native/change_watch.py",
        "toolcell_native/channels.py",
        "toolcell_native/children.py",
        "toolcell_native/cipher.py",
        "toolcell_native/command.py",
        "toolcell_native/copy.py",
        "toolcell_native/files.py",
        "toolcell_native/jail.py",
        "toolcell_native/layered.py",
        "toolcell_native/linux.py",
        "toolcell_native/listing.py",
        "toolcell_native/messages.py",
        "toolcell_native/meter.py",
        "toolcell_native/packages.py",
        "toolcell_native/processes.py",
        "toolcell_native/proof.py",
        "toolcell_native/refresh.py",
        "toolcell_native/remote.py",
        "toolcell_native/script.py",
        "toolcell_native/seccomp.py",
        "toolcell_native/start.py",
        "toolcell_native/supervisor.py",
        "toolcell_native/transport.py",
    ];
    let mut bundle = Vec::new();
    for (name, content) in sources.into_iter().chain([("yaml.zip", YAML)]) {
        bundle.extend(format!("{name} {}\n", content.len()).bytes());
        bundle.extend(content);
    }
    bundle.push(b'\n');
    bundle
});

/// `cache` is a folder where Python runs, and may start with `~`. Empty, nothing is kept.
pub fn python_arguments(cache: &str) -> Vec<String> {
    let digest = blake3::hash(&BUNDLE).to_hex();
    // Isolated and without `features`, so that no installed code runs before the confinement.
    let arguments = ["-I", "-S", "-B", "-u", "-X", "utf8", "-c", BOOT, &digest[..24], cache];
    arguments.map(String::from).into()
}
