// Answers each visit from one whole build of the site. It first renews its copy, and a host that fails or
// dawdles leaves the visitor with the earlier one.

import { isVersioned } from "./site.js";
import { buildOf, dropOtherCaches, kept, renew, scope } from "./site-copy.js";

const PATIENCE_MS = 3000;

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));
let downloads = new AbortController();

/** @param {FetchEvent} event */
async function openPage(event) {
  // A download that has stalled would hold up the same request of this visit.
  downloads.abort();
  downloads = new AbortController();
  const renewed = renew(downloads.signal).catch(() => undefined);
  event.waitUntil(renewed);
  const page = await Promise.race([renewed, new Promise((resolve) => setTimeout(resolve, PATIENCE_MS))]);
  if (page) return page;
  const copy = await kept(scope);
  if (page === null || !copy) return fetch(event.request);
  event.waitUntil(announce(renewed, await buildOf(copy), event.resultingClientId));
  return copy;
}

/**
 * Tells a page that runs from an older build when the newer one has arrived.
 * @param {Promise<Response | null | undefined>} renewed
 * @param {string | undefined} shown
 * @param {string} clientId
 */
async function announce(renewed, shown, clientId) {
  const build = await buildOf(await renewed);
  if (build && build !== shown) (await worker.clients.get(clientId))?.postMessage("rebuilt");
}

async function install() {
  if (!(await renew(downloads.signal)))
    throw new Error("The host does not serve the page at its folder's address.");
  await worker.skipWaiting();
}

worker.addEventListener("install", (event) => event.waitUntil(install()));
worker.addEventListener("activate", (event) =>
  event.waitUntil(dropOtherCaches().then(() => worker.clients.claim())),
);
// A visitor's own file has needed LiteRT.js. Offline this fails, and the copy stays as it was.
worker.addEventListener("message", (event) => event.waitUntil(renew(downloads.signal, true).catch(() => {})));
worker.addEventListener("fetch", (event) => {
  const { request } = event;
  const { method, mode, url } = request;
  if (method !== "GET") return;
  if (mode === "navigate") {
    if (url.replace(/(index\.html)?([?#].*)?$/, "") === scope) event.respondWith(openPage(event));
  } else if (url.includes("?build=") || isVersioned(url)) {
    event.respondWith(kept(url).then((copy) => copy ?? fetch(request)));
  }
});
