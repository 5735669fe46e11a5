//! Makes each backend of the table from the user's choice.

use std::sync::Arc;

#[cfg(feature = "native")]
use toolcell_native::{Isolation, NativeBackend};
use toolcell_wasi::{WasiBackend, WasiOptions};

use super::{BackendChoice, BackendContext, Built};

/// A long-lived host starts this many sandboxes in advance.
#[cfg(feature = "native")]
const SPARES: usize = 2;

pub fn wasi(_: BackendChoice, context: &mut BackendContext) -> Built {
    Ok(Arc::new(WasiBackend::new(WasiOptions {
        cache: context.cache.clone(),
        pooled: !context.single_run,
        progress: context.progress.clone(),
    })))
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
    let named_files = choice.target.iter().map(std::path::PathBuf::from);
    context.trusted.extend(named_files.filter(|path| path.is_file()));
    let command = toolcell_process::AnyCommand {
        program: program.clone(),
        arguments: arguments.to_vec(),
        python: choice.remote_python(),
    };
    Ok(Arc::new(NativeBackend::new(command, context.single_run)))
}
