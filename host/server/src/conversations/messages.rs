//! Starts a conversation, and puts a client's messages in its inbox.

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolcell_agent::{ConversationOptions, Input};

use super::access::Visible;
use super::reply::Reply;
use crate::App;
use crate::audit::Object;
use crate::body::{discard, optional_json_object};
use crate::credentials::Credentials;
use crate::problem::Problem;

const KEY_HEADER: &str = "idempotency-key";
const MAX_KEY_BYTES: usize = 255;
/// Metadata is stored whole with each of a task's starts, and is sent to tracers.
const MAX_METADATA_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MessageRequest {
    text: Option<String>,
    images: Option<Vec<ImageRequest>>,
    metadata: Option<Map<String, Value>>,
}

/// An image has the form in which results and messages give one, so that a client can pass it on.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ImageRequest {
    data: String,
    /// The agent reads the type from the bytes.
    #[serde(rename = "mime")]
    _mime: Option<String>,
}

impl MessageRequest {
    fn into_input(self) -> Result<Input, Problem> {
        if self.text.is_none() && self.images.is_none() {
            return Err(Problem::bad_body("the message goes in \"text\""));
        }
        let mut input = Input::new(self.text.unwrap_or_default());
        for (image, number) in self.images.into_iter().flatten().zip(1..) {
            // The `base64` command breaks its output into lines.
            let bytes = BASE64_STANDARD.decode(image.data.replace(['\r', '\n'], ""));
            input = input.image(bytes.map_err(|why| {
                Problem::bad_body(format!("the data of image {number} is not base64: {why}"))
            })?);
        }
        let metadata = self.metadata.unwrap_or_default();
        if json!(metadata).to_string().len() > MAX_METADATA_BYTES {
            return Err(Problem::bad_body(format!("metadata may have {MAX_METADATA_BYTES} bytes")));
        }
        Ok(metadata.into_iter().fold(input, |input, (name, value)| input.metadata(name, value)))
    }
}

/// Reads a message from the fields of its request.
pub fn input_of(fields: Map<String, Value>) -> Result<Input, Problem> {
    let request: MessageRequest =
        serde_json::from_value(Value::Object(fields)).map_err(Problem::bad_body)?;
    request.into_input()
}

pub fn key_of(headers: &HeaderMap) -> Result<Option<&str>, Problem> {
    match headers.get(KEY_HEADER).map(|key| key.to_str()) {
        None => Ok(None),
        Some(Ok(key)) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(Some(key)),
        Some(_) => Err(Problem::bad_request(format!(
            "Idempotency-Key must have 1 to {MAX_KEY_BYTES} ASCII characters"
        ))),
    }
}

/// A message makes the model run scripts, which the approval token must not be able to start.
fn check_may_write(credentials: &Credentials) -> Result<(), Problem> {
    let why = "the approval token cannot start a conversation or send a message";
    credentials
        .may_execute()
        .then_some(())
        .ok_or_else(|| Problem(StatusCode::FORBIDDEN, why.into()))
}

pub async fn start(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    body: Body,
) -> Result<(Extension<Object>, Json<Value>), Problem> {
    let fields = optional_json_object(&app.read_body(body).await?)?;
    check_may_write(&credentials)?;
    let service = app.service_for_new_work()?;
    let conversation = service.start(ConversationOptions::from_json(fields)?).await?;
    conversation.store().await?;
    Ok((Extension(Object(conversation.id().into())), Json(json!({"id": conversation.id()}))))
}

pub async fn send(
    State(app): State<App>,
    Extension(credentials): Extension<Credentials>,
    visible: Result<Visible, Problem>,
    reply: Reply,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    // A request that is refused anyway is refused before its body takes any memory.
    let admitted = check_may_write(&credentials)
        .and(visible)
        .and_then(|Visible(id)| Ok((app.service_for_new_work()?, id)));
    let (service, id) = match admitted {
        Ok(admitted) => admitted,
        Err(problem) => {
            discard(body);
            return Err(problem);
        }
    };
    let (reply, fields) = reply.read_request(&app, body).await?;
    let input = key_of(&headers)?.into_iter().fold(input_of(fields)?, Input::key);
    let conversation = service.conversation(&id).await?;
    reply.follow(service, id, async move { Ok(conversation.send(input).await?) }).await
}
