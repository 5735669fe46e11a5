// The runs page: it polls /v1/runs, shows the chosen run, and sends a person's decisions about it.
// Whatever a script or tool wrote must enter the page through `make`, which adds it only as text.

const POLL_MILLISECONDS = 1500;
const CALLS_AT_A_TIME = 200;
const MAX_DIFF_LINES = 5000;
// These characters could hide or reorder what an approver reads, so they are shown as escapes.
const INVISIBLE = /(?![\n\t]|\r\n)[\p{Cc}\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\u{e0000}-\u{e007f}]/gu;

const byId = (id) => document.getElementById(id);
const chosenRun = () => new URLSearchParams(location.hash.slice(1)).get("run");
const pretty = (value) => JSON.stringify(value, null, 2);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const duration = (seconds) => (seconds < 1 ? `${(seconds * 1000).toFixed(1)} ms` : `${seconds.toFixed(2)} s`);
const size = (bytes) => (bytes < 1e4 ? `${bytes} B` : bytes < 1e7 ? `${Math.round(bytes / 1e3)} kB` : `${Math.round(bytes / 1e6)} MB`);

// Builds an element. Children that are null, undefined or false are left out.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  for (const child of children.flat()) {
    if (child == null || child === false) continue;
    element.append(child instanceof Node ? child : escapeInvisible(String(child)));
  }
  return element;
}

function escapeInvisible(text) {
  return text.replace(INVISIBLE, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}

function notify(message) {
  byId("notice").textContent = escapeInvisible(message);
  byId("notice").hidden = !message;
}

// This reviver for JSON.parse keeps the digits of an integer that a double would round, so that an
// approver sees the number that the tool will get.
const keepDigits = (_, value, { source } = {}) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && source ? JSON.rawJSON(source) : value;

// Calls a route under /v1/runs: with POST if there is a body, and with GET if not.
async function request(path, body) {
  const response = await fetch(`v1/runs${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${sessionStorage.token}` },
    body: body && JSON.stringify(body),
  });
  const answer = JSON.parse(await response.text(), keepDigits);
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

function status(run) {
  let word = run.awaits_approval ? "pending_approval" : (run.status ?? run.state);
  // A resumed run keeps the status that it had stopped with until it leaves the queue.
  if (run.state === "queued") word = "queued";
  const undone = { wholly: ", undone", partly: ", partly undone" }[run.undone];
  return make("span", `status ${word}`, word.replace("_", " "), run.applied ? ", applied" : run.dry_run && ", dry run", undone);
}

function listEntry(run) {
  const counts = run.backend && ` · ${counted(run.tool_calls, "call")}`;
  const facts = make("div", "faint", status(run), " · ", new Date(run.created_at).toLocaleString(), counts);
  const link = make("a", "", make("div", "title", run.title || run.run_id), facts);
  link.href = `#run=${encodeURIComponent(run.run_id)}`;
  link.ariaCurrent = run.run_id === chosenRun();
  return link;
}

// Sends a button's request, with `buttons` disabled meanwhile. `onReply` gets the reply, and returns
// the notice to show. If the request needs the approval token, the page asks for it.
async function sendAction(buttons, path, body, onReply) {
  for (const button of buttons) button.disabled = true;
  try {
    notify(onReply(await request(path, body)));
    // An action can change a run's details and leave its summary as it was.
    delete drawnStates.run;
  } catch (error) {
    notify(error.status === 403 ? "Sign in with the approval token to do that." : error.message);
    if (error.status === 403) askForToken();
  }
  for (const button of buttons) button.disabled = false;
  refresh();
}

function isAboutHeldChanges(asked) {
  const { paths, diff, ...others } = asked?.arguments ?? {};
  return asked?.tool === "write_file" && Array.isArray(paths) && typeof diff === "string" && Object.keys(others).length === 0;
}

