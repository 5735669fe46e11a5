// Everything that a script or tool wrote enters the page through `make`, as text.

const POLL_MILLISECONDS = 1500;
const CALLS_AT_A_TIME = 200;
const MAX_DIFF_LINES = 5000;
// They could hide or reorder what an approver reads.
const INVISIBLE = /(?![\n\t]|\r\n)[\p{Cc}\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\u{e0000}-\u{e007f}]/gu;

const byId = (id) => document.getElementById(id);
const chosenRun = () => new URLSearchParams(location.hash.slice(1)).get("run");
const pretty = (value) => JSON.stringify(value, null, 2);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const duration = (seconds) => (seconds < 1 ? `${(seconds * 1000).toFixed(1)} ms` : `${seconds.toFixed(2)} s`);
const size = (bytes) => (bytes < 1e4 ? `${bytes} B` : bytes < 1e7 ? `${Math.round(bytes / 1e3)} kB` : `${Math.round(bytes / 1e6)} MB`);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  const plain = (text) => String(text).replace(INVISIBLE, (it) => `\\u{${it.codePointAt(0).toString(16)}}`);
  for (const child of children.flat().filter((it) => it != null && it !== false)) {
    element.append(child instanceof Node ? child : plain(child));
  }
  return element;
}

function notify(message) {
  byId("notice").textContent = message;
  byId("notice").hidden = !message;
}

// A number that a double would round must be shown as the tool will get it.
const keepDigits = (_, value, { source } = {}) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && source ? JSON.rawJSON(source) : value;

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
  const word = run.awaits_approval ? "pending_approval" : (run.status ?? run.state);
  const undone = { wholly: ", undone", partly: ", partly undone" }[run.undone];
  return make("span", `status ${word}`, word.replace("_", " "), run.applied ? ", applied" : run.dry_run && ", dry run", undone);
}

function listed(run) {
  const counts = run.backend && ` · ${counted(run.tool_calls, "call")}`;
  const facts = make("div", "faint", status(run), " · ", new Date(run.created_at).toLocaleString(), counts);
  const link = make("a", "", make("div", "title", run.title || run.run_id), facts);
  link.href = `#run=${encodeURIComponent(run.run_id)}`;
  link.ariaCurrent = run.run_id === chosenRun();
  return link;
}

// Sends a request that only the approval token may make, and shows what `describe` makes of its reply.
async function decide(buttons, path, body, describe) {
  for (const button of buttons) button.disabled = true;
  try {
    notify(describe(await request(path, body)));
  } catch (error) {
    notify(error.status === 403 ? "Sign in with the approval token to approve, deny or apply." : error.message);
    if (error.status === 403) askForToken();
  }
  for (const button of buttons) button.disabled = false;
  refresh();
}

function isAboutHeldChanges(asked) {
  const { paths, diff, ...others } = asked?.arguments ?? {};
  return asked?.tool === "write_file" && Array.isArray(paths) && typeof diff === "string" && Object.keys(others).length === 0;
}

// A question about a run's held changes is shown as their diff. Any other shows all of its arguments.
function subject(asked) {
  if (!isAboutHeldChanges(asked)) return make("pre", "", pretty(asked.arguments));
  return [make("p", "faint", asked.arguments.paths.join(", ")), changes({ diff: asked.arguments.diff })];
}

function applyButton(run) {
  const apply = make("button", "approve", "Apply");
  const describe = ({ applied, not_called }) => {
    const skipped = not_called.length > 0 ? ` The dry run's other writes were not made: ${[...new Set(not_called)].join(", ")}.` : "";
    return `Applied the changes to ${counted(applied.length, "path")}.${skipped}`;
  };
  apply.onclick = () => decide([apply], `/${run.run_id}/apply`, {}, describe);
  return make("div", "actions", apply);
}

function question(asked) {
  const scopes = [["once", "once"], ["for this run", "run"], ["always", "always"]];
  const scope = make("select", "", scopes.map(([label, value]) => new Option(label, value)));
  scope.ariaLabel = "How long the approval holds";
  const [approve, deny] = [make("button", "approve", "Approve"), make("button", "deny", "Deny")];
  const answer = (verb, body) =>
    decide([approve, deny], `/${asked.run_id}/${verb}`, { digest: asked.digest, ...body }, (reply) => reply.note ?? "");
  approve.onclick = () => answer("approve", { for: scope.value });
  deny.onclick = () => answer("deny", {});
  return make("section", "question",
    make("h3", "", `${asked.tool} needs approval, since ${asked.reason}`),
    subject(asked),
    make("div", "actions", approve, scope, deny));
}

function timeline(calls) {
  const end = calls.reduce((latest, it) => Math.max(latest, it.offset_seconds + (it.duration_seconds ?? 0)), 0);
  const start = calls.reduce((earliest, it) => Math.min(earliest, it.offset_seconds), end);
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
  const [rows, more] = [make("div", ""), make("button", "", "Show more calls")];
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

function changes({ diff, truncated }) {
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
    make("div", "faint", status(run), [run.run_id, run.backend, run.workspace].filter(Boolean).map((it) => ` · ${it}`)),
    run.approval && question(run.approval),
    section("Script", text(run.script)),
    section("Calls", run.calls?.length > 0 && timeline(run.calls)),
    section(run.dry_run && !run.applied ? "Changes that were not kept" : "Changes", diff && changes(diff)),
    diff && run.can_apply && !run.approval && applyButton(run),
    section("Output", text(result?.output)),
    section("Error", !run.approval && text(result?.error)),
    section("Warning", text(result?.warning)),
    section("Receipt", result && receipt(result)),
  ].filter(Boolean);
}

function askForToken() {
  byId("sign-in").hidden = false;
  byId("token").focus();
}

// Only what has changed is drawn again, so that nothing moves under a click.
const drawn = {};
let refreshing = Promise.resolve();

async function draw(id, state, build) {
  const key = JSON.stringify(state);
  if (drawn[id] === key) return;
  byId(id).replaceChildren(...(await build()));
  drawn[id] = key;
}

async function load() {
  byId("sign-out").hidden = !sessionStorage.token;
  if (!sessionStorage.token) {
    await Promise.all(["list", "run"].map((id) => draw(id, null, () => [])));
    return byId("sign-in").hidden && askForToken();
  }
  const { runs } = await request("");
  if (!chosenRun() && runs.length) history.replaceState(null, "", `#run=${runs[0].run_id}`);
  const id = chosenRun();
  await draw("list", [runs, id], () => (runs.length ? runs.map(listed) : [make("p", "faint", "No runs yet.")]));
  if (!id) return;
  const summary = runs.find((run) => run.run_id === id);
  const fetchRun = () => request(`/${encodeURIComponent(id)}`);
  // A run under way can move on to another question with no change to its summary.
  const live = summary?.state === "running" && (await fetchRun());
  await draw("run", [id, summary, live], async () => details(live || (await fetchRun())));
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
addEventListener("hashchange", followAddress);
followAddress();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  if (!document.hidden) await refresh();
}
