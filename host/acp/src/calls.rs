//! Shows the model's scripts and direct calls as tool calls, alike when they happen and in a replay.

use std::path::{Component, Path, PathBuf};

use agent_client_protocol::v1::schema::{
    ContentBlock, ImageContent, SessionUpdate, ToolCall, ToolCallContent, ToolCallLocation,
    ToolCallStatus, ToolCallUpdateFields, ToolKind,
};
use serde_json::Value;
use toolcell_agent::Image;
use toolcell_runtime::journal::{Record, Undone};
use toolcell_runtime::{Executor, clip, plain_text};

use crate::diffs::{self, Changes};
use crate::editor::{Editor, code_block, listing};
use crate::workspace::Workspace;

const SCRIPT_TOOL: &str = "execute_code";
pub const FILE_TOOLS: [&str; 3] = ["read_file", "write_file", "patch"];
const MAX_TITLE_BYTES: usize = 100;
/// The code is sent again with each update of the output. The call's raw input has all of it.
const MAX_CODE_BYTES: usize = 32 << 10;
/// The argument that says most about a direct call is the first of these that it has.
const TELLING_ARGUMENTS: [&str; 7] = ["command", "pattern", "path", "query", "url", "goal", "name"];

/// One of the model's calls.
pub struct Call {
    pub id: String,
    pub tool: String,
    pub arguments: Value,
    pub run_id: Option<String>,
}

/// What the model was told of a call.
pub struct CallResult {
    pub text: String,
    pub has_failed: bool,
    pub images: Vec<Image>,
}

/// Returns the id of a run's call, counted from 0. The model's own ids are not in its live events.
pub fn call_id(run_id: &str, index: usize) -> String {
    format!("{run_id}-{index}")
}

/// Returns the journal's record of a run, if the journal is on and still has it.
pub async fn record_of(executor: &Executor, run_id: &str) -> Option<Record> {
    executor.journal().ok()?.load(run_id).await.ok()
}

/// Returns a title of one line.
pub fn title(text: &str) -> String {
    plain_text(&clip(text.trim().lines().next().unwrap_or_default(), MAX_TITLE_BYTES))
}

pub fn kind_of(tool: &str) -> ToolKind {
    match tool {
        SCRIPT_TOOL | "terminal" | "process" => ToolKind::Execute,
        "read_file" | "read_input" | "skill_view" => ToolKind::Read,
        "write_file" | "patch" => ToolKind::Edit,
        "search_files" | "search_tools" | "session_search" => ToolKind::Search,
        "web_search" | "web_extract" | "http_request" => ToolKind::Fetch,
        "todo" | "delegate_task" => ToolKind::Think,
        _ => ToolKind::Other,
    }
}

impl Call {
    pub fn announce(&self, editor: &Editor, folder: &Path) {
        let subject = match self.code() {
            Some(code) => code.lines().find(|line| !is_preamble(line.trim())),
            None => TELLING_ARGUMENTS.iter().find_map(|name| self.arguments[name].as_str()),
        };
        let heading = subject
            .map_or(self.tool.clone(), |subject| format!("{}: {}", self.tool, subject.trim()));
        let call = ToolCall::new(self.id.clone(), title(&heading))
            .kind(kind_of(&self.tool))
            .content(self.content(""))
            .locations(Vec::from_iter(self.path(folder).map(ToolCallLocation::new)))
            .raw_input(self.arguments.clone());
        editor.send(SessionUpdate::ToolCall(call));
    }

    /// Returns the script's code, if the call is a script, and then `output`.
    pub fn content(&self, output: &str) -> Vec<ToolCallContent> {
        let language = match self.arguments["lang"].as_str() {
            Some(name) if name.chars().all(|letter| letter.is_ascii_alphabetic()) => name,
            _ => "python",
        };
        let code = self.code().map(|code| code_block(language, &clip(code, MAX_CODE_BYTES)));
        let output = (!output.is_empty()).then(|| code_block("", output));
        code.into_iter().chain(output).map(ToolCallContent::from).collect()
    }