// A question about a run's held changes is shown as their diff. Any other question shows all of
// its arguments.
function questionBody(asked) {
  if (asked.tool === "patch") return patchView(asked.arguments);
  if (!isAboutHeldChanges(asked)) return make("pre", "", pretty(asked.arguments));
  return [make("p", "faint", asked.arguments.paths.join(", ")), diffView({ diff: asked.arguments.diff })];
}

function patchView(given) {
  const others = { ...given };
  let diff = "";
  for (const [name, mark] of [["old_string", "-"], ["new_string", "+"], ["patch", ""]]) {
    if (typeof given[name] !== "string") continue;
    diff += given[name].split("\n").map((line) => `${mark}${line}\n`).join("");
    delete others[name];
  }
  return [make("pre", "", pretty(others)), diffView({ diff })];
}

function imageView({ mime, data }, position) {
  return Object.assign(make("img", "shown"), { src: `data:${mime};base64,${data}`, alt: `Image ${position + 1} of the run` });
}

// A file is saved and never opened, since a script wrote it and the page holds a token.
function fileRow(run, file) {
  const save = make("button", "", "Download");
  save.onclick = async () => {
    const path = file.path.split("/").map(encodeURIComponent).join("/");
    const response = await fetch(`v1/runs/${run.run_id}/files/${path}`, { headers: { Authorization: `Bearer ${sessionStorage.token}` } });
    if (!response.ok) return notify((await response.json()).error);
    const href = URL.createObjectURL(new Blob([await response.arrayBuffer()], { type: "application/octet-stream" }));
    Object.assign(make("a", ""), { href, download: file.path.split("/").pop() }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return make("div", "actions", save, make("span", "", file.path), make("span", "faint", size(file.size)));
}

function applyButton(run) {
  const apply = make("button", "approve", "Apply");
  const describe = ({ applied, not_called }) => {
    const skipped = not_called.length > 0 ? ` The dry run's other writes were not made: ${[...new Set(not_called)].join(", ")}.` : "";
    return `Applied the changes to ${counted(applied.length, "path")}.${skipped}`;
  };
  apply.onclick = () => sendAction([apply], `/${run.run_id}/apply`, {}, describe);
  return make("div", "actions", apply);
}

function canUndo(run) {
  const hasStopped = run.state === "finished" || run.state === "crashed";
  const changedFiles = run.paths_changed > 0 && !isAboutHeldChanges(run.approval);
  const mayHaveWritten = (call) => call.effect === "write" && ["succeeded", "failed", "unknown"].includes(call.state);
  const hasEffects = (!run.dry_run || run.applied) && (changedFiles || run.calls?.some(mayHaveWritten));
  return hasStopped && run.undone !== "wholly" && Boolean(hasEffects);
}

// The undo that waits for its confirmation, if any: the preview's `report`, and `keepEdits`.
let previewedUndo = null;

function undoButton(run) {
  const undo = make("button", "", "Undo");
  const keepEdits = Object.assign(make("input", ""), { type: "checkbox" });
  undo.onclick = () => {
    const options = { keep_edits: keepEdits.checked, dry_run: true };
    sendAction([undo], `/${run.run_id}/undo`, options, (report) => {
      previewedUndo = { report, keepEdits: options.keep_edits };
      return "";
    });
  };
  return make("div", "actions", undo, make("label", "", keepEdits, " Leave files that were edited since"));
}

function undoPreview({ report, keepEdits }) {
  const confirm = make("button", "deny", "Confirm undo");
  const cancel = make("button", "", "Cancel");
  confirm.onclick = () =>
    sendAction([confirm, cancel], `/${report.run_id}/undo`, { keep_edits: keepEdits }, (outcome) => {
      previewedUndo = null;
      return describeUndo(outcome);
    });
  cancel.onclick = () => {
    previewedUndo = null;
    refresh();
  };
  const lines = (heading, items) => items.length > 0 && make("div", "", make("p", "faint", heading), make("pre", "", items.join("\n")));
  return make("section", "preview",
    make("h3", "", "What an undo would do"),
    lines("It would restore these paths:", report.restored),
    lines("It would make these calls:", report.compensated),
    lines("It would not undo these:", report.not_undone),
    Boolean(report.diff) && diffView({ diff: report.diff }),
    make("div", "actions", confirm, cancel));
}

function describeUndo({ restored, compensated, not_undone }) {
  const done = `Restored ${counted(restored.length, "path")} and compensated ${counted(compensated.length, "write")}.`;
  return [done, ...not_undone.map((line) => `Not undone: ${line}`)].join("\n");
}

// A run with an open question has no Resume button, since approving resumes it.
function canResume(run) {
  return (run.state === "finished" || run.state === "crashed") && run.cannot_resume === null && !run.approval;
}

// Asks whether a write whose outcome is unknown took effect, and if so with which result.
function findingForm(call) {
  const choice = make("select", "", new Option("not known", ""), new Option("took effect", "done"), new Option("did not take effect", "not_done"));
  choice.ariaLabel = `Outcome of call ${call.number}`;
  const result = Object.assign(make("input", ""), { placeholder: "Its result, as JSON", hidden: true });
  result.ariaLabel = `Result of call ${call.number}`;
  choice.onchange = () => (result.hidden = choice.value !== "done");
  const row = make("div", "actions", make("span", "", `Call ${call.number}, ${call.tool}:`), choice, result);
  return { call, choice, result, row };
}

function resumeButton(run) {
  const resume = make("button", "", "Resume");
  const forms = run.calls.filter((call) => call.effect === "write" && call.state === "unknown").map(findingForm);
  resume.onclick = () => {
    const findings = { done: {}, not_done: [] };
    for (const { call, choice, result } of forms) {
      if (choice.value === "not_done") findings.not_done.push(call.number);
      if (choice.value !== "done") continue;
      try {
        findings.done[call.number] = JSON.parse(result.value.trim() || "null", keepDigits);
      } catch {
        return notify(`The result of call ${call.number} is not JSON.`);
      }
    }
    sendAction([resume], `/${run.run_id}/resume`, findings, () => "");
  };
  return make("div", "", forms.map((form) => form.row), make("div", "actions", resume));
}

function question(asked) {
  const scopes = [["once", "once"], ["for this run", "run"], ["always", "always"]];
  const scope = make("select", "", scopes.map(([label, value]) => new Option(label, value)));
  scope.ariaLabel = "How long the approval holds";
  const approve = make("button", "approve", "Approve");
  const deny = make("button", "deny", "Deny");
  const describe = (reply) => reply.note ?? (reply.undo ? describeUndo(reply.undo) : "");
  const answer = (verb, body) =>
    sendAction([approve, deny], `/${asked.run_id}/${verb}`, { digest: asked.digest, ...body }, describe);
  approve.onclick = () => answer("approve", { for: scope.value });
  deny.onclick = () => answer("deny", {});
  return make("section", "question",
    make("h3", "", `${asked.tool} needs approval, since ${asked.reason}`),
    questionBody(asked),
    make("div", "actions", approve, scope, deny));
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
        make("span", `status ${call.state}`, call.state.replace("_", " ")),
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

function diffView({ diff, truncated }) {
  const lines = diff.split(/(?<=\n)/);
  const kind = (line) => (/^(\+\+\+|---|diff) /.test(line) ? "faint" : ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? ""));
  const isCut = truncated || lines.length > MAX_DIFF_LINES;
  return make("pre", "diff", lines.slice(0, MAX_DIFF_LINES).map((line) => make("span", kind(line), line)), isCut && "… toolcell runs diff has the rest");
}

async function details(run) {
  const section = (heading, body) => body && make("section", "", make("h3", "", heading), body);
  const text = (content) => content && make("pre", "", content);
  // Held changes are in their question. Under "Changes" they would look as if they had been made.
  const diff = run.paths_changed > 0 && !isAboutHeldChanges(run.approval) && (await request(`/${run.run_id}/diff`));
  const { result } = run;
  return [
    make("h2", "", run.title || run.run_id),
    make("div", "faint", status(run), [run.run_id, run.backend, run.workspace].filter(Boolean).map((fact) => ` · ${fact}`)),
    run.approval && question(run.approval),
    canResume(run) && resumeButton(run),
    canUndo(run) && (previewedUndo?.report.run_id === run.run_id ? undoPreview(previewedUndo) : undoButton(run)),
    section("Script", text(run.script)),
    section("Calls", run.calls?.length > 0 && timeline(run.calls)),
    section(run.dry_run && !run.applied ? "Changes that were not kept" : "Changes", diff && diffView(diff)),
    diff && run.can_apply && !run.approval && applyButton(run),
    section("Output", text(result?.output)),
    section("Value", text(result?.value_text)),
    section("Images", result?.images.length > 0 && result.images.map(imageView)),
    section("Files", result?.files.length > 0 && result.files.map((file) => fileRow(run, file))),
    section("Verdict", text(result?.verdict)),
    section("Error", !run.approval && text(result?.error)),
    section("Warning", text(result?.warning)),
    section("Advice", text(result?.advice)),
    section("Receipt", result && receipt(result)),
  ].filter(Boolean);
}

function askForToken() {
  byId("sign-in").hidden = false;
  byId("token").focus();
}

// The state that each part of the page was last drawn from, by element id. A part is drawn again
// only when its state has changed, so that nothing moves under a click.
const drawnStates = {};
let refreshing = Promise.resolve();

async function draw(id, state, build) {
  const key = JSON.stringify(state);
  if (drawnStates[id] === key) return;
  byId(id).replaceChildren(...(await build()));
  drawnStates[id] = key;
}

async function load() {
  byId("sign-out").hidden = !sessionStorage.token;
  if (!sessionStorage.token) {
    await Promise.all(["list", "run"].map((id) => draw(id, null, () => [])));
    if (byId("sign-in").hidden) askForToken();
    return;
  }
  const { runs } = await request(`?${new URLSearchParams({ query: byId("search").value, jobs: byId("jobs").checked })}`);
  if (!chosenRun() && runs.length) history.replaceState(null, "", `#run=${runs[0].run_id}`);
  const id = chosenRun();
  if (previewedUndo?.report.run_id !== id) previewedUndo = null;
  await draw("list", [runs, id], () => (runs.length ? runs.map(listEntry) : [make("p", "faint", byId("search").value ? "No run matches." : "No runs yet.")]));
  if (!id) return;
  const summary = runs.find((run) => run.run_id === id);
  const fetchRun = () => request(`/${encodeURIComponent(id)}`);
  // A run under way can move on to another question with no change to its summary.
  const live = summary?.state === "running" && (await fetchRun());
  await draw("run", [id, summary, live, previewedUndo], async () => details(live || (await fetchRun())));
}

function refresh() {
  refreshing = refreshing.then(load).catch((error) => {
    notify(error.status === 401 ? "That is not this server's token." : error.message);
    if (error.status === 401) sessionStorage.removeItem("token");
  });
  return refreshing;
}

function signIn(token) {
  sessionStorage.token = token.trim();
  byId("sign-in").hidden = true;
  byId("sign-in").reset();
  notify("");
}

// Signs in if the address ends in #token=TOKEN, and takes the token out of the address.
function followAddress() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    signIn(decodeURIComponent(token));
    history.replaceState(null, "", location.pathname);
  }
  refresh();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(byId("token").value);
  refresh();
};
byId("sign-out").onclick = () => {
  sessionStorage.removeItem("token");
  refresh();
};
byId("filter").oninput = refresh;
addEventListener("hashchange", followAddress);
followAddress();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  if (!document.hidden) await refresh();
}
