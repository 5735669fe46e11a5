// Calls the server with the tokens that the user has signed in with. The page keeps one of each
// kind, since one sends messages and the other approves calls.

// This reviver for JSON.parse keeps the digits of an integer that a double would round, so that an
// approver sees the number that the tool will get.
export const keepDigits = (_, value, { source } = {}) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && source ? JSON.rawJSON(source) : value;

// A request waits for this, so that it has the token that was entered just before it.
let signingIn = Promise.resolve();

export const botPath = (name) => `bots/${encodeURIComponent(name)}`;
export const roomPath = (name) => `rooms/${encodeURIComponent(name)}`;

export const isSignedIn = () => Boolean(sessionStorage.token || sessionStorage.approvalToken);

export function signOut() {
  for (const key of ["token", "approvalToken", "tenant"]) sessionStorage.removeItem(key);
}

// Asks the server what a token is good for, and keeps it as that. It replaces another tenant's tokens.
export function signIn(token) {
  const checked = send("access", { headers: { Authorization: `Bearer ${token}` } }).then(async (response) => {
    const { tenant, may_execute, may_approve } = await response.json();
    if (tenant !== sessionStorage.tenant) signOut();
    sessionStorage.tenant = tenant;
    if (may_execute) sessionStorage.token = token;
    if (may_approve) sessionStorage.approvalToken = token;
  });
  signingIn = checked.catch(() => {});
  return checked;
}

async function send(path, options) {
  const response = await fetch(`v1/${path}`, options);
  if (!response.ok) throw Object.assign(new Error((await response.json()).error), { status: response.status });
  return response;
}

// Calls a route under /v1: with POST if there is a body, and with GET if not.
export async function call(path, body, signal) {
  await signingIn;
  const { token, approvalToken } = sessionStorage;
  const headers = { Authorization: `Bearer ${token ?? approvalToken}`, "Toolcell-Approval-Token": approvalToken ?? "" };
  return send(path, { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), signal });
}

export async function request(path, body) {
  return JSON.parse(await (await call(path, body)).text(), keepDigits);
}

// Yields the name and the data of each server-sent event. The browser's own EventSource can send
// neither a token nor a body.
export async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const frames = (unread + chunk.value).split("\n\n");
    unread = frames.pop();
    for (const frame of frames) {
      const [, name, data] = frame.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}
