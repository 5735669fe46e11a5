//! The host's side of the RPC service.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tarpc::context::Context;
use tarpc::server::Serve;
use toolcell_core::Bridge;
use toolcell_protocol::{CallError, Entry, Host, HostRequest, HostResponse, Json, Summary};

use crate::gate::Gate;

/// Serves the requests of one execution. The gate enforces the deadline, so tarpc's context is
/// never read.
pub struct Service {
    gate: Arc<Gate>,
    context: Context,
}

impl Service {
    pub fn new(gate: Arc<Gate>) -> Arc<Self> {
        Arc::new(Self { gate, context: Context::current() })
    }
}

impl Host for &Service {
    async fn call(self, _: Context, name: String, arguments: Json) -> Result<Json, CallError> {
        self.gate.clone().call(name, arguments).await
    }

    async fn lookup(self, _: Context, name: String) -> Result<Entry, CallError> {
        let tools = &self.gate.tools;
        let catalog = if name.is_empty() {
            tools.complete().await
        } else {
            tools.with(&name).await.map_err(|error| self.gate.report_unavailable(error))?
        };
        catalog.lookup(&name)
    }

    async fn search(
        self,
        _: Context,
        query: String,
        limit: usize,
    ) -> Result<Vec<Summary>, CallError> {
        let found = self.gate.tools.complete().await.search(&query, limit).into_iter();
        for problem in self.gate.tools.problems() {
            self.gate.warn(&problem, Some(&problem));
        }
        Ok(found
            .map(|tool| Summary {
                name: tool.name,
                signature: tool.signature,
                description: tool.description,
            })
            .collect())
    }

    async fn warn(self, _: Context, key: String, text: Option<String>) -> Result<(), CallError> {
        self.gate.warn(&key, text.as_deref());
        Ok(())
    }
}

impl Bridge for Service {
    fn serve(self: Arc<Self>, request: HostRequest) -> BoxFuture<'static, HostResponse> {
        async move {
            let served = Host::serve(&*self).serve(self.context, request).await;
            served.expect("only request hooks fail, and there are none")
        }
        .boxed()
    }
}
