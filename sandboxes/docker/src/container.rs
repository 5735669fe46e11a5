//! Creates, starts and removes containers, including those that a killed host left behind.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, SystemTime};

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{
    AttachContainerOptions, DownloadFromContainerOptions, EventsOptions, ListContainersOptions,
    RemoveContainerOptions, WaitContainerOptions,
};
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;
use tokio_util::io::StreamReader;
use toolcell_core::StderrTail;
use toolcell_native::{Binds, ExitReport, Transport};

use crate::engine::Engine;
use crate::overlay::Overlay;

/// Marks toolcell's containers and volumes. The value is a deadline in Unix seconds: if the
/// container has not started by then, its host has died.
pub const LABEL: &str = "toolcell.running-by";
const SECONDS_TO_START: u64 = 120;
const GRACE: Duration = Duration::from_secs(10);
const KILLED: i64 = 137;

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub fn labels() -> HashMap<String, String> {
    [(LABEL.into(), (now() + SECONDS_TO_START).to_string())].into()
}

pub fn is_overdue(labels: &HashMap<String, String>) -> bool {
    labels.get(LABEL).and_then(|time| time.parse().ok()).is_some_and(|time: u64| time < now())
}

pub async fn start(
    client: &Docker,
    mut settings: ContainerCreateBody,
    binds: Binds,
    overlay: Option<Overlay>,
) -> Result<Transport, Error> {
    settings.labels = Some(labels());
    let started = create_and_start(client, settings.clone(), binds).await;
    if let (Err(_), Some(overlay)) = (&started, &overlay) {
        overlay.remove(client).await;
    }
    let transport = started?;
    let client = client.clone();
    let teardown = async move {
        let exit_report = transport.teardown.await;
        if let Some(overlay) = overlay {
            timeout(GRACE, empty_work_folder(&client, settings, &overlay.layer)).await.ok();
            timeout(GRACE, overlay.remove(&client)).await.ok();
        }
        exit_report
    };
    Ok(Transport { teardown: Box::pin(teardown), ..transport })
}

async fn create_and_start(
    client: &Docker,
    settings: ContainerCreateBody,
    binds: Binds,
) -> Result<Transport, Error> {
    let id = client.create_container(None, settings).await?.id;
    let started = attach_and_start(client.clone(), id.clone(), binds).await;
    if started.is_err() {
        remove(client, &id).await;
    }
    started
}

/// Empties an overlay's work folder. After a script has removed a file, the kernel leaves a file
/// there that only root can delete. Mounting the overlay once more deletes it, and the engine
/// mounts it when it is asked to download a file from a container.
async fn empty_work_folder(client: &Docker, mut settings: ContainerCreateBody, layer: &str) {
    let work = format!("{layer}/work/work");
    if std::fs::remove_dir_all(&work).is_ok() || std::fs::remove_dir(&work).is_ok() {
        return;
    }
    // The overlay is the first mount, and the only one that is needed.
    if let Some(mounts) = settings.host_config.as_mut().and_then(|host| host.mounts.as_mut()) {
        mounts.truncate(1);
    }
    let Ok(created) = client.create_container(None, settings).await else { return };
    let nothing = DownloadFromContainerOptions { path: "/.nothing".into() };
    client.download_from_container(&created.id, Some(nothing)).boxed().next().await;
    remove(client, &created.id).await;
}

async fn attach_and_start(client: Docker, id: String, binds: Binds) -> Result<Transport, Error> {
    let streams = AttachContainerOptions {
        stream: true,
        stdin: true,
        stdout: true,
        stderr: true,
        ..Default::default()
    };
    let attached = client.attach_container(&id, Some(streams)).await?;
    let mut removal =
        client.wait_container(&id, Some(WaitContainerOptions { condition: "removed".into() }));
    let removal = tokio::spawn(async move { removal.next().await });
    client.start_container(&id, None).await?;

    let stderr_tail = StderrTail::default();
    let listener = stderr_tail.clone();
    let stdout = attached.output.map_err(io::Error::other).map_ok(move |output| match output {
        LogOutput::StdErr { message } => {
            listener.push(&message);
            Default::default()
        }
        output => output.into_bytes(),
    });
    let teardown = async move {
        let mut exit_report = ExitReport::default();
        let mut ending = String::new();
        match timeout(GRACE, removal).await {
            Ok(Ok(Some(Ok(_)))) => {}
            Ok(Ok(Some(Err(Error::DockerContainerWaitError { code, .. })))) => {
                ending = format!("the container exited with code {code}");
                exit_report.ran_out_of_memory =
                    code == KILLED && ran_out_of_memory(&client, &id).await;
            }
            _ => remove(&client, &id).await,
        }
        drop(binds);
        ExitReport { stderr_tail: stderr_tail.or(ending), ..exit_report }
    };
    Ok(Transport {
        reader: Box::pin(StreamReader::new(stdout)),
        writer: attached.input,
        rpc: Box::new(|| None),
        teardown: Box::pin(teardown),
    })
}

async fn ran_out_of_memory(client: &Docker, id: &str) -> bool {
    let filters = filters([("container", &[id]), ("event", &["oom"])]);
    let mut events =
        client.events(Some(EventsOptions { since: Some("1".into()), until: None, filters }));
    matches!(timeout(Duration::from_secs(1), events.next()).await, Ok(Some(Ok(_))))
}

async fn remove(client: &Docker, id: &str) {
    let options = RemoveContainerOptions { force: true, v: true, link: false };
    timeout(GRACE, client.remove_container(id, Some(options))).await.ok();
}

/// Removes containers whose host died before it could start them. A container that has started
/// removes itself.
pub async fn reap(engine: &Engine) {
    let client = &engine.client;
    let mut states = vec!["created", "exited"];
    // Podman gives this state to a container that was attached to. Docker rejects the name.
    if engine.info.is_podman {
        states.push("initialized");
    }
    let filters = filters([("label", &[LABEL]), ("status", &states)]);
    let options = ListContainersOptions { all: true, filters, ..Default::default() };
    for container in client.list_containers(Some(options)).await.unwrap_or_default() {
        if let Some(id) = container.id.filter(|_| container.labels.as_ref().is_some_and(is_overdue))
        {
            remove(client, &id).await;
        }
    }
}

fn filters(wanted: [(&str, &[&str]); 2]) -> Option<HashMap<String, Vec<String>>> {
    let owned = |(key, values): (&str, &[&str])| {
        (key.into(), values.iter().map(|value| value.to_string()).collect())
    };
    Some(wanted.map(owned).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_label_with_a_past_deadline_is_overdue() {
        let labelled = |value: &str| HashMap::from([(LABEL.to_owned(), value.to_owned())]);
        assert!(is_overdue(&labelled(&(now() - 1).to_string())));
        assert!(!is_overdue(&labels()));
        assert!(!is_overdue(&labelled("soon")));
        assert!(!is_overdue(&HashMap::new()));
    }
}
