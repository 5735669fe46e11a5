//! Shows a stored conversation, as the updates that it would have given when it happened.

use agent_client_protocol::v1::schema::{ContentBlock, ImageContent, SessionUpdate};
use toolcell_agent::service::view::{ConversationView, TaskState};
use toolcell_agent::{Message, ToolCall};

use crate::calls::{self, Call, CallResult, call_id};
use crate::editor::{Editor, chunk, new_message_id};
use crate::progress::{plan_update, usage_update};
use crate::workspace::Workspace;

/// Sends all messages, also those that a compression has taken from the model.
pub async fn replay(editor: &Editor, workspace: &Workspace, view: &ConversationView) {
    let mut latest_usage = None;
    for (number, message) in view.messages.iter().enumerate() {
        match message {
            Message::User { text, images, .. } if message.is_request() => {
                let text = (!text.is_empty()).then(|| text.as_str().into());
                let images = images
                    .iter()
                    .map(|image| ContentBlock::Image(ImageContent::new(&image.data, &image.mime)));
                let id = new_message_id();
                for content in text.into_iter().chain(images) {
                    editor.send(SessionUpdate::UserMessageChunk(chunk(content, &id)));
                }
            }
            Message::Assistant { text, calls, model, usage, .. } => {
                if !text.is_empty() {
                    editor.send(SessionUpdate::AgentMessageChunk(chunk(text, &new_message_id())));
                }
                for run in
                    calls.chunk_by(|one, next| one.run_id.is_some() && one.run_id == next.run_id)
                {
                    replay_run(editor, workspace, run, &view.messages[number..]).await;
                }
                latest_usage = usage.map(|usage| (model, usage)).or(latest_usage);
            }
            _ => {}
        }
    }
    // These messages have been accepted, but work on them has not begun.
    let waiting = view.tasks.iter().filter(|task| task.state != TaskState::Done);
    for text in waiting.filter_map(|task| task.text.as_deref()) {
        editor.send(SessionUpdate::UserMessageChunk(chunk(text, &new_message_id())));
    }
    if !view.plan.0.is_empty() {
        editor.send(plan_update(&view.plan));
    }
    if let Some((model, usage)) = latest_usage {
        editor.send(usage_update(workspace.service.agent(), model, usage));
    }
    match view.state {
        TaskState::Done => {}
        TaskState::Queued | TaskState::Running => editor.note("Another process is at work on the last message."),
        TaskState::PendingApproval | TaskState::Suspended => editor.note(
            "The last message has no answer yet. `/continue` goes on with it, and a new one drops it.",
        ),
    }
}

/// Shows the calls of one run. Their results are among the `later` messages.
async fn replay_run(editor: &Editor, workspace: &Workspace, run: &[ToolCall], later: &[Message]) {
    let mut ended = Vec::new();
    for (index, ToolCall { id, tool, arguments, run_id }) in run.iter().cloned().enumerate() {
        let result = later.iter().find_map(|message| match message {
            Message::Tool { call_id, text, has_failed, images, .. } if *call_id == id => {
                Some(CallResult {
                    text: text.clone(),
                    has_failed: *has_failed,
                    images: images.clone(),
                })
            }
            _ => None,
        });
        let call =
            Call { id: call_id(run_id.as_ref().unwrap_or(&id), index), tool, arguments, run_id };
        call.announce(editor, &workspace.folder);
        ended.push((call, result.unwrap_or_else(CallResult::missing)));
    }
    calls::finish(editor, workspace, ended).await;
}
