//! What a container is allowed.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
};
use toolcell_core::workspace::{SCRATCH_PATH, WORKSPACE_PATH};
use toolcell_native::{Binds, Plan, python_arguments};

use crate::engine::Engine;
use crate::image::Image;
use crate::overlay::Overlay;

const NOBODY: &str = "65534:65534";
const SHARED_MEMORY: &str = "/dev/shm";

pub fn of(
    plan: &Plan,
    binds: &Binds,
    overlay: Option<&Overlay>,
    engine: &Engine,
    image: &Image,
    python: &str,
) -> ContainerCreateBody {
    let user = engine.owner.as_deref().filter(|_| plan.needs_owner).unwrap_or(NOBODY);
    let mounts = binds.binds.iter().map(|bind| Mount {
        typ: Some(MountType::BIND),
        source: Some(bind.source.clone()),
        target: Some(bind.target.clone()),
        read_only: Some(!bind.writable),
        ..Mount::default()
    });
    let memory = plan.limits.container_memory_bytes.map(|bytes| bytes as i64);
    let host_config = HostConfig {
        network_mode: (!plan.network).then(|| "none".into()),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        readonly_rootfs: Some(true),
        ipc_mode: Some("private".into()),
        // The supervisor must be the first process.
        init: Some(false),
        memory,
        memory_swap: memory,
        pids_limit: plan.limits.container_processes.map(|count| count as i64),
        mounts: Some(overlay.map(Overlay::mount).into_iter().chain(mounts).collect()),
        tmpfs: Some(in_memory_folders(plan, binds, engine, image)),
        // A log would put every tool result and file on the engine's disk.
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        auto_remove: Some(true),
        ..HostConfig::default()
    };
    ContainerCreateBody {
        image: Some(image.name.clone()),
        entrypoint: Some(vec![python.into()]),
        cmd: Some(python_arguments("")),
        user: Some(user.into()),
        hostname: Some("sandbox".into()),
        working_dir: Some("/".into()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        // However the host ends, stdin closes, the supervisor exits and the container is removed.
        open_stdin: Some(true),
        stdin_once: Some(true),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    }
}

fn in_memory_folders(
    plan: &Plan,
    binds: &Binds,
    engine: &Engine,
    image: &Image,
) -> HashMap<String, String> {
    let mut folders: HashMap<_, _> =
        image.volumes.iter().map(|path| (path.clone(), "ro,size=4k".to_owned())).collect();
    if engine.is_podman {
        // Podman would make these writable too.
        folders.extend(["/run", "/var/tmp"].map(|path| (path.into(), "ro,size=4k".into())));
    }
    let writable = [(WORKSPACE_PATH, plan.copied_bytes()), (SCRATCH_PATH, 0), (SHARED_MEMORY, 0)];
    for (path, already_used) in writable {
        let pages = (plan.limits.disk_bytes + already_used) / 4096 + 1;
        let mut options = format!("rw,exec,nosuid,nodev,mode=1777,size={}", pages * 4096);
        // Podman refuses this option. The supervisor counts the names in any case.
        if !engine.is_podman {
            options += &format!(",nr_inodes={}", pages + 64);
        }
        folders.insert(path.into(), options);
    }
    folders.retain(|path, _| !(plan.layer.is_some() && path == WORKSPACE_PATH));
    folders.retain(|path, _| !binds.binds.iter().any(|bind| bind.target == *path));
    folders
}
