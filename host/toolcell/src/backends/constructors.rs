//! Makes each backend of the table from the user's choice.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
#[cfg(feature = "native")]
use toolcell_native::{Isolation, NativeBackend};
use toolcell_wasi::{WasiBackend, WasiOptions};

use super::{BackendChoice, BackendContext, Built};

/// A long-lived host starts this many sandboxes in advance.
#[cfg(feature = "native")]
const SPARES: usize = 2;
/// A sandbox outlives the time limit by this much, since that limit pauses while a person is asked.
const QUESTION_TIME: Duration = Duration::from_secs(3600);
const SESSION_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// This keeps a lifetime's seconds within the 32 bits that makers' APIs have for them.
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// The engines of a server by their cache folders, once it has asked for them to be shared.
static SHARED_WASI: Mutex<Option<BTreeMap<PathBuf, Arc<WasiBackend>>>> = Mutex::new(None);

/// Has all later cells of this process share one WASI engine, with its compiled guests and its pool
/// of instances. The address space has room for only a few pools, and a server has a cell for each
/// tenant and bot.
pub fn share_wasi_engine() {
    SHARED_WASI.lock().get_or_insert_default();
}

pub fn wasi(_: BackendChoice, context: &mut BackendContext) -> Built {
    let new = || {
        Arc::new(WasiBackend::new(WasiOptions {
            cache: context.cache.clone(),
            pooled: !context.single_run,
            progress: context.progress.clone(),
        }))
    };
    Ok(match SHARED_WASI.lock().as_mut() {
        Some(shared) if !context.single_run => {
            shared.entry(context.cache.clone()).or_insert_with(new).clone()
        }
        _ => new(),
    })
}

#[cfg(feature = "native")]
impl BackendChoice {
    fn python_or_default(&self) -> String {
        self.python.clone().unwrap_or_else(|| "python3".into())
    }

    fn isolation(&self) -> Isolation {
        if self.unconfined { Isolation::None } else { Isolation::Kernel }
    }

    fn remote_python(&self) -> toolcell_process::RemotePython {
        toolcell_process::RemotePython {
            python: self.python_or_default(),
            isolation: self.isolation(),
        }
    }
}

#[cfg(feature = "native")]
pub fn local(choice: BackendChoice, context: &mut BackendContext) -> Built {
    let python = choice.python_or_default();
    let local = toolcell_process::Local::new(python.as_ref(), &context.cache, choice.isolation());
    context.trusted.extend(local.trusted_paths());
    Ok(Arc::new(NativeBackend::new(local, context.single_run).with_spares(SPARES)))
}

#[cfg(feature = "docker")]
pub fn docker(choice: BackendChoice, context: &mut BackendContext) -> Built {
    let docker = toolcell_docker::Docker::new(toolcell_docker::DockerOptions {
        python: choice.python_or_default(),
        image: choice.target.concat(),
        may_pull: !choice.never_pull,
        progress: context.progress.clone(),
    });
    Ok(Arc::new(NativeBackend::new(docker, context.single_run).with_spares(SPARES)))
}

#[cfg(feature = "native")]
pub fn ssh(choice: BackendChoice, context: &mut BackendContext) -> Built {
    context.trusted.extend(choice.ssh_config.clone());
    let python = choice.remote_python();
    let host = choice.target.concat();
    let ssh = toolcell_process::Ssh::new(host, choice.ssh_config, python, context.single_run);
    Ok(Arc::new(NativeBackend::new(ssh, context.single_run)))
}

#[cfg(feature = "native")]
pub fn apptainer(choice: BackendChoice, context: &mut BackendContext) -> Built {
    let image = choice.target.concat();
    if std::path::Path::new(&image).exists() {
        context.trusted.push(image.clone().into());
    } else if choice.never_pull {
        return Err(crate::Error::invalid(format!(
            "never_pull is set, and apptainer would download {image}; give a SIF file or a folder"
        )));
    }
    let apptainer = toolcell_process::Apptainer { image, python: choice.python_or_default() };
    Ok(Arc::new(NativeBackend::new(apptainer, context.single_run)))
}

