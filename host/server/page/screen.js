// Keeps the screen up to date. A part is drawn again only when its state has changed, so that
// nothing moves under a click and no selection is lost.

import { signOut } from "./api.js";
import { byId, notify } from "./dom.js";

// The state that each element was last drawn from.
const drawnStates = new WeakMap();
let refreshing = Promise.resolve();
let isRefreshWaiting = false;
let load;

// Sets the function that fetches and draws whatever the address names.
export function loadWith(loader) {
  load = loader;
}

// Loads the screen afresh. A refresh that has not begun yet serves all who ask meanwhile.
export function refresh() {
  if (isRefreshWaiting) return refreshing;
  isRefreshWaiting = true;
  refreshing = refreshing.then(async () => {
    isRefreshWaiting = false;
    try {
      await load();
    } catch (error) {
      if (error.status === 401) signOut();
      showError(error);
    }
  });
  return refreshing;
}

export function showError(error) {
  notify(error.status === 401 ? "That is not this server's token." : error.message);
}

export async function draw(id, state, build) {
  const key = JSON.stringify(state);
  if (drawnStates.get(byId(id)) === key) return;
  byId(id).replaceChildren(...(await build()).filter(Boolean));
  drawnStates.set(byId(id), key);
}

// Works like `draw`, for each child by itself. `items` has the state and the builder of each.
export function drawEach(id, items) {
  const parent = byId(id);
  items.forEach(([state, build], position) => {
    const key = JSON.stringify(state);
    const old = parent.children[position];
    if (old && drawnStates.get(old) === key) return;
    const element = build();
    drawnStates.set(element, key);
    if (old) old.replaceWith(element);
    else parent.append(element);
  });
  while (parent.childElementCount > items.length) parent.lastElementChild.remove();
}

export function askForToken() {
  byId("sign-in").hidden = false;
  byId("token").focus();
}

// Does what a button is for, with `buttons` disabled meanwhile. `action` returns the notice to
// show, if any. If the server wants another token, the page asks for `tokenName`.
export async function act(buttons, action, tokenName = "approval token") {
  for (const button of buttons) button.disabled = true;
  try {
    notify((await action()) ?? "");
    // An action can change a run's details and leave its summary as it was.
    drawnStates.delete(byId("run"));
  } catch (error) {
    notify(error.status === 403 ? `Sign in with the ${tokenName} to do that.` : error.message);
    if (error.status === 403) askForToken();
  }
  for (const button of buttons) button.disabled = false;
  refresh();
}
