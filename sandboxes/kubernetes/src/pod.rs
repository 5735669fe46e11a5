//! One pod, from its creation to its deletion.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use kube::ResourceExt;
use kube::api::{AttachParams, DeleteParams, DynamicObject, PostParams, WatchEvent, WatchParams};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::io::InspectReader;
use tokio_util::task::AbortOnDropHandle;
use toolcell_core::{BackendError, StderrTail};
use toolcell_native::{ExitReport, Link};

use crate::cluster::{Cluster, explain};

/// For a place on a node, and the image.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const STATUS_TIMEOUT: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 256 << 10;

/// Dropping it deletes it.
pub struct Pod {
    cluster: Arc<Cluster>,
    name: String,
    _in_use: oneshot::Sender<()>,
}

fn state(pod: &DynamicObject) -> &Value {
    &pod.data["status"]["containerStatuses"][0]["state"]
}

fn has_ended(pod: &DynamicObject) -> bool {
    state(pod)["terminated"].is_object()
        || pod.data["status"]["phase"] == "Failed"
        || pod.metadata.deletion_timestamp.is_some()
}

fn is_stuck(pod: &DynamicObject) -> bool {
    state(pod)["waiting"]["reason"]
        .as_str()
        .is_some_and(|it| ["Err", "Invalid", "BackOff"].iter().any(|word| it.contains(word)))
}

/// What Kubernetes says of it.
fn account(pod: &DynamicObject) -> String {
    let status = &pod.data["status"];
    let unscheduled = status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| it["reason"] == "Unschedulable");
    let parts =
        [status, &state(pod)["waiting"], &state(pod)["terminated"]].into_iter().chain(unscheduled);
    Vec::from_iter(parts.flat_map(|it| [&it["reason"], &it["message"]]).filter_map(Value::as_str))
        .join(": ")
}

fn is_disrupted(pod: &DynamicObject) -> bool {
    let mut conditions = pod.data["status"]["conditions"].as_array().into_iter().flatten();
    pod.metadata.deletion_timestamp.is_some()
        || conditions.any(|it| it["type"] == "DisruptionTarget")
}

impl Pod {
    /// Returns once it runs.
    pub async fn start(
        cluster: Arc<Cluster>,
        manifest: DynamicObject,
    ) -> Result<Self, BackendError> {
        let mut last = "the API server did not answer".to_owned();
        let started = timeout(START_TIMEOUT, async {
            let pod = loop {
                match Self::create(&cluster, &manifest).await {
                    // Room comes free as other pods end.
                    Err(why) if why.contains("exceeded quota") => last = why,
                    created => break created?,
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            };
            let is_settled = |now: &DynamicObject| {
                last = account(now);
                state(now)["running"].is_object() || has_ended(now) || is_stuck(now)
            };
            match pod.until(is_settled).await.map_err(explain)? {
                Some(now) if state(&now)["running"].is_object() => Ok(pod),
                other => Err(other.map_or("it was deleted".into(), |now| account(&now))),
            }
        });
        let started = started
            .await
            .unwrap_or_else(|_| Err(format!("it did not run within {START_TIMEOUT:?}: {last}")));
        started.map_err(BackendError::while_trying("start a pod"))
    }

    /// In a task that also deletes it, so that a caller who gives up leaves no pod.
    async fn create(cluster: &Arc<Cluster>, manifest: &DynamicObject) -> Result<Self, String> {
        let ((in_use, unused), (report, created)) = (oneshot::channel(), oneshot::channel());
        let (pods, manifest, name) = (cluster.pods.clone(), manifest.clone(), manifest.name_any());
        cluster.chores.spawn(async move {
            let outcome = pods.create(&PostParams::default(), &manifest).await.map(drop);
            let was_refused = matches!(outcome, Err(kube::Error::Api(_)));
            report.send(outcome.map_err(explain)).ok();
            unused.await.ok();
            if !was_refused {
                pods.delete(&manifest.name_any(), &DeleteParams::default().grace_period(0))
                    .await
                    .ok();
            }
        });
        created.await.map_err(|error| error.to_string())??;
        Ok(Self { cluster: cluster.clone(), name, _in_use: in_use })
    }

    /// `None` once it is deleted.
    async fn until(
        &self,
        mut holds: impl FnMut(&DynamicObject) -> bool,
    ) -> kube::Result<Option<DynamicObject>> {
        let (pods, only_this) = (
            &self.cluster.pods,
            WatchParams::default().fields(&format!("metadata.name={}", self.name)),
        );
        loop {
            let version = match pods.get_opt(&self.name).await? {
                Some(now) if !holds(&now) => now.resource_version().unwrap_or_default(),
                settled => return Ok(settled),
            };
            let mut events = pin!(pods.watch(&only_this, &version).await?);
            while let Some(event) = events.try_next().await? {
                match event {
                    WatchEvent::Modified(now) if holds(&now) => return Ok(Some(now)),
                    WatchEvent::Deleted(_) => return Ok(None),
                    _ => {}
                }
            }
        }
    }

    /// One that is being evicted runs for a moment longer.
    pub async fn is_fit(&self) -> bool {
        self.cluster
            .pods
            .get(&self.name)
            .await
            .is_ok_and(|now| !has_ended(&now) && !is_disrupted(&now))
    }

    pub async fn attach(self) -> Result<Link, BackendError> {
        let streams = AttachParams::default()
            .stdin(true)
            .max_stdin_buf_size(BUFFER_BYTES)
            .max_stdout_buf_size(BUFFER_BYTES);
        let attached = self.cluster.streams.attach(&self.name, &streams).await.map_err(explain);
        let mut attached = attached.map_err(BackendError::while_trying("attach to a pod"))?;
        let (Some(mut writer), Some(reader), Some(mut stderr)) =
            (attached.stdin(), attached.stdout(), attached.stderr())
        else {
            unreachable!("all three were asked for")
        };
        writer.write_all(b"\n").await.map_err(BackendError::while_trying("attach to a pod"))?;
        let (stderr_tail, hung_up) = (StderrTail::default(), Arc::new(AtomicBool::new(false)));
        let (mut listener, flag) = (stderr_tail.clone(), hung_up.clone());
        let listening = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::io::copy(&mut stderr, &mut listener).await
        }));
        let reader =
            InspectReader::new(reader, move |bytes| _ = flag.fetch_or(bytes.is_empty(), SeqCst));
        let gone = async move {
            // The kubelet takes a second to report, which is worth it only if the pod ended first.
            let exit_report =
                if hung_up.load(SeqCst) { self.exit_report().await } else { ExitReport::default() };
            drop((attached, listening));
            ExitReport { stderr_tail: stderr_tail.or(exit_report.stderr_tail), ..exit_report }
        };
        Ok(Link {
            reader: Box::pin(reader),
            writer: Box::pin(writer),
            rpc: Box::new(|| None),
            gone: gone.boxed(),
        })
    }

    async fn exit_report(&self) -> ExitReport {
        match timeout(STATUS_TIMEOUT, self.until(has_ended)).await {
            Ok(Ok(Some(pod))) if !is_disrupted(&pod) => {
                let ran_out_of_memory = state(&pod)["terminated"]["reason"] == "OOMKilled";
                ExitReport {
                    stderr_tail: format!("its pod ended ({})", account(&pod)),
                    ran_out_of_memory,
                    was_evicted: false,
                }
            }
            Ok(Ok(_)) => ExitReport {
                stderr_tail: "its pod was evicted".into(),
                was_evicted: true,
                ..ExitReport::default()
            },
            _ => ExitReport::default(),
        }
    }
}
