// Keeps the end of the chat in view as it grows, unless the reader has scrolled up.

import { byId } from "./dom.js";

const NEAR_END_PIXELS = 40;

const chat = byId("chat");
let followsEnd = true;
let lastTop = 0;

export function scrollToEnd() {
  followsEnd = true;
  chat.scrollTop = chat.scrollHeight;
}

chat.onscroll = () => {
  const isNearEnd = chat.scrollHeight - chat.scrollTop - chat.clientHeight < NEAR_END_PIXELS;
  followsEnd = isNearEnd || (followsEnd && chat.scrollTop >= lastTop);
  lastTop = chat.scrollTop;
};
// A reader who opens a call wants to see that call, and not the end.
byId("transcript").onclick = (event) => {
  if (event.target.closest("summary")) followsEnd = false;
};
const resizes = new ResizeObserver(() => followsEnd && scrollToEnd());
for (const element of [chat, ...chat.children]) resizes.observe(element);
