//! Has uv resolve requirements, and unpack their wheels into a folder.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::process::Command;
use toolcell_core::PythonInfo;

use super::{PackageSettings, installed_in};
use crate::util::{Program, clip};

const UV: Program = Program { name: "uv", version: "0.14.0" };
const TIMEOUT: Duration = Duration::from_secs(600);
/// uv knows no WASI. This platform is the nearest, and what it has compiled wheels for is refused
/// afterwards.
const PURE_PLATFORM: &str = "wasm32-pyodide2024";
const STAND_IN_MARK: &str = "TOOLCELL_STAND_IN";
const MAX_MESSAGE_BYTES: usize = 1200;

impl PackageSettings {
    pub(crate) async fn install(
        &self,
        requirements: &[String],
        python: &PythonInfo,
        target: &Path,
    ) -> Result<(), String> {
        let mut uv = Command::new(UV.find(&self.cache).await?);
        uv.args(["pip", "install", "--quiet", "--color=never", "--only-binary=:all:"]);
        uv.args(["--no-python-downloads", "--link-mode=copy", "--no-compile-bytecode"]);
        uv.args(["--python-version", &python.version, "--python-platform"]);
        uv.arg(python.platform.as_deref().unwrap_or(PURE_PLATFORM));
        uv.arg("--cache-dir").arg(self.cache.join("uv")).arg("--target").arg(target);
        uv.arg("--").args(requirements);
        // A user who has pointed pip at a mirror means that for every download.
        let has_own_index =
            ["UV_DEFAULT_INDEX", "UV_INDEX_URL"].map(std::env::var_os) != [None, None];
        uv.envs(
            std::env::var_os("PIP_INDEX_URL")
                .filter(|_| !has_own_index)
                .map(|url| ("UV_DEFAULT_INDEX", url)),
        );

        let stand_ins = add_stand_ins(python, target).map_err(|error| error.to_string())?;
        let output = Program::run(uv, TIMEOUT).await?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let words = Vec::from_iter(stderr.split_whitespace()).join(" ");
            let note = match python.platform {
                None if words.contains("wheel") => {
                    "the wasi backend takes only pure-Python wheels, and --backend local takes any. "
                }
                _ => "",
            };
            return Err(format!("{note}{}", clip(&words, MAX_MESSAGE_BYTES)));
        }
        for folder in stand_ins.iter().filter(|folder| folder.join(STAND_IN_MARK).exists()) {
            fs::remove_dir_all(folder).map_err(|error| error.to_string())?;
        }
        match compiled_wheel(target).filter(|_| python.platform.is_none()) {
            Some(name) => {
                Err(format!("{name} has compiled code, which the wasi backend cannot load"))
            }
            None => Ok(()),
        }
    }
}

/// Makes the sandbox's own packages look installed in `target`. uv then keeps them wherever their
/// versions fit, and does not fetch a second numpy.
fn add_stand_ins(python: &PythonInfo, target: &Path) -> io::Result<Vec<PathBuf>> {
    let present = installed_in(target);
    let absent = python.installed.iter().filter(|(name, _)| !present.contains_key(*name));
    let add = |(name, version): (&String, &String)| {
        let entry = format!("{}-{version}.dist-info", name.replace('-', "_"));
        let folder = target.join(&entry);
        fs::create_dir(&folder)?;
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        fs::write(folder.join("METADATA"), metadata)?;
        fs::write(folder.join(STAND_IN_MARK), "")?;
        let record =
            ["METADATA", "RECORD", STAND_IN_MARK].map(|file| format!("{entry}/{file},,\n"));
        fs::write(folder.join("RECORD"), record.concat()).map(|()| folder)
    };
    absent.map(add).collect()
}

/// Returns the name of a distribution in `folder` that did not come from a pure-Python wheel.
fn compiled_wheel(folder: &Path) -> Option<String> {
    fs::read_dir(folder).ok()?.flatten().find_map(|entry| {
        let tags = fs::read_to_string(entry.path().join("WHEEL")).ok()?;
        let name = entry.file_name().to_str()?.strip_suffix(".dist-info")?.to_owned();
        (!tags.contains("-none-any")).then_some(name)
    })
}
