const service_worker_js = (() => {
const BUILD = "db03954dbace73c9";
const PATIENCE_MS = 5000;
const PAGE = ["./", "page.css", "main.js", "worker.js", "icon.svg", "qship-site.json", "model.tflite"];
const worker = ((self));
const { scope } = worker.registration;
const PREFIX = `qship ${scope} `;
const CACHE = PREFIX + BUILD;
const isVersioned = (url) => /litert(js\/core@|-)\d[\d.]*\//.test(url.replace(scope, ""));
async function store(needed) {
const cache = await caches.open(CACHE);
await Promise.all([
cache.addAll(
needed.filter((url) => !isVersioned(url)).map((url) => new Request(url, { cache: "no-cache" })),
),
...needed.filter(isVersioned).map(async (url) => {
const kept = await caches.match(url);
await (kept ? cache.put(url, kept) : cache.add(url));
}),
]);
}
async function dropOlderCopies() {
const older = (await caches.keys()).filter((name) => name.startsWith(PREFIX) && name !== CACHE);
await Promise.all(older.map((name) => caches.delete(name)));
await worker.clients.claim();
}
async function answer(request) {
const url = request.url.replace(/[?#].*/, "").replace(/\/index\.html$/, "/");
const kept = await caches.match(url, { cacheName: CACHE, ignoreVary: true });
if (!kept) return fetch(request);
if (isVersioned(url)) return kept;
const fresh = fetch(request, { cache: "no-cache" }).then(
(response) => (response.status >= 500 ? kept : response),
() => kept,
);
return Promise.race([fresh, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS, kept))]);
}
worker.addEventListener("install", (event) => {
const engine = new URLSearchParams(location.search).getAll("with");
event.waitUntil(store([...PAGE, ...engine]).then(() => worker.skipWaiting()));
});
worker.addEventListener("message", (event) => event.waitUntil(store(event.data).catch(() => {})));
worker.addEventListener("activate", (event) => event.waitUntil(dropOlderCopies()));
worker.addEventListener("fetch", (event) => {
if (event.request.method === "GET") event.respondWith(answer(event.request));
});
return {  };
})();
