// This is a dedicated, shared or service worker, as its URL says.
const name = location.search.slice(1);
const socket = new WebSocket(`OTHER/${name}_socket`.replace("http", "ws"));
const tried = Promise.allSettled([
  fetch(`OTHER/${name}`, { mode: "no-cors" }),
  new Promise((resolve) => (socket.onclose = resolve)),
]);
if (name === "worker") tried.then(() => postMessage("tried"));
self.onconnect = (event) => tried.then(() => event.ports[0].postMessage("tried"));
self.oninstall = (event) => event.waitUntil(tried);
