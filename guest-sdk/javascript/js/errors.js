// Stacks with the script's own lines, and none of ours.

import native from "toolcell:native";

const FRAME = "\n    at ";
const MAX_QUOTED = 200;

function heading(error) {
  try {
    return `${error}`;
  } catch {
    return "Error";
  }
}

Error.stackTraceLimit = 30;
Error.prepareStackTrace = (error, sites) => {
  let stack = heading(error);
  for (const site of sites) {
    const file = site.getFileName();
    if (!file || file === "host_tools" || file.startsWith("toolcell:")) continue;
    const place = [
      file,
      ...native.origin(
        file,
        Math.max(site.getLineNumber(), 0),
        Math.max(site.getColumnNumber(), 0),
      ),
    ].join(":");
    const name = site.getFunctionName();
    stack += FRAME + (name && !name.startsWith("<") ? `${name} (${place})` : place);
  }
  return stack;
};

export function syntaxError(message, place) {
  return Object.assign(new SyntaxError(message), {
    stack: `SyntaxError: ${message}${FRAME}${place}`,
  });
}

function traceback(error, program, depth = 0) {
  if (!(error instanceof Error))
    return `Uncaught ${native.load("toolcell:inspect").inspect(error)}`;
  const frames = [...new Set(`${error.stack}`.split(FRAME).slice(1))];
  const line = frames.map((frame) => frame.split(`${program.name}:`)[1]).find(Boolean);
  const source = program.source.split("\n")[parseInt(line) - 1]?.trim().slice(0, MAX_QUOTED);
  const cause =
    error.cause !== undefined && depth < 5
      ? `\nCaused by ${traceback(error.cause, program, depth + 1)}`
      : "";
  return (
    [heading(error), ...frames].join(FRAME) +
    (source ? `\n  ${parseInt(line)} | ${source}` : "") +
    cause
  );
}

// Prints it, and returns the protocol's `Exception`.
export function report(error, program) {
  const message = `${error?.message ?? ""}`.toWellFormed();
  const kind =
    error instanceof InternalError && message === "out of memory"
      ? "MemoryError"
      : `${error?.name ?? "Error"}`.toWellFormed();
  const text = `${traceback(error, program)}\n`.toWellFormed();
  native.write(true, text);
  return { kind, message, traceback: text };
}
