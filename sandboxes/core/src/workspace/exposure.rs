//! Holds back what a script says once a credential has come into its view.
//!
//! A sandbox that mounts the workspace hides the credential files that were there when it started.
//! It cannot hide one that appears later, so nothing may leave it from then on.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use toolcell_protocol::{HostRequest, HostResponse};

use super::Workspace;
use crate::{Bridge, Execution, Output, OutputStream};

/// Knows whether a sandbox can still be trusted with the workspace.
pub trait Watch: Send + Sync {
    /// What has come into the sandbox's view that it must not see. The answer takes in all that
    /// happened before the call, and never goes back to `None`.
    fn exposure(&self) -> Option<String>;
}

struct Guarded<T: ?Sized> {
    inner: Arc<T>,
    watch: Arc<dyn Watch>,
}

#[async_trait]
impl Output for Guarded<dyn Output> {
    fn has_room(&self) -> bool {
        self.inner.has_room()
    }

    async fn ready(&self) {
        self.inner.ready().await;
    }

    fn write(&self, stream: OutputStream, bytes: &[u8]) {
        if self.watch.exposure().is_none() {
            self.inner.write(stream, bytes);
        }
    }
}

impl Bridge for Guarded<dyn Bridge> {
    fn serve(self: Arc<Self>, request: HostRequest) -> BoxFuture<'static, HostResponse> {
        match self.watch.exposure() {
            None => self.inner.clone().serve(request),
            // The sandbox that is being watched ends the run.
            Some(_) => std::future::pending().boxed(),
        }
    }
}

impl Workspace {
    /// Called by a sandbox that mounts this workspace and shares its files with another.
    pub fn set_watch(&self, watch: Arc<dyn Watch>) {
        *self.watch.lock() = Some(watch);
    }

    /// For a script that shares its files with a terminal, which could pass it what it has read.
    pub fn guard(&self, execution: &mut Execution) {
        let Some(watch) = self.watch.lock().clone() else { return };
        let output = Guarded { inner: execution.output.clone(), watch: watch.clone() };
        execution.output = Arc::new(output);
        execution.bridge = Arc::new(Guarded { inner: execution.bridge.clone(), watch });
    }
}
