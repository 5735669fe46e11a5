//! Clicks, types and presses keys, with the events that a person's mouse and keyboard make.
//!
//! These are writes. An error before the first event says that the write was not made, and any later
//! one leaves its outcome unknown.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolcell_runtime::{ToolError, clip};

use crate::browser::Browser;
use crate::cdp::{CdpError, text};
use crate::keys::key_event;
use crate::page::{Page, settle};
use crate::refs::stale;
use crate::tabs::Frame;

const AIM: &str = include_str!("../js/aim.js");
const FOCUS: &str = include_str!("../js/focus.js");

/// An element of a snapshot that is still in its page.
struct Target<'a> {
    name: &'a str,
    page: Page,
    frame: Arc<Frame>,
    node: u64,
    object: Value,
}

impl<'a> Target<'a> {
    async fn find(browser: &Arc<Browser>, name: &'a str) -> Result<Self, ToolError> {
        let page = Page::current(browser)?;
        let element = browser.refs.lock().find(name, &page.tab.session)?;
        let (frame, node) = (element.frame, element.node);
        let resolving = async {
            let world = page.world(&frame).await?;
            let params = json!({"backendNodeId": node, "executionContextId": world});
            let mut resolved = page.call(&frame.session, "DOM.resolveNode", params).await?;
            // In another document the node's number may stand for another element.
            let frames = page.frames_of(&frame.session).await?;
            let is_same = frames.iter().any(|now| now.loader == frame.loader);
            Ok::<_, CdpError>(is_same.then(|| resolved["object"]["objectId"].take()))
        };
        let object = resolving.await.ok().flatten().ok_or_else(|| stale(name))?;
        Ok(Self { name, page, frame, node, object })
    }

    /// Calls a function on the element. It answers with a `problem` if it has changed nothing.
    async fn run(&self, function: &str, argument: Value) -> Result<Value, ToolError> {
        let this = json!({"objectId": self.object});
        let answer = self.page.run_at(&self.frame, this, function, argument).await?;
        match answer["problem"].as_str() {
            None => Ok(answer),
            Some("stale") => Err(stale(self.name)),
            Some(problem) => {
                Err(ToolError::new(format!("{} {}", self.name, clip(problem, 1000))).not_made())
            }
        }
    }

    /// Returns where a point of the element's first box is in the window of its session. That may
    /// be several frames above the element's own. `part` has its place within the box, from 0 to 1.
    async fn point(&self, part: &Value) -> Result<[f64; 2], ToolError> {
        let node = json!({"backendNodeId": self.node});
        let boxes = self.page.call(&self.frame.session, "DOM.getContentQuads", node).await?;
        let corners = &boxes["quads"][part["box"].as_u64().unwrap_or_default() as usize];
        let along = |axis: usize, name: &str| {
            let values = Vec::from_iter((0..4).filter_map(|at| corners[2 * at + axis].as_f64()));
            let low = values.iter().copied().reduce(f64::min)?;
            Some(low + (values.into_iter().reduce(f64::max)? - low) * part[name].as_f64()?)
        };
        let point = along(0, "x").zip(along(1, "y")).map(<[f64; 2]>::from);
        point.ok_or_else(|| ToolError::new(format!("{} is not visible", self.name)))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct ClickArguments {
    /// A ref from a snapshot, such as "e5" or "@e5".
    r#ref: String,
    /// Say OK to a confirm or prompt dialog that this opens. By default it gets Cancel.
    #[serde(default)]
    accept_dialog: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Clicked {
    clicked: String,
}

pub async fn click(browser: Arc<Browser>, arguments: ClickArguments) -> Result<Clicked, ToolError> {
    let ClickArguments { r#ref: name, accept_dialog } = arguments;
    let target = Target::find(&browser, &name).await.map_err(ToolError::not_made)?;
    browser.shared.tabs.send_modify(|tabs| tabs.accepts_dialogs = accept_dialog);
    let aim = target.run(AIM, Value::Null).await?;
    if aim["done"] != true {
        let [x, y] = target.point(&aim).await.map_err(ToolError::not_made)?;
        let event = |kind, button, count| json!({"type": kind, "x": x, "y": y, "button": button, "clickCount": count});
        let events = [
            event("mouseMoved", "none", 0),
            event("mousePressed", "left", 1),
            event("mouseReleased", "left", 1),
        ];
        dispatch(&target.page, &target.frame.session, "Input.dispatchMouseEvent", events).await?;
    }
    settle(&browser).await;
    Ok(Clicked { clicked: name.clone() })
}

#[derive(Deserialize, JsonSchema)]
pub struct TypeArguments {
    /// A ref from a snapshot, such as "e5" or "@e5".
    r#ref: String,
    /// What the field is to hold, or the option of a list to choose.
    #[schemars(length(max = 1_000_000))]
    text: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Typed {
    typed: String,
    element: String,
}

pub async fn type_text(
    browser: Arc<Browser>,
    arguments: TypeArguments,
) -> Result<Typed, ToolError> {
    let TypeArguments { r#ref: name, text: typed } = arguments;
    let target = Target::find(&browser, &name).await.map_err(ToolError::not_made)?;
    let focused = target.run(FOCUS, typed.clone().into()).await?;
    if focused["done"] != true {
        // The text goes to the element's own process, so that it cannot reach a field of another
        // site that has taken the focus meanwhile.
        match &*typed {
            "" => press_in(&target.page, &target.frame.session, "Delete").await?,
            _ => {
                let inserted = [json!({"text": typed})];
                dispatch(&target.page, &target.frame.session, "Input.insertText", inserted).await?;
            }
        }
        // A field may take only digits, or only so many characters.
        let held = target.run("function () { return {value: this.value} }", Value::Null).await;
        if held.is_ok_and(|held| held["value"].is_string() && text(&held["value"]) != typed) {
            target.page.warn("A field does not hold exactly what was typed.");
        }
    }
    settle(&browser).await;
    let typed = if focused["isPassword"] == true { "[password]".into() } else { typed };
    Ok(Typed { typed, element: name.clone() })
}

#[derive(Deserialize, JsonSchema)]
pub struct PressArguments {
    /// A key such as "Enter", "Tab", "ArrowDown" or "Control+a".
    key: String,
    /// Say OK to a confirm or prompt dialog that this opens. By default it gets Cancel.
    #[serde(default)]
    accept_dialog: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Pressed {
    pressed: String,
}

pub async fn press(browser: Arc<Browser>, arguments: PressArguments) -> Result<Pressed, ToolError> {
    let PressArguments { key, accept_dialog } = arguments;
    let page = Page::current(&browser)?;
    browser.shared.tabs.send_modify(|tabs| tabs.accepts_dialogs = accept_dialog);
    press_in(&page, &page.tab.session, &key).await?;
    settle(&browser).await;
    Ok(Pressed { pressed: key })
}

async fn press_in(page: &Page, session: &str, key: &str) -> Result<(), ToolError> {
    let event = key_event(key).map_err(ToolError::invalid_arguments)?;
    let events = ["keyDown", "keyUp"].map(|kind| {
        let mut event = event.clone();
        event["type"] = kind.into();
        event
    });
    dispatch(page, session, "Input.dispatchKeyEvent", events).await
}

/// Sends input events one by one. A tab or frame that closes in answer to them has had them.
async fn dispatch<const COUNT: usize>(
    page: &Page,
    session: &str,
    method: &str,
    events: [Value; COUNT],
) -> Result<(), ToolError> {
    for event in events {
        match page.call(session, method, event).await {
            Ok(_) => {}
            Err(CdpError::Detached) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
