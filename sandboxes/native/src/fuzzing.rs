//! The fuzz target for everything that the host reads from a sandbox.
//!
//! No bytes from a sandbox may make the host panic or hang. `tests/fuzz` and the test below check
//! that.

use std::io::Cursor;
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::io::AsyncReadExt;
use toolcell_core::{Bridge, Calls, Control};
use toolcell_protocol::{Completion, HostRequest, HostResponse};

use crate::messages;
use crate::rpc::Rpc;
use crate::stream::{Role, Stream};

struct AcceptAll;

impl Bridge for AcceptAll {
    fn serve(self: Arc<Self>, _: HostRequest) -> BoxFuture<'static, HostResponse> {
        Box::pin(async { HostResponse::Warn(Ok(())) })
    }
}

/// Parses the bytes in three ways: as the supervisor's stream, as one message and as tool calls.
pub fn frames(bytes: &[u8]) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .expect("a runtime starts");
    runtime.block_on(async {
        let (stream, read) =
            Stream::start(Cursor::new(bytes.to_vec()), Box::pin(tokio::io::sink()));
        let mut child = stream.spawn(Role::Script, 1, 1);
        read.await;
        assert!(stream.has_ended());
        assert!(
            child.outputs[0]
                .read_to_end(&mut Vec::new())
                .await
                .is_ok_and(|size| size <= bytes.len())
        );

        messages::receive::<Completion>(&mut &*bytes, 1 << 16, 0).await.ok();

        let calls = Calls::new(
            Arc::new(AcceptAll),
            Control::new(std::time::Duration::from_secs(60)),
            1 << 20,
        );
        let mut rpc = Rpc::new(Box::pin(Cursor::new(bytes.to_vec())), Box::pin(tokio::io::sink()));
        // `serve` never returns at the end of its input, so it is polled only once.
        futures::FutureExt::now_or_never(tokio::task::unconstrained(rpc.serve(calls, || true)));
    });
}

#[test]
fn seeds_and_their_mutations_hold() {
    crate::mutations::of_seeds("frames", frames);
}
