// Starts the page: it signs the user in, follows the address, and polls the server.

import { isSignedIn, request, signIn, signOut } from "./api.js";
import { loadBots } from "./bots.js";
import { clearChosen, loadConversations } from "./conversations.js";
import { byId, chosen, notify } from "./dom.js";
import { loadRuns } from "./runs.js";
import { askForToken, draw, loadWith, refresh, showError } from "./screen.js";

const POLL_MILLISECONDS = 1500;
const TABS = ["conversation", "bot", "run"];

let shownTab = null;

// The address names a tab or leaves the choice open. A server with a model then opens with chat.
function chosenTab(access) {
  const named = chosen("room") === null ? TABS.find((tab) => chosen(tab) !== null) : "bot";
  return named ?? (access.has_model && !location.pathname.endsWith("/runs") ? "conversation" : "run");
}

function showTab(shown) {
  for (const tab of TABS) byId(`${tab}-tab`).ariaCurrent = tab === shown;
  byId("run").hidden = shown !== "run";
  // Bots and rooms are shown in the elements of a conversation.
  byId("conversation").hidden = shown !== "conversation" && shown !== "bot";
  if (shown !== shownTab) clearChosen();
  shownTab = shown;
  byId("filter").hidden = shown !== "run";
  byId("new").hidden = shown !== "conversation";
  byId("list").ariaLabel = { run: "Runs", bot: "Bots" }[shown] ?? "Conversations";
}

loadWith(async () => {
  byId("sign-out").hidden = !isSignedIn();
  if (!isSignedIn()) {
    showTab(null);
    byId("holder").textContent = "";
    await Promise.all([clearChosen(), ...["list", "run"].map((id) => draw(id, null, () => []))]);
    if (byId("sign-in").hidden) askForToken();
    return;
  }
  const access = await request("access");
  const tab = chosenTab(access);
  byId("holder").textContent = access.tenant === "default" ? "" : `${access.name} (${access.tenant})`;
  byId("add-token").hidden = (access.may_execute && access.may_approve) || !byId("sign-in").hidden;
  byId("bot-tab").hidden = !access.has_bots;
  showTab(tab);
  await { conversation: loadConversations, bot: loadBots, run: loadRuns }[tab](access);
});

async function useToken(token) {
  byId("sign-in").hidden = true;
  byId("sign-in").reset();
  notify("");
  await signIn(token.trim()).catch((error) => {
    showError(error);
    askForToken();
  });
}

// Signs in if the address ends in #token=TOKEN, and takes the token out of the address.
async function followAddress() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    history.replaceState(null, "", location.pathname);
    await useToken(decodeURIComponent(token));
  }
  await refresh();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  useToken(byId("token").value).then(refresh);
};
byId("add-token").onclick = () => {
  byId("add-token").hidden = true;
  askForToken();
};
byId("sign-out").onclick = () => {
  signOut();
  byId("add-token").hidden = true;
  refresh();
};
byId("filter").oninput = refresh;
addEventListener("hashchange", () => {
  notify("");
  followAddress();
});
await followAddress();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  if (!document.hidden) await refresh();
}
