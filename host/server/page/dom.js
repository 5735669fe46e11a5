// Builds elements and formats values. Whatever a model, a script, a tool or a user wrote must enter
// the page through `make`, which adds it only as text.

// These characters could hide or reorder what an approver reads, so they are shown as escapes.
const INVISIBLE = /(?![\n\t]|\r\n)[\p{Cc}\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\u{e0000}-\u{e007f}]/gu;

export const byId = (id) => document.getElementById(id);
export const pretty = (value) => JSON.stringify(value, null, 2);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const duration = (seconds) => (seconds < 1 ? `${(seconds * 1000).toFixed(1)} ms` : `${seconds.toFixed(2)} s`);
export const size = (bytes) => (bytes < 1e4 ? `${bytes} B` : bytes < 1e7 ? `${Math.round(bytes / 1e3)} kB` : `${Math.round(bytes / 1e6)} MB`);

// Builds an element. Children that are null, undefined or false are left out.
export function make(tag, className, ...children) {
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

export function notify(message) {
  byId("notice").textContent = escapeInvisible(message);
  byId("notice").hidden = !message;
}

// Builds a link to a run or a conversation, which is what `kind` says.
export function link(kind, id, ...children) {
  return Object.assign(make("a", "", ...children), { href: `#${kind}=${encodeURIComponent(id)}` });
}

// Returns the id of the run or the conversation that the address names, or null.
export const chosen = (kind) => new URLSearchParams(location.hash.slice(1)).get(kind);

export const section = (heading, body) => body && make("section", "", make("h3", "", heading), body);

export const badge = (word, ...more) => make("span", `status ${word}`, word.replaceAll("_", " "), ...more);

export function image({ mime, data }, alt) {
  return Object.assign(make("img", "shown"), { src: `data:${mime};base64,${data}`, alt });
}