#[cfg(feature = "kubernetes")]
pub fn kubernetes(choice: BackendChoice, context: &mut BackendContext) -> Built {
    // A kubeconfig can name a program to run, so no script may change it.
    let kubeconfigs = std::env::var_os("KUBECONFIG").unwrap_or_default();
    context.trusted.extend(std::env::split_paths(&kubeconfigs).filter(|file| file.is_file()));
    let spares = match context.batch_jobs {
        _ if context.single_run => 0,
        Some(jobs) => jobs.div_ceil(2),
        None => SPARES,
    };
    let cluster = toolcell_kubernetes::Kubernetes::new(toolcell_kubernetes::KubernetesOptions {
        python: choice.python_or_default(),
        image: choice.target.concat(),
        namespace: choice.namespace,
        context: choice.kube_context,
        runtime_class: choice.runtime_class,
        may_pull: !choice.never_pull,
        timeout: context.timeout,
        spares,
    });
    Ok(Arc::new(NativeBackend::new(cluster, context.single_run)))
}

#[cfg(feature = "native")]
pub fn command(choice: BackendChoice, context: &mut BackendContext) -> Built {
    let Some((program, arguments)) = choice.target.split_first() else {
        return Err(crate::Error::invalid("the command backend's command is empty"));
    };
    let named_files = choice.target.iter().map(PathBuf::from);
    context.trusted.extend(named_files.filter(|path| path.is_file()));
    let command =
        toolcell_process::AnyCommand { program: program.clone(), arguments: arguments.to_vec() };
    through_shell(Arc::new(command), &choice, context)
}

#[cfg(feature = "hosted")]
pub fn hosted(choice: BackendChoice, context: &mut BackendContext) -> Built {
    // The name becomes part of a file's name here, and of a label and a name at the maker.
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    let is_valid = |name: &&String| (1..=50).contains(&name.len()) && name.chars().all(is_plain);
    if let Some(name) = choice.sandbox_name.as_ref().filter(|name| !is_valid(name)) {
        return Err(crate::Error::invalid(format!(
            "sandbox_name is {name:?}; write 1 to 50 lowercase letters, digits, - or _"
        )));
    }
    if let Some(lifetime) = choice.sandbox_lifetime.filter(|lifetime| lifetime.as_secs() == 0) {
        return Err(crate::Error::invalid(format!(
            "sandbox_lifetime is {lifetime:?}; give at least 1s"
        )));
    }
    let is_modal = choice.kind().is_some_and(|kind| kind.name == "modal");
    if is_modal && choice.sandbox_lifetime.is_some_and(|lifetime| lifetime.as_secs() > 24 * 3600) {
        return Err(crate::Error::invalid(
            "sandbox_lifetime is longer than Modal allows; give at most 24h",
        ));
    }
    let account = choice.account();
    context.trusted.extend(account.trusted_paths());
    let native_cache = context.cache.join(toolcell_core::NATIVE_CACHE_FOLDER);
    let options = toolcell_hosted::HostedOptions {
        image: choice.target.first().cloned(),
        name: choice.sandbox_name.clone(),
        folder: context.remote_workspace.clone(),
        python: choice.remote_python(),
        timeout: context.timeout,
        lock_folder: std::path::absolute(native_cache.join("named-sandboxes"))?,
    };
    through_shell(Arc::new(toolcell_hosted::Hosted::new(account, options)), &choice, context)
}

/// No sandbox is started in advance here, since each may cost money.
#[cfg(feature = "native")]
pub fn through_shell(
    launcher: Arc<dyn toolcell_process::Launcher>,
    choice: &BackendChoice,
    context: &BackendContext,
) -> Built {
    let for_one_run = context.timeout.saturating_add(QUESTION_TIME);
    let has_sessions = !context.single_run && context.batch_jobs.is_none();
    let usual = if has_sessions { for_one_run.max(SESSION_LIFETIME) } else { for_one_run };
    let lifetime = choice.sandbox_lifetime.unwrap_or(usual).min(MAX_LIFETIME);
    let launcher =
        toolcell_process::ThroughShell { launcher, python: choice.remote_python(), lifetime };
    Ok(Arc::new(NativeBackend::new(launcher, context.single_run)))
}
