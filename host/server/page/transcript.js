// Turns a stored conversation into the entries of its chat: messages, calls and endings.

import { badge, counted, duration, image, link, make, pretty } from "./dom.js";

const pictures = (images = []) => images.map((shown, position) => image(shown, `Image ${position + 1} of the message`));

function callEntry(call, result, openState) {
  const { code, ...others } = call.arguments ?? {};
  const isScript = call.tool === "execute_code" && typeof code === "string";
  const state = result ? (result.has_failed ? "failed" : "succeeded") : openState;
  const heading = make("summary", "",
    make("strong", "", isScript ? "Script" : call.tool), badge(state),
    call.run_id && link("run", call.run_id, "Open run"));
  const given = isScript
    ? [Object.keys(others).length > 0 && make("p", "faint", JSON.stringify(others)), make("pre", "code", code)]
    : make("pre", "code", pretty(call.arguments));
  const entry = make("details", "step", heading, given, result && make("pre", "output", result.text), pictures(result?.images));
  // The plan and the children have a panel of their own, so their calls begin closed.
  entry.open = state === "failed" || !["todo", "delegate_task"].includes(call.tool);
  return entry;
}

function userEntry({ text, images, source }, note) {
  const label = source ? `From ${source}` : note;
  return make("div", `message ${source ? "note" : "user"}`, label && make("div", "faint", label), pictures(images), text);
}

function endingEntry({ ending, error, usage, turns, scripts, duration_seconds, side_effects, unfinished = [] }) {
  const tokens = `${usage.is_estimate ? "about " : ""}${counted(usage.input_tokens + usage.output_tokens, "token")}`;
  const figures = [tokens, counted(turns, "turn"), counted(scripts, "script"), duration(duration_seconds)];
  const lines = (heading, items, isOpen) =>
    items.length > 0 && Object.assign(make("details", "", make("summary", "", heading), make("pre", "", items.join("\n"))), { open: isOpen });
  return make("div", "ending faint",
    badge(ending), figures.map((figure) => ` · ${figure}`),
    error && !error.endsWith(ending) && make("p", "", error),
    // A stop undoes nothing, so the user must see what had happened by then.
    lines(counted(side_effects.length, "side effect"), side_effects, ending !== "answered"),
    lines(`${counted(unfinished.length, "step")} left undone`, unfinished, true));
}

// Returns the state and the builder of each entry, as `drawEach` takes them.
export function transcript({ id, messages, tasks, state }) {
  const results = new Map(messages.filter((message) => message.role === "tool").map((message) => [message.call_id, message]));
  const entries = [];
  const add = (build, ...parts) => entries.push([[id, ...parts], () => build(...parts)]);
  let shown = 0;
  const addMessagesUpTo = (end) => {
    for (const message of messages.slice(shown, end)) {
      if (message.role === "user") add(userEntry, message);
      if (message.role !== "assistant") continue;
      if (message.text) add((text) => make("div", "message assistant", text), message.text);
      for (const call of message.calls) add(callEntry, call, results.get(call.id), !results.has(call.id) && state);
    }
    shown = Math.max(shown, end);
  };
  const startAfter = (position) => tasks.slice(position).find((task) => task.first_message !== null)?.first_message ?? messages.length;
  addMessagesUpTo(startAfter(0));
  tasks.forEach((task, position) => {
    if (task.first_message !== null) addMessagesUpTo(startAfter(position + 1));
    if (task.state !== "done") return;
    if (task.first_message === null) add(userEntry, { text: task.text }, "Not answered");
    else if (task.outcome) add(endingEntry, task.outcome);
  });
  return entries;
}

// Returns the entries of the messages whose turn has not come. They stand below the live text.
export function queued({ tasks }) {
  const waiting = tasks.filter((task) => task.first_message === null && task.state !== "done");
  return waiting.map((task) => [task.id, () => userEntry({ text: task.text }, "Queued")]);
}
