// Keeps one whole copy of the site for offline use. While the host answers, the host wins, so a rebuilt
// site shows on the very next load.

const BUILD = "unbuilt"; // The builder puts the site's hash here, which makes browsers install it afresh.
const PATIENCE_MS = 5000;

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));
const { scope } = worker.registration;
const PREFIX = `qship ${scope} `; // Other sites may share the origin, and so the cache storage.
const CACHE = PREFIX + BUILD;

async function storeSite() {
  /** @type {import("./site.js").Manifest} */
  const { files, runtime } = await (await fetch("qship-site.json", { cache: "no-cache" })).json();
  const needed = new URLSearchParams(location.search).get("runtime")?.split(",") ?? [];
  const runtimeUrls = Object.values(runtime.files).map(({ url }) => url);
  // Some hosts redirect index.html to its folder, and a redirect cannot answer a navigation.
  const pageUrls = files.filter((url) => url !== "index.html" && !runtimeUrls.includes(url));
  const cache = await caches.open(CACHE);
  await Promise.all([
    cache.addAll(["./", ...pageUrls].map((url) => new Request(url, { cache: "no-cache" }))),
    ...needed.map(async (name) => {
      const { url } = runtime.files[name];
      const kept = await caches.match(url); // The address holds the version, so an older copy is as good.
      await (kept ? cache.put(url, kept) : cache.add(url));
    }),
  ]);
}

async function dropOlderCopies() {
  const older = (await caches.keys()).filter((name) => name.startsWith(PREFIX) && name !== CACHE);
  await Promise.all(older.map((name) => caches.delete(name)));
  await worker.clients.claim();
}

/** @param {Request} request */
async function answer(request) {
  const url = request.url.replace(/[?#].*/, "").replace(/\/index\.html$/, "/");
  const kept = await caches.match(url, { cacheName: CACHE, ignoreVary: true });
  if (!kept) return fetch(request);
  // The runtime is large, and its address changes whenever its content does.
  if (/litert(js\/core@|-)\d[\d.]*\//.test(url.replace(scope, ""))) return kept;
  const fresh = fetch(request, { cache: "no-cache" }).then(
    (response) => (response.status >= 500 ? kept : response),
    () => kept,
  );
  return Promise.race([fresh, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS, kept))]);
}

worker.addEventListener("install", (event) => event.waitUntil(storeSite().then(() => worker.skipWaiting())));
worker.addEventListener("activate", (event) => event.waitUntil(dropOlderCopies()));
worker.addEventListener("fetch", (event) => {
  if (event.request.method === "GET") event.respondWith(answer(event.request));
});
