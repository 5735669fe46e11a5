// The buttons with which a person decides about a run: approve, deny, apply, undo and resume.

import { keepDigits, request } from "./api.js";
import { counted, make, notify } from "./dom.js";
import { diffView, isAboutHeldChanges, question } from "./question.js";
import { act, refresh } from "./screen.js";

// Sends a button's request. `onReply` gets the reply, and returns the notice to show.
const sendAction = (buttons, path, body, onReply) => act(buttons, async () => onReply(await request(`runs${path}`, body)));

export function runQuestion(asked) {
  return question(asked, async (verb, body) => {
    const reply = await request(`runs/${asked.run_id}/${verb}`, body);
    return reply.note ?? (reply.undo ? describeUndo(reply.undo) : "");
  });
}

export function applyButton(run) {
  const apply = make("button", "approve", "Apply");
  const describe = ({ applied, not_called }) => {
    const skipped = not_called.length > 0 ? ` The dry run's other writes were not made: ${[...new Set(not_called)].join(", ")}.` : "";
    return `Applied the changes to ${counted(applied.length, "path")}.${skipped}`;
  };
  apply.onclick = () => sendAction([apply], `/${run.run_id}/apply`, {}, describe);
  return make("div", "actions", apply);
}

export function canUndo(run) {
  const hasStopped = run.state === "finished" || run.state === "crashed";
  const changedFiles = run.paths_changed > 0 && !isAboutHeldChanges(run.approval);
  const mayHaveWritten = (call) => call.effect === "write" && ["succeeded", "failed", "unknown"].includes(call.state);
  // An undo also takes back what the run's descendants did, which only its preview shows.
  const childMayHaveActed = run.children?.some((child) => child.paths_changed > 0 || child.tool_calls > 0);
  const hasEffects = (!run.dry_run || run.applied) && (changedFiles || childMayHaveActed || run.calls?.some(mayHaveWritten));
  return hasStopped && run.undone !== "wholly" && Boolean(hasEffects);
}

// The undo that waits for its confirmation, if any: the preview's `report`, and `keepEdits`.
export let previewedUndo = null;

export function forgetPreviewUnlessOf(runId) {
  if (previewedUndo?.report.run_id !== runId) previewedUndo = null;
}

export const undoView = (run) => (previewedUndo?.report.run_id === run.run_id ? undoPreview(previewedUndo) : undoButton(run));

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
export function canResume(run) {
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

export function resumeButton(run) {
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