    fn code(&self) -> Option<&str> {
        self.arguments["code"].as_str().filter(|_| self.tool == SCRIPT_TOOL)
    }

    /// Returns the file that a file tool is called on. The editor opens it, so it must be inside the
    /// workspace.
    fn path(&self, folder: &Path) -> Option<PathBuf> {
        let is_file_tool = FILE_TOOLS.contains(&&*self.tool);
        let path = folder.join(self.arguments["path"].as_str().filter(|_| is_file_tool)?);
        let climbs = path.components().any(|part| part == Component::ParentDir);
        (path.starts_with(folder) && !climbs).then(|| path.components().collect())
    }
}

fn is_preamble(line: &str) -> bool {
    line.is_empty() || line.starts_with("import ") || line.starts_with("from ")
}

/// Shows how the calls of one run have ended, with the changes that the run has made. A diff goes
/// to the last call that edits its file, and all others go to the run's last call.
pub async fn finish(editor: &Editor, workspace: &Workspace, mut ended: Vec<(Call, CallResult)>) {
    let executor = &workspace.service.agent().executor;
    let mut changes = Changes::default();
    let mut remarks = String::new();
    if let Some((Call { run_id: Some(run_id), .. }, result)) = ended.last_mut()
        && let Some(record) = record_of(executor, run_id).await
    {
        changes = diffs::of_run(executor, &record).await;
        if !changes.diffs.is_empty() || !changes.notes.is_empty() {
            remarks = state_of_changes(&record).to_owned() + &listing("Files", &changes.notes);
        }
        // A live event has no images.
        if result.images.is_empty() {
            let images = record.result.into_iter().flat_map(|run| run.images);
            result.images.extend(images.map(|image| Image { mime: image.mime, data: image.data }));
        }
    }
    let edited = |(call, result): &(Call, CallResult)| {
        call.path(&workspace.folder)
            .filter(|_| kind_of(&call.tool) == ToolKind::Edit && !result.has_failed)
    };
    let edited = Vec::from_iter(ended.iter().map(edited));
    for (index, (call, result)) in ended.into_iter().enumerate() {
        let last = edited.len() - 1;
        let owner =
            |path: &PathBuf| edited.iter().rposition(|edited| edited.as_ref() == Some(path));
        let own = changes.diffs.extract_if(.., |diff| owner(&diff.path).unwrap_or(last) == index);
        let own = Vec::from_iter(own);
        let locations = Vec::from_iter(own.iter().map(|diff| ToolCallLocation::new(&diff.path)));
        let image =
            |image: Image| ContentBlock::Image(ImageContent::new(image.data, image.mime)).into();
        let mut content = call.content(&result.text);
        content.extend(result.images.into_iter().map(image));
        content.extend(own.into_iter().map(ToolCallContent::from));
        if index == last && !remarks.is_empty() {
            content.push(remarks.clone().into());
        }
        let fields = ToolCallUpdateFields::new()
            .status(if result.has_failed {
                ToolCallStatus::Failed
            } else {
                ToolCallStatus::Completed
            })
            .content(content)
            .locations(Some(locations).filter(|locations| !locations.is_empty()));
        editor.update_call(&call.id, fields);
    }
}

/// Says so if the workspace is not as the run's diffs show it.
fn state_of_changes(Record { summary, has_descendant_proposal, .. }: &Record) -> &'static str {
    let is_proposed = summary.has_proposal || *has_descendant_proposal;
    match summary.undone {
        Undone::No if !is_proposed => "",
        Undone::No if summary.is_dry_run => "This was a dry run. `/apply` makes its changes.\n\n",
        Undone::No => "Changes that needed approval were not made.\n\n",
        _ => "This run has been undone.\n\n",
    }
}

impl CallResult {
    /// Returns the result of a call that has none, since the work stopped before its end.
    pub fn missing() -> Self {
        let text = "The work stopped before this call had ended.".into();
        Self { text, has_failed: true, images: Vec::new() }
    }
}
