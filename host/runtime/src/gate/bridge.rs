//! The host's side of the RPC service.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tarpc::context::Context;
use tarpc::server::Serve;
use toolcell_core::Bridge;
use toolcell_protocol::{CallError, Entry, Host, HostRequest, HostResponse, Json, Summary};

use crate::gate::Gate;

/// The service of one execution. Its deadline is the gate's, so tarpc's context goes unread.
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
        if name.is_empty() {
            tools.complete().await
        } else {
            tools.with(&name).await.map_err(|it| self.gate.unavailable(it))?
        }
        .lookup(&name)
    }

    async fn search(
        self,
        _: Context,
        query: String,
        limit: usize,
    ) -> Result<Vec<Summary>, CallError> {
        let found = self.gate.tools.complete().await.search(&query, limit).into_iter();
        self.gate
            .tools
            .problems()
            .iter()
            .for_each(|problem| self.gate.warn(problem, Some(problem)));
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
