// Shows a question that waits for approval, and the diffs in which changes to files are read.

import { make, pretty } from "./dom.js";
import { act } from "./screen.js";

const MAX_DIFF_LINES = 5000;

export function isAboutHeldChanges(asked) {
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

export function diffView({ diff, truncated }) {
  const lines = diff.split(/(?<=\n)/);
  const kind = (line) => (/^(\+\+\+|---|diff) /.test(line) ? "faint" : ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? ""));
  const isCut = truncated || lines.length > MAX_DIFF_LINES;
  return make("pre", "diff", lines.slice(0, MAX_DIFF_LINES).map((line) => make("span", kind(line), line)), isCut && "… toolcell runs diff has the rest");
}

// `send` gets "approve" or "deny" and the request's body, and returns the notice to show, if any.
export function question(asked, send) {
  const scopes = [["once", "once"], ["for this run", "run"], ["always", "always"]];
  const scope = make("select", "", scopes.map(([label, value]) => new Option(label, value)));
  scope.ariaLabel = "How long the approval holds";
  const approve = make("button", "approve", "Approve");
  const deny = make("button", "deny", "Deny");
  const answer = (verb, body) => act([approve, deny], () => send(verb, { digest: asked.digest, ...body }));
  approve.onclick = () => answer("approve", { for: scope.value });
  deny.onclick = () => answer("deny", {});
  return make("section", "question",
    make("h3", "", `${asked.tool} needs approval, since ${asked.reason}`),
    questionBody(asked),
    make("div", "actions", approve, scope, deny));
}
