//! The host's side of the RPC service.

use std::borrow::Cow;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::value::RawValue;
use tarpc::context::Context;
use tarpc::server::Serve;
use toolcell_core::Bridge;
use toolcell_protocol::{
    CallError, CallErrorKind, Entry, Host, HostRequest, HostResponse, Json, Language, Summary,
};

use crate::gate::{Gate, Peer};
use crate::util::tag_unsafe_integers;
use crate::util::tags::plain_json;

/// Serves the requests of one execution. The gate enforces the deadline, so tarpc's context is
/// never read.
pub struct Service {
    gate: Arc<Gate>,
    context: Context,
    language: Language,
    /// The line to the other sandbox, if this one runs a solution or its tests.
    peer: Option<Peer>,
}

impl Service {
    pub fn new(gate: Arc<Gate>, language: Language, peer: Option<Peer>) -> Arc<Self> {
        Arc::new(Self { gate, context: Context::current(), language, peer })
    }

    /// Returns a result as a guest other than Python's needs it, unless it is fine as it is. Only
    /// Python has values for all tags, and JavaScript needs a tag to make a BigInt.
    fn rewrite_tags(&self, json: &str) -> Option<String> {
        let plain = plain_json(json);
        if self.language != Language::Wasm
            && let Cow::Owned(tagged) = tag_unsafe_integers(&plain)
        {
            return Some(tagged);
        }
        matches!(plain, Cow::Owned(_)).then(|| plain.into_owned())
    }
}

impl Host for &Service {
    async fn call(self, _: Context, name: String, arguments: Json) -> Result<Json, CallError> {
        let result = self.gate.clone().call(name, arguments).await;
        if self.language == Language::Python {
            return result;
        }
        let result = result.map_err(|mut error| {
            for detail in error.details.values_mut() {
                if let Some(rewritten) = self
                    .rewrite_tags(&detail.to_string())
                    .filter(|_| self.language != Language::Wasm)
                {
                    *detail = serde_json::from_str(&rewritten).unwrap_or(rewritten.into());
                }
            }
            error
        })?;
        let rewritten = self.rewrite_tags(result.get()).map(RawValue::from_string);
        Ok(rewritten.map_or(result, |json| json.expect("it is JSON with other JSON in places")))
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
            self.gate.warn_of_source(&problem);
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

    async fn show(self, _: Context, data: String) -> Result<(), CallError> {
        if let Err(why) = self.gate.add_image(data) {
            let warning =
                format!("An image was left out, since {why}. Save it in /mnt/data instead.");
            self.gate.warn(&why, Some(&warning));
        }
        Ok(())
    }

    async fn relay(self, _: Context, message: Option<String>) -> Result<Option<String>, CallError> {
        let not_graded = || CallError::new(CallErrorKind::Denied, "this run has no tests");
        let peer = self.peer.as_ref().ok_or_else(not_graded)?;
        // The other side has a clock of its own, which runs meanwhile.
        let _pause = self.gate.control.pause();
        Ok(peer.exchange(message).await)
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
