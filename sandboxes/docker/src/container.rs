//! A container's life, from its creation to the removal of what a killed host left.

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
use toolcell_native::{Binds, ExitReport, Link};

use crate::engine::Engine;
use crate::overlay::Overlay;

/// Its value is the time by which the container runs, or else its host has died.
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
) -> Result<Link, Error> {
    settings.labels = Some(labels());
    let linked = create_and_start(client, settings.clone(), binds).await;
    if let (Err(_), Some(overlay)) = (&linked, &overlay) {
        overlay.remove(client).await;
    }
    let (link, client) = (linked?, client.clone());
    let gone = async move {
        let exit_report = link.gone.await;
        if let Some(overlay) = overlay {
            timeout(GRACE, empty_work_folder(&client, settings, &overlay.layer)).await.ok();
            timeout(GRACE, overlay.remove(&client)).await.ok();
        }
        exit_report
    };
    Ok(Link { gone: Box::pin(gone), ..link })
}

async fn create_and_start(
    client: &Docker,
    settings: ContainerCreateBody,
    binds: Binds,
) -> Result<Link, Error> {
    let id = client.create_container(None, settings).await?.id;
    let linked = attach_and_start(client.clone(), id.clone(), binds).await;
    if linked.is_err() {
        remove(client, &id).await;
    }
    linked
}

/// After a removal the kernel leaves a file there that only root can delete. Mounting the overlay
/// once more deletes it, and the engine does that to look at a file.
async fn empty_work_folder(client: &Docker, mut settings: ContainerCreateBody, layer: &str) {
    let work = format!("{layer}/work/work");
    if std::fs::remove_dir_all(&work).is_ok() || std::fs::remove_dir(&work).is_ok() {
        return;
    }
    let mounts = settings.host_config.iter_mut().flat_map(|it| &mut it.mounts);
    mounts.for_each(|mounts| mounts.truncate(1));
    let Ok(created) = client.create_container(None, settings).await else { return };
    let nothing = DownloadFromContainerOptions { path: "/.nothing".into() };
    client.download_from_container(&created.id, Some(nothing)).boxed().next().await;
    remove(client, &created.id).await;
}

async fn attach_and_start(client: Docker, id: String, binds: Binds) -> Result<Link, Error> {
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
    let gone = async move {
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
    Ok(Link {
        reader: Box::pin(StreamReader::new(stdout)),
        writer: attached.input,
        rpc: Box::new(|| None),
        gone: Box::pin(gone),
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

/// A container that has started removes itself. This is for one whose host died before that.
pub async fn reap(engine: &Engine) {
    let client = &engine.client;
    let mut states = vec!["created", "exited"];
    // Podman has this state for one that was attached to, and Docker refuses the name.
    states.extend(engine.is_podman.then_some("initialized"));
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
        (key.into(), values.iter().map(|it| it.to_string()).collect())
    };
    Some(wanted.map(owned).into())
}
