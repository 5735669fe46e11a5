//! Describes the page as lines of text, with a ref for each thing to click or type in.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use toolcell_runtime::ToolError;

use crate::browser::Browser;
use crate::cdp::CdpError;
use crate::notes::shortened;
use crate::outline::{self, Line};
use crate::page::{FRAME_TIMEOUT, Page, read};
use crate::refs::Element;
use crate::tabs::Frame;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct Arguments {
    /// Show all text too, and not only controls and headings.
    #[serde(default)]
    full: bool,
    #[serde(default = "default_limit")]
    #[schemars(range(min = 100, max = 500_000))]
    char_limit: usize,
}

fn default_limit() -> usize {
    15_000
}

impl Default for Arguments {
    fn default() -> Self {
        Self { full: false, char_limit: default_limit() }
    }
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Snapshot {
    snapshot: String,
    /// How many refs the snapshot has.
    element_count: usize,
    truncated: bool,
}

pub async fn snapshot(browser: Arc<Browser>, arguments: Arguments) -> Result<Snapshot, ToolError> {
    read(&browser, |page| snapshot_of(page, arguments)).await
}

async fn snapshot_of(page: Arc<Page>, arguments: Arguments) -> Result<Snapshot, ToolError> {
    let (Arguments { full, char_limit }, browser) = (arguments, &page.browser);
    let mut frames = page.frames().await?;
    let tab_session = Arc::<str>::from(&*page.tab.session);
    let open = browser.shared.tabs.borrow().open.clone();
    browser.refs.lock().keep_only(|element| match element.tab_session == tab_session {
        true => frames.iter().any(|frame| frame.loader == element.frame.loader),
        false => open.iter().any(|tab| tab.session == *element.tab_session),
    });

    let main = frames.remove(0);
    let lines = lines_of(&page, &main, full).await.map_err(|error| match error {
        CdpError::TooLarge => {
            ToolError::new("the page is too large for a snapshot; browser_extract can read a part")
        }
        other => other.into(),
    })?;
    // Each frame that is being written has an entry, with the depth of its first line.
    let mut stack = vec![(main, 0, lines.into_iter())];
    let (mut result, mut room) = (Snapshot::default(), char_limit);
    while let Some((frame, base, lines)) = stack.last_mut() {
        let Some(Line { depth, label, details, control, frame_owner }) = lines.next() else {
            stack.pop();
            continue;
        };
        let (frame, depth) = (frame.clone(), *base + depth);
        let name = control.map_or_else(String::new, |node| {
            let (tab_session, frame, label) =
                (tab_session.clone(), frame.clone(), shortened(&label));
            format!(
                " [ref=e{}]",
                browser.refs.lock().name(Element { tab_session, frame, node, label })
            )
        });
        let line = format!("{}- {label}{name}{details}\n", "  ".repeat(depth));
        let Some(left) = room.checked_sub(line.chars().count()) else {
            // Half of a ref would be another ref, so only the line's text may be cut.
            let start = String::from_iter(label.chars().take(room.saturating_sub(2)));
            result.snapshot += &format!(
                "- {start}\n[cut at {char_limit} characters: raise char_limit, or use \
                 browser_extract]"
            );
            result.truncated = true;
            break;
        };
        room = left;
        result.snapshot += &line;
        result.element_count += usize::from(control.is_some());

        let Some(owner) = frame_owner else { continue };
        let reading = async {
            let node = json!({"backendNodeId": owner});
            let described = page.call(&frame.session, "DOM.describeNode", node).await?;
            let at = frames.iter().position(|frame| frame.id == described["node"]["frameId"]);
            let Some(inner) = at.map(|at| frames.remove(at)) else { return Ok(None) };
            let lines = lines_of(&page, &inner, full).await?;
            Ok::<_, CdpError>(Some((inner, depth + 1, lines.into_iter())))
        };
        match timeout(FRAME_TIMEOUT, reading).await {
            Ok(Ok(inner)) => stack.extend(inner),
            _ => page.warn("A frame did not answer, and is left out."),
        }
    }
    result.snapshot.truncate(result.snapshot.trim_end().len());
    Ok(result)
}

async fn lines_of(page: &Page, frame: &Frame, is_full: bool) -> Result<Vec<Line>, CdpError> {
    let (cdp, params) = (&page.browser.shared.cdp, json!({"frameId": frame.id}));
    let tree = cdp.call_unparsed(&frame.session, "Accessibility.getFullAXTree", params).await?;
    let lines = tokio::task::spawn_blocking(move || outline::lines(tree.get(), is_full)).await;
    Ok(lines.map_err(|_| CdpError::Closed)??)
}
