//! Turns a frame's accessibility tree into the lines of a snapshot. The tree has what a screen
//! reader would get, which includes the content of shadow roots and leaves out what is hidden.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use toolcell_runtime::{as_text, clip};

use crate::cdp::text;

const MAX_NAME_BYTES: usize = 300;
const MAX_INDENT: usize = 20;

const CONTROLS: &str = "button link textbox searchbox checkbox radio combobox listbox option \
    menuitem menuitemcheckbox menuitemradio tab switch slider spinbutton treeitem \
    DisclosureTriangle DisclosureTriangleGrouped Date DateTime InputTime ColorWell";
/// These roles are in a short snapshot too, since they tell what the controls are for.
const SIGNPOSTS: &str = "heading dialog alertdialog alert status Iframe IframePresentational";
/// These roles only hold other nodes.
const WRAPPERS: &str = "none generic RootWebArea LabelText MenuListPopup rowgroup strong emphasis \
    LayoutTable LayoutTableRow LayoutTableCell";
const NOISE: &str = "InlineTextBox ListMarker LineBreak";
const STATES: [&str; 6] = ["checked", "pressed", "selected", "expanded", "disabled", "required"];

#[derive(Deserialize)]
struct Tree {
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    node_id: String,
    ignored: bool,
    #[serde(default)]
    role: Field,
    #[serde(default)]
    name: Field,
    #[serde(default)]
    value: Field,
    #[serde(default)]
    properties: Vec<Property>,
    #[serde(default)]
    child_ids: Vec<String>,
    #[serde(rename = "backendDOMNodeId")]
    dom_node: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Field {
    #[serde(default)]
    value: Value,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    value: Field,
}

pub struct Line {
    pub depth: usize,
    /// The role and the name, such as `button "Pay"`.
    pub label: String,
    /// The states and the value, which follow the label and the ref.
    pub details: String,
    /// The node to give a ref, if the line stands for something to click or type in.
    pub control: Option<u64>,
    /// The element, if the line stands for a frame.
    pub frame_owner: Option<u64>,
}

fn is_in(roles: &str, role: &str) -> bool {
    roles.split_whitespace().any(|listed| listed == role)
}

/// Puts a text on one line, so that a page cannot forge the lines of a snapshot.
fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn quoted(text: &str, max_bytes: usize) -> String {
    Value::from(clip(&one_line(text), max_bytes)).to_string()
}

impl Node {
    fn role(&self) -> &str {
        if self.ignored { "none" } else { text(&self.role.value) }
    }

    fn property(&self, name: &str) -> Option<&Value> {
        self.properties
            .iter()
            .find(|property| property.name == name)
            .map(|property| &property.value.value)
    }

    fn is_control(&self) -> bool {
        let is_focusable = self.property("focusable").is_some_and(|value| value == true);
        let role = self.role();
        is_in(CONTROLS, role) || (is_focusable && !is_in("none RootWebArea dialog", role))
    }

    fn line(&self, depth: usize) -> Line {
        let is_editable = self.property("editable").is_some();
        let role = match self.role() {
            "generic" if is_editable => "textbox",
            "Iframe" | "IframePresentational" => "iframe",
            role => role,
        };
        let label = match text(&self.name.value).trim() {
            "" => role.into(),
            name => format!("{role} {}", quoted(name, MAX_NAME_BYTES)),
        };
        let mut details = String::new();
        for state in STATES {
            match self.property(state).map(as_text).as_deref() {
                Some("true") => details += &format!(" [{state}]"),
                Some("mixed") => details += &format!(" [{state}=mixed]"),
                _ => {}
            }
        }
        if let Some(level) = self.property("level").filter(|_| role == "heading") {
            details += &format!(" [level={level}]");
        }
        if !self.value.value.is_null() && self.value.value != "" {
            details += &format!(": {}", quoted(&as_text(&self.value.value), MAX_NAME_BYTES));
        }
        let control = self.dom_node.filter(|_| self.is_control() || role == "image");
        let frame_owner = self.dom_node.filter(|_| role == "iframe");
        Line {
            depth,
            label,
            details,
            control: control.filter(|_| frame_owner.is_none()),
            frame_owner,
        }
    }
}

/// What is still to be written, with what its ancestors have decided about it.
struct Visit<'a> {
    /// One node, or several texts that follow each other.
    nodes: &'a [String],
    depth: usize,
    shows_text: bool,
    /// The name of the nearest line above, which need not be said again.
    said: &'a str,
    /// Whether a text here may well react to clicks, as that of a plain `div` often does.
    may_be_clicked: bool,
}

/// Returns the lines for the answer to `Accessibility.getFullAXTree`. Unless `is_full`, there are
/// only controls, headings and messages.
pub fn lines(answer: &str, is_full: bool) -> serde_json::Result<Vec<Line>> {
    let Tree { nodes } = serde_json::from_str(answer)?;
    let mut unvisited = HashMap::<_, _>::from_iter(nodes.iter().map(|node| (&*node.node_id, node)));
    let root = Vec::from_iter(nodes.first().map(|node| node.node_id.clone()));
    let mut stack = vec![Visit {
        nodes: &root,
        depth: 0,
        shows_text: is_full,
        said: "",
        may_be_clicked: false,
    }];
    let mut lines = Vec::new();
    while let Some(Visit { nodes, mut depth, mut shows_text, mut said, may_be_clicked }) =
        stack.pop()
    {
        let nodes = Vec::from_iter(nodes.iter().filter_map(|id| unvisited.remove(&**id)));
        let Some(node) = nodes.first().filter(|node| !is_in(NOISE, node.role())) else { continue };
        let role = node.role();
        if role == "StaticText" {
            let words =
                one_line(&String::from_iter(nodes.iter().map(|part| text(&part.name.value))));
            let is_said = said.len() <= MAX_NAME_BYTES && one_line(said) == words;
            if shows_text && !words.is_empty() && !is_said {
                let label = format!("text {}", quoted(&words, usize::MAX));
                let control = node.dom_node.filter(|_| may_be_clicked);
                lines.push(Line {
                    depth,
                    label,
                    details: String::new(),
                    control,
                    frame_owner: None,
                });
            }
            continue;
        }
        if node.is_control() || is_in(SIGNPOSTS, role) || (is_full && !is_in(WRAPPERS, role)) {
            lines.push(node.line(depth));
            (depth, said) = (MAX_INDENT.min(depth + 1), text(&node.name.value));
            let is_unnamed_control = node.is_control() && said.is_empty() && role == "generic";
            shows_text |= is_unnamed_control || is_in("alert status alertdialog", role);
        }
        // The line of a field has its content already.
        if node.property("editable").is_some_and(|kind| kind == "plaintext") {
            continue;
        }
        let is_text = |id: &str| unvisited.get(id).is_some_and(|node| node.role() == "StaticText");
        let runs = node.child_ids.chunk_by(|one, next| is_text(one) && is_text(next));
        let may_be_clicked = role == "generic" && !node.is_control();
        stack.extend(runs.rev().map(|nodes| Visit {
            nodes,
            depth,
            shows_text,
            said,
            may_be_clicked,
        }));
    }
    Ok(lines)
}
