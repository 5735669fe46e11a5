// The tab of runs: their list, and the chosen one with its script, calls, changes and result.

import { call as callServer, request } from "./api.js";
import { badge, byId, chosen, counted, duration, image, link, make, notify, pretty, section, size } from "./dom.js";
import { diffView, isAboutHeldChanges } from "./question.js";
import { applyButton, canResume, canUndo, forgetPreviewUnlessOf, previewedUndo, resumeButton, runQuestion, undoView } from "./run_actions.js";
import { draw } from "./screen.js";

const CALLS_AT_A_TIME = 200;

function status(run) {
  let word = run.awaits_approval ? "pending_approval" : (run.status ?? run.state);
  // A resumed run keeps the status that it had stopped with until it leaves the queue.
  if (run.state === "queued") word = "queued";
  const undone = { wholly: ", undone", partly: ", partly undone" }[run.undone];
  return badge(word, run.applied ? ", applied" : run.dry_run && ", dry run", undone);
}

function listEntry(run) {
  const counts = run.backend && ` · ${counted(run.tool_calls, "call")}`;
  const facts = make("div", "faint", status(run), " · ", new Date(run.created_at).toLocaleString(), counts);
  const entry = link("run", run.run_id, make("div", "title", run.title || run.run_id), facts);
  entry.ariaCurrent = run.run_id === chosen("run");
  return entry;
}

// A file is saved and never opened, since a script wrote it and the page holds a token.
function fileRow(run, file) {
  const save = make("button", "", "Download");
  save.onclick = async () => {
    const path = file.path.split("/").map(encodeURIComponent).join("/");
    const response = await callServer(`runs/${run.run_id}/files/${path}`).catch((error) => notify(error.message));
    if (!response) return;
    const href = URL.createObjectURL(new Blob([await response.arrayBuffer()], { type: "application/octet-stream" }));
    Object.assign(make("a", ""), { href, download: file.path.split("/").pop() }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return make("div", "actions", save, make("span", "", file.path), make("span", "faint", size(file.size)));
}

function timeline(calls) {
  const end = calls.reduce((latest, call) => Math.max(latest, call.offset_seconds + (call.duration_seconds ?? 0)), 0);
  const start = calls.reduce((earliest, call) => Math.min(earliest, call.offset_seconds), end);
  const percent = (seconds) => `${(seconds / (end - start || 1)) * 98}%`;
  const row = (call) => {
    const bar = make("div", `bar ${call.effect}`);
    Object.assign(bar.style, { marginLeft: percent(call.offset_seconds - start), width: percent(call.duration_seconds ?? 0) });
    const { effect, started_at, approved_by, result, error, outcome } = call;
    return make("details", "call",
      make("summary", "",
        make("span", "faint", call.undoes && "undo ", call.number),
        make("span", "", call.tool, " ", make("span", "faint", JSON.stringify(call.arguments))),
        badge(call.state),
        make("div", "track", bar),
        make("span", "faint", call.duration_seconds != null && duration(call.duration_seconds))),
      make("pre", "", pretty({ effect, started_at, approved_by: approved_by ?? undefined, arguments: call.arguments, result, error, outcome })));
  };
  const rows = make("div", "");
  const more = make("button", "", "Show more calls");
  more.onclick = () => {
    rows.append(...calls.slice(rows.childElementCount, rows.childElementCount + CALLS_AT_A_TIME).map(row));
    more.hidden = rows.childElementCount === calls.length;
  };
  more.onclick();
  return make("div", "", rows, more);
}

function receipt(result) {
  const spent = result.receipt;
  const facts = {
    "Exit code": result.exit_code,
    Time: duration(result.duration_seconds),
    CPU: duration(spent.cpu_seconds),
    Memory: size(spent.peak_memory_bytes),
    Calls: result.tool_calls_made,
    Failed: spent.calls_failed,
    Refused: spent.calls_refused,
    "Kept out of context": size(spent.tool_bytes),
    "Files changed": spent.files_changed,
    "Secrets masked": spent.secrets_masked,
  };
  return make("dl", "receipt", Object.entries(facts).map(([name, value]) => make("div", "", make("dt", "faint", name), make("dd", "", value))));
}

function relatives({ conversation, parent_run, parent_call }) {
  const links = [conversation && link("conversation", conversation, "Conversation"), parent_run && link("run", parent_run, `Parent run, call ${parent_call}`)];
  return links.some(Boolean) && make("div", "links", links);
}

const childEntry = (child) => make("li", "", link("run", child.run_id, child.title || child.run_id), make("div", "faint", status(child), ` · ${counted(child.tool_calls, "call")}`));

async function details(run) {
  const text = (content) => content && make("pre", "", content);
  // Held changes are in their question. Under "Changes" they would look as if they had been made.
  const diff = run.paths_changed > 0 && !isAboutHeldChanges(run.approval) && (await request(`runs/${run.run_id}/diff`));
  const { result } = run;
  return [
    make("h2", "", run.title || run.run_id),
    make("div", "faint", status(run), [run.run_id, run.backend, run.workspace].filter(Boolean).map((fact) => ` · ${fact}`)),
    relatives(run),
    run.approval && runQuestion(run.approval),
    canResume(run) && resumeButton(run),
    canUndo(run) && undoView(run),
    section("Script", text(run.script)),
    section("Calls", run.calls?.length > 0 && timeline(run.calls)),
    section("Children", run.children && make("ul", "tree", run.children.map(childEntry))),
    section(run.dry_run && !run.applied ? "Changes that were not kept" : "Changes", diff && diffView(diff)),
    diff && run.can_apply && !run.approval && applyButton(run),
    section("Output", text(result?.output)),
    section("Value", text(result?.value_text)),
    section("Images", result?.images.length > 0 && result.images.map((shown, position) => image(shown, `Image ${position + 1} of the run`))),
    section("Files", result?.files.length > 0 && result.files.map((file) => fileRow(run, file))),
    section("Verdict", text(result?.verdict)),
    section("Error", !run.approval && text(result?.error)),
    section("Warning", text(result?.warning)),
    section("Advice", text(result?.advice)),
    section("Receipt", result && receipt(result)),
  ];
}

export async function loadRuns() {
  const { runs } = await request(`runs?${new URLSearchParams({ query: byId("search").value, jobs: byId("jobs").checked })}`);
  if (!chosen("run") && runs.length) history.replaceState(null, "", `#run=${runs[0].run_id}`);
  const id = chosen("run");
  forgetPreviewUnlessOf(id);
  await draw("list", [runs, id], () => (runs.length ? runs.map(listEntry) : [make("p", "faint", byId("search").value ? "No run matches." : "No runs yet.")]));
  if (!id) return;
  const summary = runs.find((run) => run.run_id === id);
  const fetchRun = () => request(`runs/${encodeURIComponent(id)}`);
  // A run under way can move on to another question with no change to its summary.
  const live = summary?.state === "running" && (await fetchRun());
  await draw("run", [id, summary, live, previewedUndo], async () => details(live || (await fetchRun())));
}
