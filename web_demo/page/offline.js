// The page's side of service-worker.js. Plain HTTP and some private windows have no service workers, and the
// game works without one.

import { notify } from "./dom.js";

const UPGRADE_MS = 20_000;

const container = /** @type {ServiceWorkerContainer | undefined} */ (navigator.serviceWorker);
const firstController = container?.controller;

/** Call it once the model is in the browser's cache, so that nothing large is downloaded twice. */
export function keepForOffline() {
  return container?.register("service-worker.js").catch(() => undefined);
}

export function keepLiteRtForOffline() {
  container?.ready.then(({ active }) => active?.postMessage("litert"));
}

/**
 * For a page that failed to load. An outdated service worker may have mixed two builds, so the page loads
 * again if a newer one takes over. Resolves once that is no longer to be expected.
 */
export async function reloadAfterUpgrade() {
  if (!container || !firstController) return;
  if (container.controller !== firstController) return location.reload();
  container.oncontrollerchange = () => location.reload();
  await new Promise((resolve) => {
    setTimeout(resolve, UPGRADE_MS);
    keepForOffline()?.then((registration) => {
      const next = registration?.installing ?? registration?.waiting;
      if (next) next.onstatechange = () => next.state === "redundant" && resolve(null);
      else resolve(null);
    });
  });
}

addEventListener("error", reloadAfterUpgrade);
if (container) container.onmessage = () => notify("This site has a newer version. Reload to get it.");
