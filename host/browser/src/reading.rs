//! Takes data from the page: elements, images, the console and screenshots.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use toolcell_runtime::ToolError;

use crate::browser::Browser;
use crate::cdp::{CdpError, text};
use crate::notes::Console;
use crate::page::{FRAME_TIMEOUT, Page, read, result_of, settle};

const EXTRACT: &str = include_str!("../js/extract.js");
/// The elements of one result have at most this many characters. Chromium may write one as six
/// bytes, which must still fit in an answer.
const MAX_CHARS: u64 = 1_000_000;
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// An expression that runs longer than this is stopped, so that the page can still be used.
const EVALUATION_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize, JsonSchema)]
pub struct ExtractArguments {
    /// A CSS selector, such as "a", "table" or ".price".
    #[serde(default = "whole_page")]
    pub selector: String,
    /// The seconds to wait for a first match.
    #[serde(default)]
    #[schemars(range(min = 0, max = 20))]
    pub wait: f64,
}

fn whole_page() -> String {
    "body".into()
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Extracted {
    tag: String,
    text: String,
    attributes: BTreeMap<String, String>,
    /// The absolute URL of a link or an image.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    url: Option<String>,
    /// What a field holds now.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
    /// A table's cells. One that spans several places is repeated.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Vec<Vec<String>>")]
    rows: Option<Vec<Vec<String>>>,
    /// The size of an image.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "[u64; 2]")]
    size: Option<[u64; 2]>,
    /// The URL of the frame that the element is in, unless that is the page itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    frame: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Extraction {
    elements: Vec<Extracted>,
    truncated: bool,
}

/// What `extract.js` returns for one frame.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Found {
    BadSelector(String),
    Matches { elements: Vec<Extracted>, room: u64, truncated: bool },
}

pub async fn extract(
    browser: Arc<Browser>,
    ExtractArguments { selector, wait }: ExtractArguments,
) -> Result<Extraction, ToolError> {
    let deadline = Instant::now() + Duration::from_secs_f64(wait);
    loop {
        let extraction = read(&browser, |page| extract_now(page, &selector)).await?;
        if extraction.truncated {
            browser.shared.warn(format!("What was extracted was cut at {MAX_CHARS} characters."));
        }
        if !extraction.elements.is_empty() || wait == 0.0 {
            return Ok(extraction);
        }
        if Instant::now() >= deadline {
            browser.shared.warn(format!("A wait of {wait} s ran out with no match for {selector}"));
            return Ok(extraction);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn extract_now(page: Arc<Page>, selector: &str) -> Result<Extraction, ToolError> {
    let (mut extraction, mut room_left) = (Extraction::default(), MAX_CHARS);
    for frame in page.frames().await? {
        let is_main = frame.id == page.tab.id;
        // A frame whose document was refused has no URL, and nothing to add.
        if !is_main && ["", ":"].contains(&&*frame.url) {
            continue;
        }
        let running = page.run(&frame, EXTRACT, json!({"selector": selector, "room": room_left}));
        let found = if is_main {
            running.await?
        } else if let Ok(Ok(found)) = timeout(FRAME_TIMEOUT, running).await {
            found
        } else {
            page.warn("A frame did not answer, and is left out.");
            continue;
        };
        match serde_json::from_value(found)? {
            Found::BadSelector(why) => return Err(ToolError::invalid_arguments(why)),
            Found::Matches { elements, room, truncated } => {
                let in_frame =
                    |element| Extracted { frame: (!is_main).then(|| frame.url.clone()), ..element };
                extraction.elements.extend(elements.into_iter().map(in_frame));
                (room_left, extraction.truncated) = (room.min(room_left), truncated);
            }
        }
        if extraction.truncated {
            break;
        }
    }
    Ok(extraction)
}

#[derive(Deserialize, JsonSchema)]
pub struct NoArguments {}

#[derive(Serialize, JsonSchema)]
pub struct Image {
    src: String,
    alt: String,
    width: u64,
    height: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Images {
    images: Vec<Image>,
    count: usize,
}

pub async fn images(browser: Arc<Browser>, _: NoArguments) -> Result<Images, ToolError> {
    let selector = "img:not([src^='data:'])".into();
    let found = extract(browser, ExtractArguments { selector, wait: 0.0 }).await?;
    let images = Vec::from_iter(found.elements.into_iter().filter_map(|mut element| {
        let ([width, height], src) = (element.size?, element.url?);
        Some(Image {
            src,
            alt: element.attributes.remove("alt").unwrap_or_default(),
            width,
            height,
        })
    }));
    Ok(Images { count: images.len(), images })
}

#[derive(Deserialize, JsonSchema)]
pub struct ConsoleArguments {
    /// JavaScript to run in the page, which counts as a write. A promise is awaited.
    expression: Option<String>,
    /// Forget the messages after returning them.
    #[serde(default)]
    clear: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ConsoleResult {
    #[serde(flatten)]
    evaluated: Option<Evaluated>,
    #[serde(flatten)]
    logged: Option<Console>,
}

#[derive(Serialize, JsonSchema)]
struct Evaluated {
    result: Value,
    result_type: &'static str,
}

pub async fn console(
    browser: Arc<Browser>,
    ConsoleArguments { expression, clear }: ConsoleArguments,
) -> Result<ConsoleResult, ToolError> {
    let Some(expression) = expression else {
        let console = &mut *browser.shared.console.lock();
        let logged = Some(if clear { std::mem::take(console) } else { console.clone() });
        return Ok(ConsoleResult { evaluated: None, logged });
    };
    let page = Page::current(&browser)?;
    let params = json!({
        "expression": expression,
        "returnByValue": true,
        "awaitPromise": true,
        "timeout": EVALUATION_TIMEOUT.as_millis() as u64,
    });
    let started = Instant::now();
    let mut object = match page.call(&page.tab.session, "Runtime.evaluate", params).await {
        // Chromium reports an expression that it has stopped only as an internal error.
        Err(CdpError::Refused(_)) if started.elapsed() >= EVALUATION_TIMEOUT => {
            let problem = format!("the expression timed out after {EVALUATION_TIMEOUT:?}");
            return Err(ToolError::new(problem));
        }
        answer => result_of(answer?)?,
    };
    settle(&browser).await;
    // JSON has no NaN, infinity or BigInt, so those come as their text.
    let result = object.get("unserializableValue").cloned().unwrap_or(object["value"].take());
    let result_type = match &result {
        Value::Null => "NoneType",
        Value::Bool(_) => "bool",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "int",
        Value::String(_) => "str",
        Value::Array(_) => "list",
        Value::Object(_) => "dict",
    };
    Ok(ConsoleResult { evaluated: Some(Evaluated { result, result_type }), logged: None })
}

/// Returns what the window shows, as a PNG in base64.
pub async fn screenshot(browser: &Arc<Browser>) -> Result<String, ToolError> {
    let page = Page::current(browser)?;
    let taken = page.call(&page.tab.session, "Page.captureScreenshot", json!({"format": "png"}));
    Ok(text(&taken.await?["data"]).into())
}
