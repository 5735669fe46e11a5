//! Finds the engine, and learns whether it shares this machine's files.

use std::path::PathBuf;

use bollard::Docker;
use nix::unistd::{getegid, geteuid};
use toolcell_core::{BackendError, root_cause};

const SYSTEM_SOCKET: &str = "/var/run/docker.sock";

pub struct Engine {
    pub client: Docker,
    pub info: EngineInfo,
}

/// The facts about an engine that a container's settings depend on.
pub struct EngineInfo {
    /// The container user that maps to the user who runs toolcell. If there is none, the engine
    /// cannot work on this machine's folders.
    pub owner: Option<String>,
    /// Podman speaks Docker's API, but takes fewer options for a tmpfs or a volume.
    pub is_podman: bool,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn address() -> String {
    variable("DOCKER_HOST").unwrap_or_else(|| {
        let below = |name, socket| variable(name).map(|folder| PathBuf::from(folder).join(socket));
        let usual = [
            below("XDG_RUNTIME_DIR", "docker.sock"),
            Some(SYSTEM_SOCKET.into()),
            below("HOME", ".docker/run/docker.sock"),
            below("XDG_RUNTIME_DIR", "podman/podman.sock"),
            Some("/run/podman/podman.sock".into()),
        ];
        let found = usual.into_iter().flatten().find(|socket| socket.exists());
        format!("unix://{}", found.unwrap_or(SYSTEM_SOCKET.into()).display())
    })
}

pub fn may_be_on_this_machine() -> bool {
    cfg!(target_os = "linux") && address().starts_with("unix://")
}

impl Engine {
    pub async fn connect() -> Result<Self, BackendError> {
        let address = address();
        let wants_tls = variable("DOCKER_TLS_VERIFY").is_some() && !address.starts_with("unix://");
        if wants_tls || address.starts_with("ssh://") || address.starts_with("https://") {
            return Err(BackendError::Refused(
                "toolcell reaches Docker through a Unix socket or plain TCP, not TLS or SSH; \
                 forward the engine's socket, or use --backend ssh"
                    .into(),
            ));
        }
        let unreachable = |error: bollard::errors::Error| {
            BackendError::Refused(format!(
                "cannot reach Docker at {address}: {}; start it, let this user use its socket, or \
                 set DOCKER_HOST",
                root_cause(&error)
            ))
        };
        let client = Docker::connect_with_host(&address).map_err(unreachable)?;
        let client = client.negotiate_version().await.map_err(unreachable)?;
        let (info, version) =
            tokio::try_join!(client.info(), client.version()).map_err(unreachable)?;
        let is_podman =
            version.components.iter().flatten().any(|part| part.name.contains("Podman"));

        let has = |name| {
            info.security_options.iter().flatten().any(|option| option == &format!("name={name}"))
        };
        // If toolcell runs in a container, or the engine in a virtual machine, our paths mean
        // nothing to the engine. The host names then differ.
        let own_name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
        let is_here = may_be_on_this_machine() && info.name == own_name;
        // Remapped users cannot use the user's files, and SELinux would require relabelling them.
        let owner = (is_here && !has("userns") && !has("selinux")).then(|| match has("rootless") {
            true => "0:0".into(),
            false => format!("{}:{}", geteuid(), getegid()),
        });
        Ok(Self { client, info: EngineInfo { owner, is_podman } })
    }
}
