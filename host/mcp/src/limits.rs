//! The limits on a client's JSON, which are checked before rmcp parses it.

use rmcp::ErrorData;
use rmcp::model::{RequestId, ServerJsonRpcMessage};
use serde::Deserialize;
use serde_json::value::RawValue;
use toolcell_runtime::check_bounds;

/// A longer id is not parsed, since it could itself be the JSON that is too large.
const MAX_ID_BYTES: usize = 1024;

/// The top-level fields of a message. serde_json skips the rest without recursing or allocating.
#[derive(Default, Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
}

impl<'a> Envelope<'a> {
    fn of(message: &'a [u8]) -> Self {
        serde_json::from_slice(message).unwrap_or_default()
    }

    /// The id of a response belongs to one of our own requests, so it must not be answered.
    fn request_id(&self) -> Option<RequestId> {
        let id = self.id.filter(|id| self.method.is_some() && id.get().len() <= MAX_ID_BYTES)?;
        serde_json::from_str(id.get()).ok()
    }
}

/// If the message is too deep or has too many values, returns the error to answer it with.
pub fn check_message(message: &[u8]) -> Result<(), Box<ServerJsonRpcMessage>> {
    check_bounds(&String::from_utf8_lossy(message)).map_err(|why| {
        let error = ErrorData::invalid_request(format!("the message is refused: {why}"), None);
        Box::new(ServerJsonRpcMessage::error(error, Envelope::of(message).request_id()))
    })
}

pub fn is_tool_call(message: &[u8]) -> bool {
    Envelope::of(message).method.is_some_and(|method| method == "tools/call")
}
