//! Holds back a script's output and tool calls once a credential has come into its view.

use std::sync::Arc;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use toolcell_protocol::{HostRequest, HostResponse};

use crate::execution::{Bridge, Execution, Output, OutputStream};
use crate::workspace::{Watch, Workspace};

/// Passes output or requests on to `inner` only while `watch` reports no exposure.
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
            // The request is never answered, because the sandbox that is being watched ends the
            // run.
            Some(_) => std::future::pending().boxed(),
        }
    }
}

impl Workspace {
    /// Makes the execution drop its output, and answer none of its tool calls, once the workspace's
    /// [`Watch`] reports an exposure. A script that shares its files with a terminal needs this,
    /// because the terminal could pass it what it has read.
    pub fn guard(&self, execution: &mut Execution) {
        let Some(watch) = self.watch() else { return };
        let output = Guarded { inner: execution.output.clone(), watch: watch.clone() };
        execution.output = Arc::new(output);
        execution.bridge = Arc::new(Guarded { inner: execution.bridge.clone(), watch });
    }
}
