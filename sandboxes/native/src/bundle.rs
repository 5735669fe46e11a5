//! Bundles the Python source that the host sends to a sandbox.

use std::sync::LazyLock;

/// The start of the boot script's greeting line. "ready" or "empty" follows it.
pub const GREETING: &str = "toolcell stream 1 ";

const BOOT: &str = include_str!("../../../guest-sdk/python/src/toolcell_native/boot.py");
const YAML: &[u8] = include_bytes!("../../../guest-sdk/python/dist/yaml.zip");

macro_rules! sources {
    ($($file:literal),* $(,)?) => {
        [$(($file, include_bytes!(concat!("../../../guest-sdk/python/src/", $file)).as_slice())),*]
    };
}

/// The bundled files. Each follows a line with its name and size, and an empty line ends them all.
pub static BUNDLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let sources = sources![
        "hermes_tools.py",
        "host_skills.py",
        "host_tools.py",
        "toolcell_guest/__init__.py",
        "toolcell_guest/after_import.py",
        "toolcell_guest/byte_order_marks.py",
        "toolcell_guest/display.py",
        "toolcell_guest/documents.py",
        "toolcell_guest/grading/__init__.py",
        "toolcell_guest/grading/defined_tests.py",
        "toolcell_guest/grading/messages.py",
        "toolcell_guest/grading/solution.py",
        "toolcell_guest/grading/tables.py",
        "toolcell_guest/grading/tests.py",
        "toolcell_guest/hermes_format.py",
        "toolcell_guest/last_value.py",
        "toolcell_guest/rpc.py",
        "toolcell_guest/runner.py",
        "toolcell_guest/session_loop.py",
        "toolcell_guest/stubs.py",
        "toolcell_guest/tags.py",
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
        "toolcell_native/restrictions.py",
        "toolcell_native/script.py",
        "toolcell_native/seccomp.py",
        "toolcell_native/start.py",
        "toolcell_native/supervisor.py",
        "toolcell_native/transport.py",
        "toolcell_native/trial.py",
    ];
    let mut bundle = Vec::new();
    for (name, content) in sources.into_iter().chain([("yaml.zip", YAML)]) {
        bundle.extend(format!("{name} {}\n", content.len()).bytes());
        bundle.extend(content);
    }
    bundle.push(b'\n');
    bundle
});

/// Returns the arguments that make Python run the boot script.
///
/// `cache` is a folder on Python's machine for the supervisor's bytecode and for synced files. It
/// may start with `~`, and if it is empty nothing is cached. Change the name in
/// [`toolcell_core::NATIVE_CACHE_FOLDER`] whenever the layout of that folder changes.
pub fn python_arguments(cache: &str) -> Vec<String> {
    let digest = blake3::hash(&BUNDLE).to_hex();
    // Python runs isolated and without `site`, so that no installed code runs before the
    // confinement.
    let arguments = ["-I", "-S", "-B", "-u", "-X", "utf8", "-c", BOOT, &digest[..24], cache];
    arguments.map(String::from).into()
}
