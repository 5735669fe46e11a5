// What Node.js prints for this is in ordinary.txt.
console.log("text", 1, -0, 2.5, 10n, null, undefined, true, Symbol("s"), [1, "a", [2]], { a: 1, "b-c": { d: "it's" } });
console.log(new Map([["k", { v: 1 }]]), new Set([1]), new Date(0), /a+/g, new Uint8Array(2), [], {}, function named() {});
console.log("%s has %d items, 100%% %j", "cart", 3, { a: 1 }, "more");
class Point {
  x = 1;
}
console.log(new Point(), { first: "a".repeat(40), second: "b".repeat(40) });
console.group("group");
console.log("two\nlines");
console.groupEnd();

const order = [];
setTimeout(() => order.push("late"), 30);
setTimeout((word) => order.push(word), 0, "soon");
clearTimeout(setTimeout(() => order.push("never"), 0));
queueMicrotask(() => order.push("micro"));
await new Promise((resolve) => setTimeout(resolve, 60));
let ticks = 0;
await new Promise((resolve) => {
  const timer = setInterval(() => ++ticks === 3 && resolve(clearInterval(timer)), 1);
});
console.log(order, ticks);

const bytes = new TextEncoder().encode("é漢😀\ud800");
const decoder = new TextDecoder();
console.log(bytes.length, decoder.decode(bytes.subarray(0, 4), { stream: true }) + "|" + decoder.decode(bytes.subarray(4)));
console.log(btoa("hi"), atob("aGk="), crypto.randomUUID().length, typeof performance.now());

const url = new URL("../b c?x=1&y=%C3%A9#top", "https://user@Bücher.example:443/a/z/");
url.searchParams.append("q", "a b&c");
url.searchParams.set("x", 2);
url.port = 8080;
console.log(url.href, url.origin, url.searchParams.get("y"), [...url.searchParams.keys()], URL.canParse("nope"));
console.log(`${new URLSearchParams({ a: "1 2", b: "é" })}`, JSON.stringify({ url: new URL("http://a") }));

const original = { list: [new Date(0)], map: new Map([[1, 2]]) };
const copy = structuredClone(original);
console.log(copy, copy.list !== original.list, "a1b22".replace(/(?<n>\d+)/g, "<$<n>>"), [3, 1, 2].toSorted());

const endless = () => 1 + endless();
try {
  endless();
} catch (error) {
  console.log(error.name);
}
const deep = (n) => (n ? 1 + deep(n - 1) : 0);
console.log(deep(5000), await Promise.allSettled([1, Promise.reject("no")]).then((all) => all.map((it) => it.status)));
setTimeout(() => process.stdout.write("after the end\n"), 5);
