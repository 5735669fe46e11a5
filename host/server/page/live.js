// Shows what is not stored yet: the model's text as it is written, and a script's output as it is
// printed. Everything else of a conversation is drawn from the server's stored copy.

import { call, eventsOf, request } from "./api.js";
import { byId, chosen, make } from "./dom.js";
import { refresh } from "./screen.js";

// A script can print without end, and its stored result follows.
const MAX_OUTPUT_CHARS = 20_000;
const MAX_NOTICES = 5;
// The chat follows new text while the reader is this close to its end.
const FOLLOW_PIXELS = 60;

// The task that is followed. A browser has few connections to one server, so there is only one.
let live = null;

// Makes a change to the chat, and keeps its end in view unless the reader has scrolled away.
export async function followingTheEnd(change) {
  const chat = byId("chat");
  const wasAtEnd = chat.scrollHeight - chat.scrollTop - chat.clientHeight < FOLLOW_PIXELS;
  await change();
  if (wasAtEnd) chat.scrollTop = chat.scrollHeight;
}

function drawLive() {
  const { text, output, notices = [] } = live?.id === chosen("conversation") ? live : {};
  const parts = [
    text && make("div", "message assistant", text),
    output && make("pre", "output", output),
    ...notices.map((notice) => make("p", "faint", notice)),
  ];
  byId("live").replaceChildren(...parts.filter(Boolean));
}

// Call this before fetching a conversation, and what it returns once that is drawn. The live text
// then gives way to its stored copy in one step.
export function prepareHandOver() {
  const stored = live?.isStored && live;
  return () => {
    if (stored) Object.assign(stored, { text: "", output: "", isStored: false });
    drawLive();
  };
}

async function handOver(task) {
  Object.assign(task, { isStored: true, isWhole: false });
  await refresh();
}

async function show(task, name, { metadata, conversation_id }) {
  if (name === "result") return handOver(task);
  if (conversation_id !== task.id) return;
  if (name === "Text") {
    if (task.isWhole) await handOver(task);
    task.text += metadata;
  } else if (name === "Output") {
    task.output = (task.output + metadata.text).slice(-MAX_OUTPUT_CHARS);
  } else if (name === "Notice") {
    // After a retry, the model's message starts again.
    task.text = "";
    task.notices = [...task.notices, metadata].slice(-MAX_NOTICES);
  } else if (name === "ModelGenerated") {
    task.isWhole ||= metadata.stage === "answer";
    return;
  } else if (["TaskStarted", "ToolInvoked", "ToolFinished"].includes(name)) {
    return handOver(task);
  }
  await followingTheEnd(drawLive);
}

async function read(task, response) {
  try {
    for await (const [name, data] of eventsOf(response)) await show(task, name, data);
  } catch {
    // The task goes on without its stream, and polling shows each step once it is stored.
    await handOver(task);
  }
  task.isOpen = false;
}

// Posts to a route of a conversation that sets a task going, and returns once that is accepted.
export async function startTask(id, route, body) {
  const path = `conversations/${id}/${route}`;
  if (live?.isOpen && live.id === id && route === "messages") {
    await request(path, { ...body, wait: false });
    return;
  }
  const connection = new AbortController();
  const response = await call(path, { ...body, stream: true }, connection.signal);
  live?.connection.abort();
  live = { id, connection, isOpen: true, text: "", output: "", notices: [] };
  read(live, response);
}
