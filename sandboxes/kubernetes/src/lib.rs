//! A launcher for [`toolcell_native::NativeBackend`] on Kubernetes.
//!
//! A pod serves one run or session. The restricted profile forbids new namespaces, without which
//! one job could reach the next, so warm pods are those that were started in advance.

mod cluster;
mod manifest;
mod pod;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;
use toolcell_core::BackendError;
use toolcell_native::{Isolation, Launcher, LauncherFeatures, Link, Plan};

use crate::cluster::Cluster;
use crate::manifest::Shape;
use crate::pod::Pod;

/// Less than a pod waits for its first byte.
const SHELF_LIFE: Duration = Duration::from_secs(240);

pub struct KubernetesOptions {
    pub image: String,
    /// In the image.
    pub python: String,
    /// By default the context's own.
    pub namespace: Option<String>,
    /// By default the kubeconfig's current one.
    pub context: Option<String>,
    pub runtime_class: Option<String>,
    pub may_pull: bool,
    /// The longest that a run may take.
    pub timeout: Duration,
    /// Pods to start in advance.
    pub spares: usize,
}

type Starting = AbortOnDropHandle<Result<Pod, BackendError>>;

pub struct Kubernetes {
    options: Arc<KubernetesOptions>,
    cluster: OnceCell<Arc<Cluster>>,
    spares: Mutex<VecDeque<(Shape, Instant, Starting)>>,
}

impl Kubernetes {
    pub fn new(options: KubernetesOptions) -> Self {
        Self { options: Arc::new(options), cluster: OnceCell::new(), spares: Mutex::default() }
    }

    /// The oldest of that shape. A job with limits of its own leaves the others' spares alone.
    fn take_spare(&self, cluster: &Arc<Cluster>, shape: Shape) -> Option<Starting> {
        let mut spares = self.spares.lock();
        spares.retain(|(_, since, _)| since.elapsed() < SHELF_LIFE);
        let spare =
            spares.iter().position(|(own, ..)| *own == shape).and_then(|at| spares.remove(at));
        while spares.len() < self.options.spares {
            let start = Pod::start(cluster.clone(), manifest::pod(shape, &self.options));
            spares.push_back((shape, Instant::now(), AbortOnDropHandle::new(tokio::spawn(start))));
        }
        spare.map(|(.., starting)| starting)
    }
}

#[async_trait]
impl Launcher for Kubernetes {
    fn name(&self) -> &str {
        "kubernetes"
    }

    fn may_mount(&self) -> bool {
        false
    }

    async fn features(&self) -> Result<LauncherFeatures, BackendError> {
        Ok(LauncherFeatures {
            has_cgroup: true,
            is_pod: true,
            ..LauncherFeatures::remote(Isolation::Container)
        })
    }

    async fn launch(&self, plan: &Plan) -> Result<Link, BackendError> {
        let cluster = self.cluster.get_or_try_init(|| Cluster::connect(&self.options)).await?;
        let shape = Shape::of(plan);
        // Nothing has run in a spare, so one that failed or was evicted can be passed over.
        if let Some(starting) = self.take_spare(cluster, shape)
            && let Ok(Ok(pod)) = starting.await
            && pod.is_fit().await
            && let Ok(link) = pod.attach().await
        {
            return Ok(link);
        }
        Pod::start(cluster.clone(), manifest::pod(shape, &self.options)).await?.attach().await
    }

    async fn close(&self) {
        self.spares.lock().clear();
        if let Some(cluster) = self.cluster.get() {
            cluster.finish().await;
        }
    }
}
